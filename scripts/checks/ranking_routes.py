"""Sends one request by each route of a server, and reads the candidates that it shows."""

import json
import subprocess
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]


@dataclass
class Shown:
    """A candidate as a route shows it. None stands for what the route does not have."""

    text: str = ""
    finish_reason: str | None = None
    token_ids: list[int] | None = None
    logprobs: int | None = None
    score: float | None = None
    scores: dict[str, float] | None = None


@dataclass
class Answer:
    route: str
    # All that the server sent.
    events: list[Json]
    candidates: list[Shown] = field(default_factory=list)
    # How many of the best were asked for. None is all, in order of sampling.
    best: int | None = 1


def post(url: str, body: Json) -> list[Json]:
    """Returns the reply, or a stream's events."""
    request = urllib.request.Request(
        url, json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    with urllib.request.urlopen(request, timeout=300) as response:
        events = response.read().removesuffix(b"data: [DONE]\n\n").split(b"\n\n")
    return [json.loads(event.removeprefix(b"data: ")) for event in events if event]


def grpcurl(address: str, method: str, body: Json) -> list[Json]:
    command = ["grpcurl", "-plaintext", "-d", json.dumps(body), address, method]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return list(json.loads(b"[" + printed.replace(b"\n}\n{", b"\n},{") + b"]"))


def from_grpc(c: Json) -> Shown:
    """grpcurl spells fields in camel case, and `bora batch` as the .proto file does."""
    return Shown(
        c.get("text", ""),
        c.get("finishReason") or c.get("finish_reason"),
        c.get("tokenIds") or c.get("token_ids", []),
        len(c.get("logprobs", [])),
        c.get("score"),
        c.get("scores"),
    )


def grpc_stream(address: str, form: str, given: Any, params: Json) -> Iterator[Answer]:
    body = {form: {"messages": given} if form == "chat" else given}
    body["generation_params"] = params | {"logprobs": 1}
    events = grpcurl(address, "bora.v1.Inference/PredictStream", body)
    *deltas, reply = (event.get("delta") or event["reply"] for event in events)
    assert reply["rankedBy"] == "blend" and "rankingFallback" not in reply, reply
    ranked = [from_grpc(c) for c in reply["candidates"]]
    assert reply.get("text", "") == ranked[0].text, reply
    yield Answer("gRPC", events, ranked, len(ranked))
    in_order = sorted(deltas, key=lambda delta: delta.get("index", 0))
    yield Answer("gRPC's deltas", events, [from_grpc(d) for d in in_order], None)


def from_openai(events: list[Json]) -> list[Shown]:
    choices: dict[int, Shown] = {}
    for choice in (choice for event in events for choice in event["choices"]):
        shown = choices.setdefault(choice["index"], Shown(logprobs=0))
        message = choice.get("message") or choice.get("delta") or {}
        shown.text += choice.get("text") or message.get("content") or ""
        shown.token_ids = (shown.token_ids or []) + (choice.get("token_ids") or [])
        logprobs = choice.get("logprobs") or {}
        entries = logprobs.get("content") or logprobs.get("tokens") or []
        shown.logprobs = (shown.logprobs or 0) + len(entries)
        for name in ("finish_reason", "score", "scores"):
            setattr(shown, name, choice.get(name) or getattr(shown, name))
    return [choices[index] for index in sorted(choices)]


def openai(url: str, body: Json, params: Json) -> Iterator[Answer]:
    for stream in (False, True):
        for n, scores in ((1, True), (2, True), (params["best_of"], False)):
            asked = {"n": n, "stream": stream, "return_scores": scores}
            events = post(url, body | params | asked | {"return_token_ids": True})
            choices = from_openai(events)
            assert all(c.scores or not scores for c in choices), events
            yield Answer(
                "OpenAI's streams" if stream else "OpenAI",
                events,
                choices,
                n if scores else None,
            )


def text_alone(route: str, events: list[Json], text: str) -> Answer:
    """Is for a route that gives the winner's text, and says beside it how it was ranked."""
    last = events[-1]
    details = last.get("details") or json.loads(
        last.get("parameters", {}).get("details", "[]")
    )
    about = details[0] if details else last
    assert about["ranked_by"] == "blend", about
    shown = Shown(
        text, about["finish_reason"], None, None, about["score"], about["scores"]
    )
    return Answer(route, events, [shown])


def answers(
    http: str, grpc: str, form: str, given: Any, params: Json
) -> Iterator[Answer]:
    """Asks every route that takes this form of input."""
    yield from grpc_stream(grpc, form, given, params)
    if form == "chat":
        body = {"messages": given, "logprobs": True, "top_logprobs": 1}
        yield from openai(f"{http}/v1/chat/completions", body, params)
        return
    body = {"instances": [given], "parameters": params}
    events = post(f"{http}/v1/models/m:predict", body)
    yield text_alone("KServe V1", events, events[0]["predictions"][0])
    if form == "conversation":
        events = post(f"{http}/models/m/chat", given | {"generation_params": params})
        yield text_alone("Chaiverse", events, events[0]["model_output"])
        return
    yield from openai(
        f"{http}/v1/completions", {"prompt": given, "logprobs": 1}, params
    )
    tensor = {"name": "text_input", "datatype": "BYTES", "shape": [1], "data": [given]}
    events = post(
        f"{http}/v2/models/m/infer", {"inputs": [tensor], "parameters": params}
    )
    yield text_alone("KServe infer", events, events[0]["outputs"][0]["data"][0])
    for route in ("generate", "generate_stream"):
        body = {"text_input": given, "parameters": params}
        events = post(f"{http}/v2/models/m/{route}", body)
        text = "".join(event["text_output"] for event in events)
        yield text_alone(f"KServe {route}", events, text)
