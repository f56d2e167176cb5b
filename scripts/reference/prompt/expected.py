"""Write what transformers' apply_chat_template makes of each template and chat.

    expected.py internal/prompt/testdata

The folder has templates/*.jinja, and may have an expressions.jinja with one small
template on each line. Any folder of that layout will do, such as one of
published templates: pass it to `go test` as -references.
"""

import json
import re
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any
from unittest import mock

from jinja2 import TemplateError
from tool_chats import as_openai, tool_chats, with_named_results
from transformers import PreTrainedTokenizerFast

Messages = list[dict[str, Any]]

TOKENIZERS = Path(__file__).parents[3] / "tokenizer/testdata"
FAMILIES = {
    "smollm2": ("smollm2", "<|im_start|>", "<|im_end|>"),
    "llama3": ("llama3", "<|begin_of_text|>", "<|eot_id|>"),
    "mistral-v1": ("prepend", "<s>", "</s>"),
    "mistral-v3": ("metaspace", "<s>", "</s>"),
    "thinking": ("qwen", "<|endoftext|>", "<|im_end|>"),
}
FAMILIES |= {"qwen-tools": FAMILIES["thinking"], "llama-tools": FAMILIES["llama3"]}
TEKKEN = ("tekken", "<s>", "</s>")
NOW = datetime(2025, 3, 7, 15, 4, 5, tzinfo=UTC)
ROLES = {"s": "system", "u": "user", "a": "assistant"}
CONTENTS = [
    "Be brief.",
    " a < b [ok] ",
    'Say "é😀"\n',
    "Why?",
    "So.  ",
    "{{ x }} \U000f0000",
]
SHAPES = ["u", "su", "uau", "suauau", "ua", "sua", "suu", "au", "sau", "uasu", "s"]
PRINTED_LIST = re.compile(".type.: .(text|thinking)., .(text|thinking).: ")
LASTING_WORD = re.compile("tide|wind_now|Rabat|noon|Late")
VARIABLES = [
    {"enable_thinking": False, "date_string": "1 May 2026", "reasoning_effort": "high"},
    {
        "enable_thinking": True,
        "documents": [{"title": "Tides", "text": "It's high at 6."}],
        "tools": [
            {
                "type": "function",
                "function": {
                    "name": "tide",
                    "description": "The tide's height, <m>",
                    "parameters": {
                        "type": "object",
                        "properties": {
                            "hour": {"type": "number", "description": "é", "max": 23.5}
                        },
                        "required": ["hour"],
                    },
                },
            }
        ],
    },
]


@cache
def load(name: str, bos: str, eos: str) -> Any:
    file = str(TOKENIZERS / name / "tokenizer.json")
    return PreTrainedTokenizerFast(tokenizer_file=file, bos_token=bos, eos_token=eos)


def render(
    tokenizer: Any, template: str, messages: Messages, **more: Any
) -> str | None:
    try:
        text: str = tokenizer.apply_chat_template(
            messages, chat_template=template, tokenize=False, **more
        )
    except (TemplateError, ValueError, TypeError, AttributeError):
        return None
    return text


def chat(shape: str, *contents: str) -> Messages:
    pairs = zip(shape, contents or CONTENTS, strict=False)
    return [{"role": ROLES[role], "content": content} for role, content in pairs]


def chats() -> Iterator[dict[str, Any]]:
    """Each has messages, and an end: a "prompt" for the reply, "open" or "closed"."""
    for shape in SHAPES:
        for end in ["closed", "open"] if shape.endswith("a") else ["prompt"]:
            yield {"messages": chat(shape), "end": end}
    thought = chat("uaua", "Hi", "<think>plan</think>Hello", "Why?", "\nSo.")
    yield {"messages": thought[:3], "end": "prompt"}
    yield {"messages": thought[:2], "end": "closed"}
    thought[1] = thought[1] | {"content": "Hello", "name": "Ann"}
    thought[3] = thought[3] | {"reasoning_content": " plan\n"}
    yield {"messages": thought, "end": "closed"}
    for shape, end in [("suau", "prompt"), ("ua", "open")]:
        messages = chat(shape)
        for number, message in enumerate(messages):
            message["parts"] = [message["content"], f" And {number}."]
            message["content"] = "\n".join(message["parts"])
        yield {"messages": messages, "end": end}
    for variables in VARIABLES:
        yield {"messages": chat("su"), "end": "prompt", "kwargs": variables}
    yield from tool_chats()


