"""Runs the training guide's commands, and holds what Bora serves to what TRL was trained on.

python training.py GUIDE BORA MODEL ALTERNATING_TEMPLATE

The model gets a template that wants turns to alternate, and the baseline's settings. In the first
round that template shapes the reward model's input, and in the second the baseline's formatter does.
"""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

import training_pairs as pairs
from training_pairs import TOLERANCE, Json, read_lines, write_lines

# Rounding may swap two candidates whose scores from TRL are closer than this. Such
# a draw has no right winner, so its chat is sampled again.
NEAR_TIE = 0.001
CHATS = 50
SETTINGS = {"best_of": 8, "max_output_tokens": 24}
# The published settings of the system that Bora replaces, for Mistral Small.
PUBLISHED = json.loads((Path(__file__).parents[1] / "baseline.json").read_text())
BASELINE: Json = {
    key: PUBLISHED["mistral-small-24b"][key]
    for key in ("generation_params", "formatter")
}
# Its window is over TRL's default max_length.
WITHOUT_TEMPLATE = BASELINE | {
    "reward_formatter": BASELINE["formatter"],
    "reward_suffix": "</s>",
    "reward_max_input_tokens": 1100,
}


def conversations() -> list[Json]:
    asks = [
        "Tell me of",
        "What makes",
        "Who first saw",
        "Why should I study",
        "Describe",
    ]
    topics = [
        "light",
        "glass",
        "colours",
        "rainbows",
        "prisms",
        "shadows",
        "water",
        "lenses",
        "mirrors",
    ]
    chats = []
    for number, (ask, topic, extra) in enumerate(
        itertools.product(asks, topics, range(3))
    ):
        earlier = [
            ("Al", "Good evening."),
            ("Bo", f"I have been reading about {topic}."),
        ]
        turns = [*earlier * extra, ("Al", f"{ask} {topic}?")]
        chats.append(
            {
                "memory": "Bo is a natural philosopher." if number % 2 else "",
                "prompt": "They meet by a window." if number % 5 == 0 else "",
                "bot_name": "Bo",
                "user_name": "Al",
                "chat_history": [{"sender": s, "message": m} for s, m in turns],
            }
        )
    return chats


def messages_of(chat: Json) -> list[Json]:
    system = "\n\n".join(part for part in (chat["memory"], chat["prompt"]) if part)
    return [{"role": "system", "content": system}][: len(system)] + [
        {
            "role": "assistant" if turn["sender"] == "Bo" else "user",
            "content": turn["message"],
        }
        for turn in chat["chat_history"]
    ]


