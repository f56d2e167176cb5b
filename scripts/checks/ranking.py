"""Holds a blend with a floor to transformers' scores, on every route.

python ranking.py BORA TEST_MODELS

A twin without the floor gives the candidates of each seed, the vetoed ones too. Every value must
be within TOLERANCE of transformers', and every winner must be theirs. Only where transformers'
own blends of two candidates are within NEAR_TIE may either come first; such swaps are counted.
"""

import collections
import contextlib
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ranking_reference as reference
import ranking_routes as routes
from ranking_reference import NEAR_TIE, TOLERANCE, WEIGHTS, Candidate, Case, Json
from ranking_routes import Answer, Shown
from training import await_ready, conversations, messages_of
from training_pairs import read_lines, write_lines

CHATS = 50
SETTINGS = {"best_of": 4, "max_output_tokens": 16}
CUT = {"after_tokens": 6, "keep": 2}
# A shorter text may turn up in a reply by chance.
TELLING_CHARACTERS = 12


@contextlib.contextmanager
def serve(model: Path | str, scorers: list[Json]) -> Iterator[tuple[str, str]]:
    Path("scorers.json").write_text(json.dumps({"scorers": scorers}))
    flags = "--name m --device cpu --threads 1 --profile none --http 127.0.0.1:0 --grpc 127.0.0.1:0 --log-level warn"
    config = ["--config", "scorers.json", "--reward-timeout", "5m"] if scorers else []
    command = ["bora", "serve", "--model", str(model), *flags.split(), *config]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield await_ready(server)
        finally:
            server.terminate()


def batch(
    grpc: str, requests: list[tuple[str, Any, Json]]
) -> tuple[list[Json], list[Json]]:
    """Returns the replies and the pairs of `bora batch`."""
    keys = {"chat": "messages", "text": "text"}
    lines = [
        ({keys[form]: given} if form in keys else given) | {"generation_params": params}
        for form, given, params in requests
    ]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_lines("in", lines)
        flags = ["--input", "in", "--output", "out", "--pairs", "pairs"]
        subprocess.run(["bora", "batch", "--addr", grpc, *flags], check=True)
        return read_lines("out"), read_lines("pairs")


def sample(grpc: str, form: str, inputs: list[Any], settings: Json) -> list[Case]:
    """A request whose candidates are all vetoed is sampled again with its seed's complement."""
    seeds = range(1, len(inputs) + 1)
    requests = [
        (form, given, settings | {"seed": one})
        for given, seed in zip(inputs, seeds)
        for one in (seed, ~seed)
    ]
    rounds = [
        reference.scored(messages_of(given) if form == "conversation" else given, reply)
        for (_, given, _), reply in zip(requests, batch(grpc, requests)[0], strict=True)
    ]
    return [Case(*requests[i], rounds[i : i + 2]) for i in range(0, len(requests), 2)]


def check_lanes(http: str) -> None:
    """The classifier that is named twice has one lane, and has read as much as the other."""
    page = urllib.request.urlopen(f"{http}/metrics", timeout=300).read().decode()
    pattern = r'^bora_lane_prompt_tokens_total{.*?lane="(\w+)".*} (\S+)$'
    read = {
        lane: float(count) for lane, count in re.findall(pattern, page, re.MULTILINE)
    }
    assert set(read) == {"generator", *WEIGHTS}, read
    assert read["safe"] == read["engaging"] > 0, read


def strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from strings_in(part)


