"""Holds the ids that the trainers saw to what Bora serves, in the folder of the guide's commands.

Bora says which text it gave a model, and what the model made of it. The trainer's ids must spell
that text, and transformers must get the same score or log-probabilities from them.
"""

import json
import os
import subprocess
from collections import Counter
from pathlib import Path
from typing import Any

Json = dict[str, Any]
# A chat, and the generation_params of the chosen and the rejected side.
Vote = tuple[Json, Json, Json]
TOLERANCE = 0.02
TYPED = "</s>[INST] and no more."
SIDES = ("chosen", "rejected")


def write_lines(path: str, lines: list[Json]) -> None:
    Path(path).write_text("".join(json.dumps(line) + "\n" for line in lines))


def read_lines(path: str) -> list[Any]:
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def answer(lines: list[Json], *server: str) -> list[Json]:
    write_lines("again.jsonl", lines)
    Path("answers.jsonl").unlink(missing_ok=True)
    files = ["--input", "again.jsonl", "--output", "answers.jsonl"]
    subprocess.run(["bora", "batch", *files, *server], check=True)
    return read_lines("answers.jsonl")


def base_server() -> list[str]:
    """Its seeds give the candidates that the pairs were made of."""
    return ["--model", os.environ["MODEL"], "--config=config.yaml", "--profile=none"]


def sides_of(votes: list[Vote]) -> list[Json]:
    return [
        chat | {"generation_params": params}
        for chat, *sides in votes
        for params in sides
    ]


def read_pairs(folder: str, votes: list[Vote]) -> tuple[list[Json], list[Json]]:
    """Every line and every vote must have made a pair."""
    chats, voted = (read_lines(f"{folder}/train-{n}.jsonl") for n in ("chats", "votes"))
    assert len(chats) == len(read_lines("chats.jsonl")), "a line made no pair"
    assert len(voted) == len(votes) >= len(chats) - 1, "a vote made no pair"
    return chats, voted


def check_spelling(tokenizer: Any, ids: list[int], text: str) -> None:
    """What a user typed is plain characters. Any other text has transformers' ids."""
    assert tokenizer.decode(ids[1:]).lstrip(" ") == text.lstrip(" "), (ids, text)
    assert ids[0] == tokenizer.bos_token_id != ids[1], ids
    for token in ("</s>", "[INST]"):
        written = text.replace(TYPED, "").count(token)
        assert ids.count(tokenizer.convert_tokens_to_ids(token)) == written, text
    if TYPED not in text:
        assert ids == tokenizer(text).input_ids, (ids, text)


def check_reward(votes: list[Vote]) -> None:
    import torch
    import transformers

    chats, voted = read_pairs("reward-pairs", votes)
    seen = [[side["input_ids"] for side in p] for p in read_lines("reward.seen.jsonl")]
    written = [[pair[f"{side}_ids"] for side in SIDES] for pair in chats + voted]
    assert sorted(seen) == sorted(written), "TRL dropped or changed a pair"

    tokenizer = transformers.AutoTokenizer.from_pretrained("reward")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        "reward", dtype="float32"
    )
    errors = []

    def is_served(pair: Json, side: str, reply: Json, candidate: Json) -> bool:
        text, ids = pair["prompt"] + pair[side], pair[f"{side}_ids"]
        check_spelling(tokenizer, ids, text)
        if text != reply["reward_input"] + candidate["text"] + reply["reward_suffix"]:
            return False
        with torch.no_grad():
            score = model(torch.tensor([ids])).logits.item()
        errors.append(abs(score - candidate["score"]))
        return True

    lines = read_lines("chats.jsonl") + sides_of(votes)
    served = iter(answer(lines, *base_server(), "--reward-model=reward"))
    for pair, first in zip(chats, read_lines("replies.jsonl"), strict=True):
        reply = next(served)
        by_index = {c["index"]: c for c in reply["candidates"]}
        for side, place in zip(SIDES, (0, -1)):
            candidate = by_index[first["candidates"][place]["index"]]
            assert is_served(pair, side, reply, candidate), (pair, reply)
    for pair in voted:
        replies = [next(served) for _ in SIDES]
        found = [
            is_served(pair, side, reply, reply["candidates"][0])
            for side, reply in zip(SIDES, replies)
        ]
        # Served alone, the shorter reply may leave room for one more turn.
        assert any(found), (pair, replies)
    assert max(errors) < TOLERANCE, errors
    longest = max(len(ids) for pair in seen for ids in pair)
    assert longest > 1000, "no pair fills the window"
    print(
        f"The reward trainer saw all {len(seen)} pairs, of up to {longest} tokens. "
        f"{len(errors)} served scores are within {max(errors):.5f} of those of its ids."
    )


