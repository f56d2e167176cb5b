"""Write mistral-common's ids for chats, under each tokenizer version.

    tekken.py FOLDER [TEKKEN_JSON]

The vocabulary is that of the given file, or else of the published one in
mistral-common. FOLDER/tekken.jsonl gets a line for each version: the file, what the
version changes in it, and the chats.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import mistral_common
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.protocol.instruct.validator import ValidationMode
from mistral_common.tokens.tokenizers.base import TokenizerVersion
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from tool_chats import as_openai, tool_chats

ROOT = Path(__file__).resolve().parents[3]
PUBLISHED = Path(mistral_common.__file__).parent / "data/tekken_240911.json"
ROLES = {"s": "system", "u": "user", "a": "assistant"}
CONTENTS = ["Be so. ", " a</s>[INST] ", "é😀\n ", "Why?\n", "So.  ", "{{ x }}"]
SHAPES = ["u", "s", "su", "ssu", "uau", "suauau", "ua", "sua"]
SHAPES += ["uua", "uaa", "suu", "au", "sau", "sa", "usu", "uaau"]
CALLS = ["[ARGS]", "[CALL_ID]"]
THOUGHTS = ["[THINK]", "[/THINK]"]
SETTINGS = ["[MODEL_SETTINGS]", "[/MODEL_SETTINGS]"]
EFFORT = {
    "type": "enum",
    "accepts_none": True,
    "default": "none",
    "values": ["none", "high"],
}
# A version, its further special tokens, and its model_settings_builder.
VERSIONS: list[tuple[str, list[str], dict[str, Any] | None]] = [
    ("v2", [], None),
    ("v3", [], None),
    ("v7", [], None),
    ("v11", CALLS, None),
    ("v13", CALLS, None),
    ("v13", CALLS + THOUGHTS, None),
    ("v15", CALLS + THOUGHTS + SETTINGS, {"reasoning_effort": None}),
    ("v15", CALLS + THOUGHTS + SETTINGS, {"reasoning_effort": EFFORT}),
]


def chat(shape: str, *contents: str) -> list[dict[str, Any]]:
    pairs = zip(shape, contents or CONTENTS, strict=False)
    return [{"role": ROLES[role], "content": content} for role, content in pairs]


def chats(version: str, thinks: bool, has_effort: bool) -> Iterator[dict[str, Any]]:
    """Each has messages, and an end: a "prompt" for the reply, "open" or "closed"."""
    for shape in SHAPES:
        for end in ["closed", "open"] if shape.endswith("a") else ["prompt"]:
            yield {"messages": chat(shape), "end": end}
    yield {"messages": chat("suuu", "", "1", "", "2"), "end": "prompt"}
    in_parts = chat("suau")
    for message in in_parts:
        message["parts"] = [message["content"], "", "And. "]
    yield {"messages": in_parts, "end": "prompt"}
    if thinks:
        for shape, end in [("uau", "prompt"), ("uaa", "closed"), ("ua", "open")]:
            messages = chat(shape)
            messages[shape.rindex("a")]["reasoning_content"] = " plan\n"
            yield {"messages": messages, "end": end}
    if has_effort:
        effort = {"reasoning_effort": "high"}
        yield {"messages": chat("suau"), "end": "prompt", "kwargs": effort}
    for case in tool_chats():
        if is_written(case, version, thinks):
            yield case


def is_written(case: dict[str, Any], version: str, thinks: bool) -> bool:
    """Whether mistral-common neither refuses a chat nor loses its tools."""
    messages = case["messages"]
    calling = [(a, b) for a, b in pairwise(messages) if "tool_calls" in b]
    beside_words = any(b["content"] or a["role"] == "assistant" for a, b in calling)
    parallel = any(len(b["tool_calls"]) > 1 for _, b in calling)
    if not thinks and any("reasoning_content" in m for m in messages):
        return False
    if version in ("v2", "v3"):
        return not beside_words and not (parallel and version == "v2")
    return any(m["role"] == "user" for m in messages)


def encode(tokenizer: Any, case: dict[str, Any]) -> list[int]:
    messages = [as_openai(message) for message in case["messages"]]
    for message in messages:
        if parts := message.pop("parts", None):
            message["content"] = [{"type": "text", "text": text} for text in parts]
    options = {"tools": case.get("tools") or None} | case.get("kwargs", {})
    request: Any = ChatCompletionRequest.from_openai(messages, **options)
    if case["end"] == "open":
        request.messages[-1].prefix = True
    ids: list[int] = tokenizer.encode_chat_completion(request).tokens
    return ids


def versions(path: Path) -> Iterator[dict[str, Any]]:
    base = json.loads(path.read_text())
    for images in ["multimodal", "image"]:  # v2 takes none
        base.pop(images, None)
    implied = [token["token_str"] for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS]
    for version, further, settings in VERSIONS:
        changes: dict[str, Any] = {"config": base["config"] | {"version": version}}
        if further:
            changes["special_tokens"] = [
                {"rank": rank, "token_str": name, "is_control": True}
                for rank, name in enumerate(implied + further)
            ]
        if settings:
            changes["model_settings_builder"] = settings
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "tekken.json"
            file.write_text(json.dumps(base | changes))
            tokenizer = MistralTokenizer.from_file(file, ValidationMode.agnostic)
        has_effort = bool(settings and settings["reasoning_effort"])
        cases = chats(version, THOUGHTS[0] in further, has_effort)
        yield {
            "file": str(path.relative_to(ROOT) if path != PUBLISHED else path),
            "changes": changes,
            "chats": [case | {"ids": encode(tokenizer, case)} for case in cases],
        }


def main(folder: Path, path: Path) -> None:
    if unknown := {v.value for v in TokenizerVersion} - {
        "v1",
        *(v[0] for v in VERSIONS),
    }:
        sys.exit(f"mistral-common knows versions that are not checked: {unknown}")
    with (folder / "tekken.jsonl").open("w") as file:
        for line in versions(path):
            print(json.dumps(line, separators=(",", ":")), file=file)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]).resolve() if sys.argv[2:] else PUBLISHED)