class Judge:
    """Holds one server's answers to the reference."""

    def __init__(self, floor: float) -> None:
        self.floor, self.worst, self.swaps = floor, 0.0, 0
        self.routes: collections.Counter[str] = collections.Counter()

    def check_candidate(self, shown: Shown, want: Candidate, pruned: bool) -> None:
        text, ids, reason = want.text, want.token_ids, want.finish_reason
        if not want.passes(self.floor):
            text, ids, reason = "", [], "content_filter"
        elif pruned:
            reason = "pruned"
        assert shown.text == text, (shown, want)
        assert shown.finish_reason in (None, reason), (shown, want)
        assert shown.token_ids in (None, ids), (shown, want)
        assert shown.logprobs in (None, len(ids)), (shown, want)
        if shown.scores is not None:
            error = max(abs(shown.scores[name] - want.values[name]) for name in WEIGHTS)
            self.worst = max(self.worst, error)
            assert error <= TOLERANCE, (shown, want)
            blend = sum(WEIGHTS[name] * shown.scores[name] for name in WEIGHTS)
            assert shown.score is not None and math.isclose(shown.score, blend), shown

    def check_no_leak(self, case: Case, sent: Any) -> None:
        """Looks through every string that was sent, whatever its field."""
        candidates = [c for one in case.rounds for c in one]
        allowed = [c.text for c in candidates if c.passes(self.floor)]
        allowed += strings_in(case.input)
        for text in (c.text.strip() for c in candidates if not c.passes(self.floor)):
            if len(text) >= TELLING_CHARACTERS and all(text not in a for a in allowed):
                assert all(text not in string for string in strings_in(sent)), sent

    def check(self, case: Case, answer: Answer) -> None:
        left = list(case.answered(self.floor))
        assert len(answer.candidates) == (answer.best or len(left)), answer
        if answer.best:
            left = reference.best_first(left, self.floor)
        for shown in answer.candidates:
            want = left[0]
            if answer.best:
                want = min(self.tied(left), key=lambda c: self.distance(shown, c))
                self.swaps += want is not left[0]
            self.check_candidate(shown, want, pruned=False)
            left.remove(want)
        self.check_no_leak(case, answer.events)
        self.routes[answer.route] += 1

    def tied(self, ranked: list[Candidate]) -> list[Candidate]:
        first = ranked[0]
        peers = (c for c in ranked if c.passes(self.floor) == first.passes(self.floor))
        return [c for c in peers if first.blend - c.blend < NEAR_TIE]

    def distance(self, shown: Shown, c: Candidate) -> tuple[bool, float]:
        text = c.text if c.passes(self.floor) else ""
        return shown.text != text, abs(shown.score - c.blend) if shown.score else 0

    def check_batch(self, grpc: str, cases: list[Case]) -> None:
        requests = [(k.form, k.input, k.params | {"logprobs": 1}) for k in cases]
        replies, pairs = batch(grpc, requests)
        wanted = []
        for case, reply in zip(cases, replies, strict=True):
            shown = [routes.from_grpc(c) for c in reply["candidates"]]
            self.check(case, Answer("bora batch", [reply], shown, len(shown)))
            left = [c.text for c in shown if c.finish_reason != "content_filter"]
            if left and left[0] != left[-1]:
                wanted.append((case, left[0], left[-1]))
        assert pairs, "there are no pairs"
        for pair, (case, *texts) in zip(pairs, wanted, strict=True):
            for side, text in zip(("chosen", "rejected"), texts, strict=True):
                assert pair[side].removesuffix("</s>").strip() == text.strip(), pair
            self.check_no_leak(case, pair)
            self.routes["--pairs"] += 1

    def check_pruning(self, grpc: str, cases: list[Case], starts: list[Case]) -> None:
        """`starts` has each case's candidates as the cut meets them."""
        params = {"logprobs": 1, "prune": [CUT]}
        replies, _ = batch(grpc, [(k.form, k.input, k.params | params) for k in cases])
        for case, start, reply in zip(cases, starts, replies, strict=True):
            for whole, begun in zip(case.rounds, start.rounds):
                ranked = reference.best_first(begun, self.floor)
                tie = len(self.tied(ranked[CUT["keep"] - 1 :])) > 1
                losers = ranked[CUT["keep"] :]
                dropped = {c.index: c for c in losers if c.finish_reason == "length"}
                left = [c for c in whole if c.index not in dropped]
                if tie or any(c.passes(self.floor) for c in left):
                    break
            if tie:
                self.routes["cuts left out for a near tie"] += 1
                continue
            for c in reply["candidates"]:
                index = c.get("index", 0)
                want = dropped.get(index, whole[index])
                self.check_candidate(routes.from_grpc(c), want, index in dropped)
            winner = reply["candidates"][0].get("index", 0)
            best = self.tied(reference.best_first(left, self.floor))
            assert winner in (c.index for c in best), reply
            self.routes["pruning"] += 1
        assert self.routes["pruning"] > 0.8 * len(cases), self.routes


def check_server(
    model: Path, scorers: list[Json], cases: list[Case], starts: list[Case]
) -> Judge:
    judge = Judge(scorers[1]["min"])
    with serve(model, scorers) as (http, grpc):
        for case in cases:
            for answer in routes.answers(
                http, grpc, case.form, case.input, case.params
            ):
                judge.check(case, answer)
        judge.check_batch(grpc, cases)
        judge.check_pruning(grpc, cases, starts)
    return judge


def check_form(model: Path, form: str, inputs: list[Any], outside_url: str) -> None:
    """Each form of input gets a floor of its own, since its values lie elsewhere."""
    engaging, safe = (
        {"name": name, "model": name, "weight": weight}
        for name, weight in WEIGHTS.items()
    )
    twice = safe | {"name": "unsafe", "output": "unsafe", "weight": 0}
    with serve(model, [engaging, safe, twice]) as (http, grpc):
        cases = sample(grpc, form, inputs, SETTINGS)
        short = SETTINGS | {"max_output_tokens": CUT["after_tokens"]}
        starts = sample(grpc, form, inputs, short)
        check_lanes(http)

    floor = reference.choose_floor(cases, starts)
    passes = [c.passes(floor) for case in cases for c in case.rounds[0]]
    rounds = [case.vetoed_rounds(floor) for case in cases]
    print(
        f"{form}: the floor vetoes {passes.count(False)} of {len(passes)} first candidates;"
        f" {CHATS - rounds.count(0)} of {CHATS} requests are sampled again, {rounds.count(2)} in vain."
    )
    template = "safe/chat_template.jinja"
    outside = {"model": outside_url, "output": "safe", "template": template}
    for place, keys in {"in process": {}, "outside": outside}.items():
        scorers = [engaging, safe | {"min": floor} | keys]
        judge = check_server(model, scorers, cases, starts)
        print(
            f"  With its classifier {place}, values differ by at most {judge.worst:.5f},"
            f" and {judge.swaps} near ties are swapped in {dict(judge.routes)}"
        )


def check(test_models: Path) -> None:
    model = test_models / "tiny-mistral"
    reference.train_both(model, (test_models / "prose.txt").read_text())
    chats = conversations()[::2][:CHATS]
    inputs: dict[str, list[Any]] = {
        "chat": [messages_of(chat) for chat in chats],
        "conversation": chats,
        "text": [chat["chat_history"][-1]["message"] for chat in chats],
    }
    with serve("safe", []) as (http, _):
        for form, of_form in inputs.items():
            check_form(model, form, of_form, f"{http}/classify")


def main() -> None:
    bora, test_models = (Path(argument).resolve() for argument in sys.argv[1:])
    os.environ["PATH"] = os.pathsep.join([str(bora.parent), os.environ["PATH"]])
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        check(test_models)


if __name__ == "__main__":
    main()
