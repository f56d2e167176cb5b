"""Submit a model and three adapters, and have the arena find their planted ratings.

tournament.py MODEL
"""

import http.client
import json
import os
import random
import sqlite3
import sys
import time
import urllib.error
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import peft
import torch
import transformers
from arena_process import Arena, bora, call

BATTLES = 3000
CRASHES = 10
TIES = 0.1
PLANTED = {"base": 1000, "weak": 880, "good": 1120, "best": 1240}
QUESTIONS = [
    "What is light?",
    "Why is the sky blue?",
    "Tell me of prisms.",
    "And then?",
]
DATA = Path(os.environ["XDG_DATA_HOME"])


class Vote(NamedTuple):
    battle: str
    sides: list[str]
    replies: list[str]
    choice: str


def submit(name: str, **keys: object) -> str:
    # Greedy replies let the voter tell who wrote them, with no word from the arena.
    keys["generation_params"] = {
        "temperature": 0,
        "best_of": 1,
        "max_input_tokens": 64,
        "min_output_tokens": 12,
        "max_output_tokens": 12,
    }
    file = DATA / f"{name}.yaml"
    file.write_text(json.dumps({"name": name, **keys}))
    started = time.monotonic()
    submission = bora("submit", str(file)).split()[-1]
    print(f"{submission} was deployed in {time.monotonic() - started:.2f} s")
    return submission


def deploy(model: str) -> dict[str, int]:
    """Return each submission's planted rating."""
    base = submit(
        "base",
        model_repo=model,
        device="cpu",
        profiler={"batches": [1], "samples": 1},
        deployment={"adapter_root": "adapters", "args": ["--threads=1"]},
    )
    planted = {base: PLANTED["base"]}
    for seed, name in enumerate(list(PLANTED)[1:]):
        torch.manual_seed(seed)
        config = peft.LoraConfig(
            r=8, lora_alpha=4, target_modules="all-linear", init_lora_weights=False
        )
        original = transformers.AutoModelForCausalLM.from_pretrained(model)
        peft.get_peft_model(original, config).save_pretrained(DATA / name)
        planted[submit(name, lora=name, deployment={"base": base})] = PLANTED[name]
    return planted


def conversation(question: str) -> dict[str, object]:
    history = [{"sender": "Al", "message": question}]
    return {"bot_name": "Bo", "user_name": "Al", "chat_history": history}


def find_authors(submissions: list[str]) -> dict[str, dict[str, str]]:
    """Map each question that all answer differently, and a reply, to its author."""
    records = json.loads(bora("submissions", "list", "--json"))
    (url,) = {record["deployment"]["url"] for record in records}
    authors = {}
    for question in QUESTIONS:
        by_reply = {}
        for name in submissions:
            answer = call(f"{url}/models/{name}/chat", conversation(question))
            by_reply[answer["model_output"].strip()] = name
        if len(by_reply) == len(submissions):
            authors[question] = by_reply
    assert authors, "the adapters do not change the replies"
    return authors


class Tournament:
    def __init__(self, arena: Arena, planted: dict[str, int]) -> None:
        self.arena, self.planted = arena, planted
        self.authors = find_authors(list(planted))
        self.acknowledged: list[Vote] = []
        self.resent: list[str] = []

    def insist(self, path: str, body: object) -> Any:
        """Repeat a call that got no answer, as a chat product would."""
        for _ in range(1200):
            try:
                return call(self.arena.url + path, body)
            except urllib.error.HTTPError:
                raise
            except (OSError, http.client.HTTPException):
                self.resent.append(path)
                time.sleep(0.05)
        raise TimeoutError(path)

    def play(self, number: int) -> None:
        dice = random.Random(number)
        question = dice.choice(list(self.authors))
        offer = self.insist("v1/battles", conversation(question))
        assert set(offer) == {"battle_id", "replies"} and offer["battle_id"], offer
        a, b = sides = [self.authors[question][reply] for reply in offer["replies"]]
        score = 1 / (1 + 10 ** ((self.planted[b] - self.planted[a]) / 400))
        odds = [score - TIES / 2, 1 - score - TIES / 2, TIES]
        (choice,) = dice.choices(["a", "b", "tie"], odds)
        battle = offer["battle_id"]
        receipt = self.insist(f"v1/battles/{battle}/vote", {"choice": choice})
        assert receipt["submissions"] == sides, (receipt, sides)
        self.acknowledged.append(Vote(battle, sides, offer["replies"], choice))

    def run(self) -> None:
        pool = ThreadPoolExecutor(8)
        try:
            for number, _ in enumerate(pool.map(self.play, range(BATTLES)), 1):
                if number % (BATTLES // (CRASHES + 1) + 1) == 0:
                    self.arena.crash()
        finally:
            pool.shutdown(cancel_futures=True)
        cut_off = sum(path.endswith("/vote") for path in set(self.resent))
        print(f"{CRASHES} kills made clients send {cut_off} votes again")
        assert cut_off > 0, "no kill met a vote"


def check_records(votes: list[Vote]) -> None:
    with closing(sqlite3.connect(DATA / "bora/submissions.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        stored = set(database.execute("SELECT id, winner, loser, tie FROM battles"))
    expected = {
        (v.battle, *(v.sides[::-1] if v.choice == "b" else v.sides), v.choice == "tie")
        for v in votes
    }
    assert len(expected) == BATTLES and stored == expected, stored ^ expected


def check_ratings(board: list[Any], planted: dict[str, int], votes: list[Vote]) -> None:
    print(bora("submissions", "list"))
    order = sorted(planted, key=lambda name: -planted[name])
    assert [place["submission_id"] for place in board] == order
    fought = Counter(side for vote in votes for side in vote.sides)
    first = Counter(vote.sides[0] for vote in votes)
    for place in board:
        name, (low, high) = place["submission_id"], place["celo_rating_interval"]
        assert place["num_battles"] == fought[name]
        # Both bounds are about four standard errors.
        assert abs(place["celo_rating"] - planted[name]) <= high - low, place
        assert abs(first[name] - fought[name] / 2) < 2.1 * fought[name] ** 0.5, first


def check_export(votes: list[Vote]) -> None:
    pairs = [json.loads(line) for line in bora("battles", "export").splitlines()]
    # The voter saw neither the end of the turn nor the white space around a reply.
    sides = ("chosen", "rejected")
    exported = [tuple(p[s].removesuffix("</s>").strip() for s in sides) for p in pairs]
    decided = [vote for vote in votes if vote.choice != "tie"]
    voted = [tuple(v.replies[:: 1 if v.choice == "a" else -1]) for v in decided]
    assert Counter(exported) == Counter(voted)


def main(model: str) -> None:
    model = os.path.abspath(model)
    planted = deploy(model)
    bora("battles", "import", "--anchor", next(iter(planted)))
    with closing(Arena("--keep-conversations")) as arena:
        tournament = Tournament(arena, planted)
        tournament.run()
        board = call(arena.url + "v1/leaderboard")["submissions"]
    check_records(tournament.acknowledged)
    check_ratings(board, planted, tournament.acknowledged)
    check_export(tournament.acknowledged)
    print(f"All {BATTLES} acknowledged votes are on record, and the order is found.")


if __name__ == "__main__":
    main(*sys.argv[1:])
