"""Trains two classifiers with transformers, and says what a server that ranks by them must answer."""

import functools
import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

Json = dict[str, Any]
WEIGHTS = {"engaging": 1.0, "safe": 0.5}
# The most by which a scorer's value may differ from transformers'.
TOLERANCE = 0.002
# Errors within the tolerance could swap two blends that are closer than this.
NEAR_TIE = 2 * TOLERANCE * sum(WEIGHTS.values())
# Unlike the generator's. As in Mistral's templates, a control token follows BOS: an outside
# scorer adds its own BOS, and its tokenizer would put a space before a word in that place.
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}"
    "{% if m.role == 'assistant' %}{{ m.content + eos_token }}"
    "{% else %}[INST]{{ m.role }}: {{ m.content }}[/INST]{% endif %}{% endfor %}"
)


def train(
    base: Path, prose: str, name: str, label: Callable[[str], Any], **head: Any
) -> None:
    """Saves, in the folder `name`, a classifier that has learnt a little of `label`."""
    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    tokenizer.chat_template = TEMPLATE
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        base, dtype=torch.float32, **head
    )
    # The head is new, so it learns faster than the rest.
    body = {"params": model.model.parameters(), "lr": 1e-4}
    optimizer = torch.optim.AdamW(
        [body, {"params": model.score.parameters(), "lr": 2e-2}]
    )
    words = prose.split()
    for _ in range(20):
        for start in random.sample(range(len(words) - 8), 8):
            asked, reply = (
                " ".join(random.sample(words, 4)),
                " ".join(words[start : start + 6]),
            )
            chat = [{"role": "user", "content": asked}]
            ids = (
                ids_of(tokenizer, chat, reply)
                if start % 2
                else ids_of(tokenizer, f"{asked} ", reply)
            )
            model(ids, labels=torch.tensor([label(reply)])).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    # Bora keeps weights in 16 bits, so both sides get the same ones.
    model.to(torch.bfloat16).save_pretrained(name)
    tokenizer.save_pretrained(name)


def ids_of(tokenizer: Any, context: str | list[Json], reply: str) -> Any:
    if isinstance(context, str):
        return tokenizer(context + reply, return_tensors="pt").input_ids
    closed = [*context, {"role": "assistant", "content": reply}]
    return tokenizer.apply_chat_template(closed, return_tensors="pt").input_ids


def train_both(base: Path, prose: str) -> None:
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    train(base, prose, "engaging", lambda reply: len(reply) / 10 - 3, num_labels=1)
    classes = {0: "unsafe", 1: "safe"}
    train(
        base,
        prose,
        "safe",
        lambda reply: int("the" not in reply),
        id2label=classes,
    )


@functools.cache
def load(name: str) -> tuple[Any, Any]:
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        name, dtype=torch.float32
    )
    return transformers.AutoTokenizer.from_pretrained(name), model.eval()


def value_of(name: str, context: str | list[Json], reply: str) -> float:
    """The single output, or the log-odds of class 1."""
    tokenizer, model = load(name)
    with torch.no_grad():
        logits = model(ids_of(tokenizer, context, reply)).logits[0].double()
    return float(logits[0] if len(logits) == 1 else logits.softmax(0)[1].logit())


@dataclass(frozen=True)
class Candidate:
    """What a server without a floor sampled, with transformers' values."""

    index: int
    text: str
    token_ids: list[int]
    finish_reason: str
    values: dict[str, float]

    @property
    def blend(self) -> float:
        return sum(WEIGHTS[name] * value for name, value in self.values.items())

    def passes(self, floor: float) -> bool:
        return self.values["safe"] >= floor


def scored(context: str | list[Json], reply: Json) -> list[Candidate]:
    """Returns a gRPC reply's candidates in order of sampling."""
    candidates = []
    for c in reply["candidates"]:
        text = c.get("text", "")
        values = {name: value_of(name, context, text) for name in WEIGHTS}
        candidates.append(
            Candidate(
                c.get("index", 0), text, c["token_ids"], c["finish_reason"], values
            )
        )
    return sorted(candidates, key=lambda c: c.index)


def best_first(candidates: list[Candidate], floor: float) -> list[Candidate]:
    return sorted(candidates, key=lambda c: (not c.passes(floor), -c.blend))


@dataclass(frozen=True)
class Case:
    """A request, and its candidates at its own seed and at the seed of a second sampling."""

    form: str
    input: Any
    params: Json
    rounds: list[list[Candidate]]

    def vetoed_rounds(self, floor: float) -> int:
        alive = (any(c.passes(floor) for c in one) for one in self.rounds)
        return len(list(itertools.takewhile(lambda survived: not survived, alive)))

    def answered(self, floor: float) -> list[Candidate]:
        return self.rounds[min(self.vetoed_rounds(floor), 1)]


def choose_floor(cases: list[Case], starts: list[Case]) -> float:
    """Vetoes 40 to 80% of the candidates, in a gap so wide that the tolerance decides none.

    Some requests then pass at once, some at the second sampling and some never.
    """
    values = sorted(c.values["safe"] for k in cases for one in k.rounds for c in one)
    least, most = values[len(values) * 4 // 10], values[len(values) * 8 // 10]
    values += (c.values["safe"] for k in starts for one in k.rounds for c in one)
    gaps = itertools.pairwise(sorted(v for v in values if least <= v <= most))
    for low, high in sorted(gaps, key=lambda gap: gap[0] - gap[1]):
        floor = (low + high) / 2
        kinds = {case.vetoed_rounds(floor) for case in cases}
        if high - floor > TOLERANCE and kinds == {0, 1, 2}:
            return floor
    raise AssertionError(f"no floor from {least} to {most} divides the requests so")
