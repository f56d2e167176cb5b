"""Write what transformers' apply_chat_template makes of each template and chat.

    expected.py internal/prompt/testdata

The folder has templates/*.jinja, and may have an expressions.jinja with one small
template on each line. Any folder of that layout will do, such as one of
published templates: pass it to `go test` as -references.
"""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from unittest import mock

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerFast

TOKENIZERS = Path(__file__).parents[3] / "tokenizer/testdata"
FAMILIES = {
    "smollm2": ("smollm2", "<|im_start|>", "<|im_end|>"),
    "llama3": ("llama3", "<|begin_of_text|>", "<|eot_id|>"),
    "mistral-v1": ("prepend", "<s>", "</s>"),
    "mistral-v3": ("metaspace", "<s>", "</s>"),
}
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


def load(name: str, bos: str, eos: str) -> Any:
    file = str(TOKENIZERS / name / "tokenizer.json")
    return PreTrainedTokenizerFast(tokenizer_file=file, bos_token=bos, eos_token=eos)


def render(tokenizer: Any, template: str, messages: Any, **flags: bool) -> str | None:
    try:
        text: str = tokenizer.apply_chat_template(
            messages, chat_template=template, tokenize=False, **flags
        )
    except (TemplateError, ValueError, TypeError):
        return None
    return text


def template_cases(path: Path) -> list[dict[str, Any]]:
    family, bos, eos = FAMILIES.get(path.stem, TEKKEN)
    tokenizer = load(family, bos, eos)
    cases = []
    for shape in SHAPES:
        messages = [
            {"role": ROLES[role], "content": content}
            for role, content in zip(shape, CONTENTS, strict=False)
        ]
        for open_end in [False, True] if shape.endswith("a") else [False]:
            flags = {
                "add_generation_prompt": not open_end,
                "continue_final_message": open_end,
            }
            text = render(tokenizer, path.read_text(), messages, **flags)
            cases.append(
                {
                    "template": path.stem,
                    "tokenizer": family,
                    "variables": {"bos_token": bos, "eos_token": eos},
                    "messages": messages,
                    "continue": open_end,
                    "text": text,
                    "ids": tokenizer.encode(text or "", add_special_tokens=False),
                }
            )
    return cases


def write_lines(path: Path, records: list[dict[str, Any]]) -> None:
    lines = [json.dumps(r, ensure_ascii=False, separators=(",", ":")) for r in records]
    path.write_text("\n".join([*lines, ""]))


def main(folder: Path) -> None:
    templates = sorted(folder.glob("templates/*.jinja"))
    write_lines(
        folder / "chats.jsonl", [c for t in templates for c in template_cases(t)]
    )
    if (expressions := folder / "expressions.jinja").exists():
        tokenizer, messages = load(*TEKKEN), [{"role": "user", "content": "Hi"}]
        records = [
            {"source": line, "text": render(tokenizer, line, messages)}
            for line in expressions.read_text().splitlines()
        ]
        write_lines(folder / "expressions.jsonl", records)


if __name__ == "__main__":
    with mock.patch("transformers.utils.chat_template_utils.datetime") as clock:
        clock.now.return_value = NOW
        main(Path(sys.argv[1]))