def in_form(message: dict[str, Any], form: str, thought_part: bool) -> dict[str, Any]:
    """The message as vLLM passes it, with its content in that form."""
    result = as_openai(message)
    result.pop("parts", None)
    for call in result.get("tool_calls", []):
        function = call["function"]
        function["arguments"] = json.loads(function["arguments"] or "{}")
    texts = message["parts"] if form == "parts" else [message["content"]]
    parts = [{"type": "text", "text": text} for text in texts]
    if thought_part and "reasoning_content" in message:
        thought = {"type": "thinking", "thinking": result.pop("reasoning_content")}
        result["content"] = [thought, *parts] if message["content"] else [thought]
    elif form == "none":
        result["content"] = message["content"] or None
    elif form != "string":
        result["content"] = parts
    if "reasoning_content" in result:
        result["reasoning"] = result["reasoning_content"]
    return result


def forms(messages: Messages, thought_part: bool) -> Iterator[Messages]:
    """The ways to hand over each role's contents, from the nearest to what was sent."""
    choices = ["parts", "string", "one part"][0 if "parts" in messages[0] else 1 :]
    roles = sorted({message["role"] for message in messages})
    has_calls = any("tool_calls" in message for message in messages)
    for chosen in product(
        *(choices + ["none"] * (has_calls and role == "assistant") for role in roles)
    ):
        yield [
            in_form(m, chosen[roles.index(m["role"])], thought_part) for m in messages
        ]


def words(case: dict[str, Any], rounds_from: int) -> list[str]:
    """What no template may lose. Calls and results count from that message on."""
    texts = [tool["function"]["name"] for tool in case.get("tools", [])]
    for place, m in enumerate(case["messages"]):
        if "tool_calls" not in m and m["role"] != "tool":
            texts += m.get("parts", [m["content"]])
        elif place >= rounds_from:
            # A template may respell JSON, and leave out the words beside a call.
            calls = [c["name"] + " " + c["arguments"] for c in m.get("tool_calls", [])]
            texts += LASTING_WORD.findall(" ".join(calls) or m["content"])
    return [text.split("</think>")[-1].strip() for text in texts]


def template_cases(path: Path) -> Iterator[dict[str, Any]]:
    family, bos, eos = FAMILIES.get(path.stem, TEKKEN)
    tokenizer, source = load(family, bos, eos), path.read_text()
    # A checkpoint's separate template for tools gets no other chats, and always a list.
    for_tools = path.stem.endswith("tool_use")
    named = False  # whether a result must name its tool

    def text_of(case: dict[str, Any], needed: list[str], thought_part: bool) -> str:
        flags = {"tools": case.get("tools") or ([] if for_tools else None)}
        flags |= case.get("kwargs", {})
        flags["add_generation_prompt"] = case["end"] == "prompt"
        flags["continue_final_message"] = case["end"] == "open"
        given = with_named_results(case["messages"]) if named else case["messages"]
        for messages in forms(given, thought_part):
            text = render(tokenizer, source, messages, **flags) or ""
            if all(word in text for word in needed) and not PRINTED_LIST.search(text):
                return text
        return ""

    thinking: dict[str, Any] = {"messages": chat("ua"), "end": "closed"}
    thinking["messages"][1]["reasoning_content"] = "A plan."
    in_part, in_field = (text_of(thinking, ["A plan."], p) for p in (True, False))
    one_round = next(tool_chats())
    named = not text_of(one_round, words(one_round, 0), False)
    shows_calls = bool(text_of(one_round, words(one_round, 0), False))
    named = named and shows_calls
    for case in tool_chats() if for_tools else chats():
        case |= {"template": path.stem, "tokenizer": family}
        case |= {"named": {"bos_token": bos, "eos_token": eos}}
        # Some formats show only the latest turn's calls.
        users = [i for i, m in enumerate(case["messages"]) if m["role"] == "user"]
        needed = words(case, max(users, default=0) if shows_calls else 0)
        if text := text_of(case, needed, bool(in_part and not in_field)):
            ids = tokenizer.encode(text, add_special_tokens=False)
            yield case | {"text": text, "ids": ids}
        elif "tools" not in case:
            yield case | {"words": needed}
        else:
            parallel = any(len(m.get("tool_calls", [])) > 1 for m in case["messages"])
            refusable = bool(case["tools"]) or parallel or not shows_calls
            yield case | {"words": needed, "refusable": refusable}


def write_lines(path: Path, records: list[dict[str, Any]]) -> None:
    lines = [json.dumps(r, ensure_ascii=False, separators=(",", ":")) for r in records]
    path.write_text("\n".join([*lines, ""]))


def main(folder: Path) -> None:
    templates = sorted(folder.glob("templates/*.jinja"))
    write_lines(
        folder / "chats.jsonl", [c for t in templates for c in template_cases(t)]
    )
    if (expressions := folder / "expressions.jinja").exists():
        records = [
            {"source": line, "text": render(load(*TEKKEN), line, chat("u", "Hi"))}
            for line in expressions.read_text().splitlines()
        ]
        write_lines(folder / "expressions.jsonl", records)


if __name__ == "__main__":
    with mock.patch("transformers.utils.chat_template_utils.datetime") as clock:
        clock.now.return_value = NOW
        main(Path(sys.argv[1]))