def post(url: str, body: Json) -> Json:
    request = urllib.request.Request(
        url, json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    reply: Json = json.load(urllib.request.urlopen(request, timeout=300))
    return reply


def await_ready(server: subprocess.Popen[str]) -> tuple[str, str]:
    """Returns the server's HTTP root and its gRPC address."""
    assert server.stdout
    http, grpc = re.findall(r"=(\S+)", server.stdout.readline())
    while server.poll() is None:
        try:
            urllib.request.urlopen(f"http://{http}/health", timeout=30)
            return f"http://{http}", grpc
        except urllib.error.HTTPError:
            time.sleep(0.1)
    sys.exit("the server ended")


def trl_scores(rankings: list[tuple[list[Json], list[str]]]) -> list[list[float]]:
    """Scores each chat's candidates from the ids that RewardTrainer makes of them."""
    import datasets
    import torch
    import trl

    examples = []
    for messages, texts in rankings:
        for text in texts:
            reply = [{"role": "assistant", "content": text}]
            examples.append({"prompt": messages, "chosen": reply, "rejected": reply})
    trainer = trl.RewardTrainer(
        "reward",
        trl.RewardConfig(
            "unused", use_cpu=True, bf16=False, model_init_kwargs={"dtype": "float32"}
        ),
        train_dataset=datasets.Dataset.from_list(examples),
    )
    model = trainer.model.eval()
    with torch.no_grad():
        scores = (
            model(torch.tensor([ids])).logits.item()
            for ids in trainer.train_dataset["chosen_ids"]
        )
        return [list(itertools.islice(scores, len(texts))) for _, texts in rankings]


# A route, the chat, its candidates with their scores, and the winner.
Case = tuple[str, list[Json], list[tuple[str, float]], str]
ROUTES = 3


def draw(chats: list[Json], first_seed: int, http: str, grpc: str) -> list[Case]:
    """Returns a case for each route of each chat."""
    settings = [SETTINGS | {"seed": first_seed + n} for n in range(len(chats))]
    Path("ranked.jsonl").unlink(missing_ok=True)
    write_lines(
        "new.jsonl", [c | {"generation_params": s} for c, s in zip(chats, settings)]
    )
    batch = [
        "bora",
        "batch",
        "--addr",
        grpc,
        "--input",
        "new.jsonl",
        "--output",
        "ranked.jsonl",
    ]
    subprocess.run(batch, check=True)
    ranked = read_lines("ranked.jsonl")

    cases: list[Case] = []
    for chat, params, reply in zip(chats, settings, ranked, strict=True):
        messages = messages_of(chat)
        scored = [(c["text"], c["score"]) for c in reply["candidates"]]
        cases.append(("gRPC", messages, scored, reply["text"]))
        # The same seed gives this route the same candidates.
        answer = post(f"{http}/models/tuned/chat", chat | {"generation_params": params})
        cases.append(("Chaiverse", messages, scored, answer["model_output"]))

        body = {"messages": messages, "max_tokens": 24, "seed": params["seed"]}
        every = post(
            f"{http}/v1/chat/completions", body | {"n": 8, "return_scores": True}
        )
        best = post(f"{http}/v1/chat/completions", body | {"best_of": 8})
        scored = [(c["message"]["content"], c["score"]) for c in every["choices"]]
        cases.append(
            ("OpenAI chat", messages, scored, best["choices"][0]["message"]["content"])
        )
    return cases


def compare(chats: list[Json], http: str, grpc: str) -> None:
    worst, spans, left = 0.0, [], chats
    for attempt in range(4):
        cases = draw(left, 1000 * attempt, http, grpc)
        expected = trl_scores([(c[1], [text for text, _ in c[2]]) for c in cases])
        tied = set()
        for n, ((route, messages, scored, winner), want) in enumerate(
            zip(cases, expected, strict=True)
        ):
            by_text = {text: w for (text, _), w in zip(scored, want, strict=True)}
            worst = max(worst, *(abs(got - by_text[text]) for text, got in scored))
            spans.append(max(want) - min(want))
            best, *others = sorted(by_text, key=by_text.__getitem__, reverse=True)
            if others and by_text[best] - by_text[others[0]] < NEAR_TIE:
                tied.add(n // ROUTES)
            elif winner != best:
                sys.exit(
                    f"{route} chose {winner!r} for {messages}: {scored}, and TRL gives {want}"
                )
        left = [left[n] for n in sorted(tied)]
        if not left:
            break
        print(f"{len(left)} chats are sampled again, as TRL's two best are tied.")
    else:
        sys.exit("TRL has no clear winner for some chats")
    spread = sum(spans) / len(spans)
    print(f"TRL's winner on {len(chats)} chats by three routes.")
    print(
        f"Scores differ by at most {worst:.5f}; a chat's span {spread:.2f} on average."
    )
    if worst > TOLERANCE or spread < 10 * TOLERANCE:
        sys.exit("the scores differ, or are too alike to show that they do not")


def long_chats() -> list[Json]:
    """The bot opens each. All but the first two overflow the window, and half are messages."""
    chats = []
    for number, chat in enumerate(conversations()[:: len(conversations()) // 8][:8]):
        turns = [{"sender": "Bo", "message": "Come in, and sit by the fire."}]
        for turn in range(40 if number > 1 else 1):
            turns += [
                {"sender": "Al", "message": f"And what of experiment {turn}?"},
                {"sender": "Bo", "message": "The rays were refracted, as before."},
            ]
        typed = f" I typed {pairs.TYPED}" if number % 3 == 0 else ""
        asked = chat["chat_history"][-1]["message"] + typed
        chat = chat | {"chat_history": [*turns, {"sender": "Al", "message": asked}]}
        chats.append({"messages": messages_of(chat)} if number % 2 else chat)
    return chats


def bora(*arguments: str) -> str:
    return subprocess.check_output(["bora", *arguments], text=True)


def collect_votes(config: Json, chats: list[Json]) -> tuple[str, list[pairs.Vote]]:
    """Has two submissions battle over each chat, and returns the first with the votes."""
    sides: dict[str, Json] = {}
    try:
        # A stopping word ends most replies of one, and length most of the other's.
        for name, own in (
            ("one", {"seed": 1, "stopping_words": ["\n", "</s>", " the"]}),
            ("two", {"seed": 2, "max_output_tokens": 12}),
        ):
            params = config["generation_params"] | own | {"best_of": 1}
            submission = config | {
                "name": name,
                "model_repo": os.environ["MODEL"],
                "profile": "none",
                "generation_params": params,
                "stress": {"samples": 1},
                "profiler": {"batches": [1], "samples": 1, "input_tokens": 16},
            }
            Path("submission.json").write_text(json.dumps(submission))
            sides[bora("submit", "submission.json").split()[-1]] = params
        command = "bora arena --keep-conversations --http 127.0.0.1:0 --log-level warn"
        with subprocess.Popen(
            command.split(), stdout=subprocess.PIPE, text=True
        ) as arena:
            try:
                assert arena.stdout
                url = (
                    f"http://{arena.stdout.readline().split('=')[1].strip()}/v1/battles"
                )
                votes = []
                for number, chat in enumerate(chats):
                    offer = post(url, chat)
                    if battle := offer["battle_id"]:
                        # The sides come in random order, and the training must not.
                        first, second = offer["replies"]
                        place = int((first < second) == (number % 4 < 2))
                        choice = {"choice": "ab"[place]}
                        wrote = post(f"{url}/{battle}/vote", choice)["submissions"]
                        votes.append(
                            (chat, sides[wrote[place]], sides[wrote[1 - place]])
                        )
            finally:
                arena.terminate()
    finally:
        if sides:
            bora("submissions", "teardown", *sides)
    return next(iter(sides)), votes


def train(steps: list[str], config: Json) -> list[pairs.Vote]:
    """Runs steps of the guide in the current folder. No server is left by the time of the export."""
    Path("config.yaml").write_text(json.dumps(config))
    os.environ["XDG_DATA_HOME"] = os.path.abspath("data")
    lines = []
    for number, chat in enumerate(long_chats()):
        params: Json = {"seed": number, "logprobs": 0}
        if number % 4 > 1:
            params["stopping_words"] = [" the", "ing"]
        lines.append(chat | {"generation_params": params})
    lines[1]["chat_template_kwargs"] = {"enable_thinking": False}
    write_lines("chats.jsonl", lines)
    os.environ["SUBMISSION"], votes = collect_votes(config, long_chats())
    for step in steps:
        # transformers, which Bora is held to, does not quantize.
        step = step.replace("bora batch", "bora batch --profile none")
        subprocess.run(["bash", "-ec", step], check=True)
    return votes


def main() -> None:
    guide, program, model, template = (Path(a).resolve() for a in sys.argv[1:])
    *steps, serve = re.findall(r"```sh\n(.*?)\n```", guide.read_text(), re.DOTALL)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(model, f"{folder}/model")
        shutil.copy(template, f"{folder}/model/chat_template.jinja")
        os.environ.update(
            PATH=os.pathsep.join(
                [str(program.parent), f"{sys.prefix}/bin", os.environ["PATH"]]
            ),
            PYTHONPATH=str(Path(__file__).resolve().parent / "training_watch"),
            MODEL=f"{folder}/model",
            TRL_FLAGS="--use_cpu --bf16 false --disable_tqdm true --num_train_epochs 1",
            TQDM_DISABLE="1",
            OMP_NUM_THREADS="1",
            HF_DATASETS_CACHE=f"{folder}/datasets",
        )
        os.chdir(tempfile.mkdtemp(dir=folder))
        votes = train(steps, BASELINE)
        pairs.check_reward(votes)
        flags = "--profile none --http 127.0.0.1:0 --grpc 127.0.0.1:0 --log-level warn"
        command = ["bash", "-c", f"exec {serve} {flags}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                http, grpc = await_ready(server)
                pairs.check_dpo(votes, grpc)
                compare(conversations()[::2][:CHATS], http, grpc)
            finally:
                server.terminate()

        os.chdir(tempfile.mkdtemp(dir=folder))
        for_reward = [step for step in steps if "dpo.py" not in step]
        pairs.check_reward(train(for_reward, WITHOUT_TEMPLATE))


if __name__ == "__main__":
    main()