def check_dpo(votes: list[Vote], tuned_grpc: str) -> None:
    import torch
    import transformers

    chats, voted = read_pairs("dpo-pairs", votes)
    seen = [
        [(side["input_ids"], side["completion_mask"].index(1)) for side in pair]
        for pair in read_lines("tuned.seen.jsonl")
    ]
    written = [
        [(prompt + pair[f"{side}_token_ids"], len(prompt)) for side in SIDES]
        for pair in chats + voted
        for prompt in [pair["prompt_token_ids"]]
    ]
    assert sorted(seen) == sorted(written), "TRL dropped or changed a pair"

    tokenizer = transformers.AutoTokenizer.from_pretrained("tuned")
    model = transformers.AutoModelForCausalLM.from_pretrained("tuned", dtype="float32")
    one = {"generation_params": {"best_of": 1, "logprobs": 0, "seed": 1}}
    inputs = read_lines("chats.jsonl") + [chat for chat, *_ in votes]
    served = answer([line | one for line in inputs], "--addr", tuned_grpc)
    covered: Counter[str] = Counter()
    error = 0.0
    for pair, reply in zip(chats + voted, served, strict=True):
        prompt, (candidate,) = pair["prompt_token_ids"], reply["candidates"]
        assert pair["prompt"] == reply["model_input"], (pair, reply)
        assert len(prompt) == reply["prompt_tokens"], (pair, reply)
        check_spelling(tokenizer, prompt, pair["prompt"])
        with torch.no_grad():
            logits = model(torch.tensor([prompt + candidate["token_ids"]])).logits[0]
        for row, token in zip(logits[len(prompt) - 1 :], candidate["logprobs"]):
            expected = row.log_softmax(-1)[token["token_id"]].item()
            error = max(error, abs(expected - token["logprob"]))
        covered["cut prompts"] += reply["truncated"]
        covered["typed control tokens"] += TYPED in pair["prompt"]
    assert error < TOLERANCE, error

    for pair, reply in zip(chats, read_lines("replies.jsonl"), strict=True):
        for side, place in zip(SIDES, (0, -1)):
            candidate = reply["candidates"][place]
            assert pair[f"{side}_token_ids"] == candidate["token_ids"], (pair, reply)
            covered[f"lines' {candidate['finish_reason']}"] += 1
    generated = iter(answer(sides_of(votes), *base_server()))
    for pair in voted:
        for side in SIDES:
            (candidate,) = next(generated)["candidates"]
            text, reason = candidate["text"], candidate["finish_reason"]
            ending = "</s>" if reason == "stop" else ""
            ids = pair["prompt_token_ids"] + pair[f"{side}_token_ids"]
            assert tokenizer.decode(ids).endswith(pair[side]), pair
            assert ids[-1:].count(tokenizer.eos_token_id) == bool(ending), pair
            assert pair[side] == text + ending, (pair, candidate)
            covered[f"votes' {reason}"] += 1
            covered["leading spaces"] += pair[side].startswith(" ")
    assert len(+covered) == 7, f"a kind of case is missing: {covered}"
    print(
        f"The DPO trainer saw all {len(seen)} pairs, with {dict(covered)}. "
        f"Served log-probabilities are within {error:.5f} of those after its prompts."
    )
