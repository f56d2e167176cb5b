"""Write what transformers makes of small tokenizers beside various settings files.

A tokenizer.json keeps its rules, so AutoTokenizer's class gives it only tokens' names.

settings.py tokenizer/testdata    reads the tokenizers there, and writes settings.jsonl
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer, TokenizersBackend

TEXT = "Steps:\n\n1. The e\u0301 <s>ferry</s> 12  7 <a> New <b>!<|im_end|> a<|endoftext|><think>"
FLAGS = {"lstrip": False, "rstrip": False, "single_word": False, "normalized": False}


def token(content: str, special: bool = True, **flags: bool) -> dict[str, Any]:
    return {"content": content, "special": special, **FLAGS, **flags}


def case(base: str, model_type: str, name: str = "", **config: Any) -> dict[str, Any]:
    """The setting `files` holds further files."""
    files = config.pop("files", {})
    files["tokenizer_config.json"] = config | (
        {"tokenizer_class": name} if name else {}
    )
    files["config.json"] = {"model_type": model_type}
    return {"base": base, "files": files}


def cases(testdata: Path) -> list[dict[str, Any]]:
    def added(base: str, *tokens: dict[str, Any]) -> dict[str, Any]:
        """The file's own added tokens, as transformers 4 lists them, and then others."""
        file = json.loads((testdata / base / "tokenizer.json").read_text())
        listed = {t.pop("id"): t for t in file["added_tokens"]}
        ids = file["model"]["vocab"] | {t["content"]: i for i, t in listed.items()}
        for t in tokens:
            listed[ids.setdefault(t["content"], len(ids))] = t
        return {"added_tokens_decoder": listed, "cls_token": None}

    def slow() -> dict[str, Any]:
        return {"tokenizer.json": None, "added_tokens.json": {"<a>": 480, "New": 481}}

    fast = "PreTrainedTokenizerFast"
    new = token("<a>", lstrip=True), token("New", special=False, normalized=True)
    end = token("<|im_end|>", special=False, rstrip=True)
    older = {
        "special_tokens_map.json": {
            "eos_token": "<b>",
            "pad_token": FLAGS | {"content": "<a>"},
        }
    }
    names = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    typed = token("</s>", rstrip=True) | {"__type": "AddedToken"}
    return [
        case("tekken", "mistral", fast, **added("tekken", *new)),
        case("tekken", "mistral", fast, **added("tekken", token("</s>", rstrip=True))),
        case(
            "tekken", "mistral", fast, pad_token="<b>", eos_token="<a>", unk_token="!"
        ),
        case(
            "tekken",
            "mistral",
            fast,
            eos_token="</s>",
            additional_special_tokens=["<b>", "<a>"],
        ),
        case(
            "tekken",
            "mistral",
            fast,
            extra_special_tokens={"image_token": "<a>"},
            boi_token="<b>",
        ),
        case("tekken", "mistral", fast, eos_token="</s>", files=dict(older)),
        case(
            "tekken",
            "mistral",
            fast,
            eos_token="</s>",
            files=dict(older),
            **added("tekken"),
        ),
        case(
            "tekken",
            "mistral",
            fast,
            eos_token=typed,
            add_bos_token=False,
            add_eos_token=True,
        ),
        case("tekken", "mistral", fast, bos_token=None, split_special_tokens=True),
        case("tekken", "llama", "LlamaTokenizerFast", **names),
        case("prepend", "mistral", "LlamaTokenizer", legacy=False, **names),
        case("prepend", "llama", "LlamaTokenizer"),
        case("prepend", "llama", "LlamaTokenizerFast", legacy=True),
        case("prepend", "llama", "LlamaTokenizer", add_prefix_space=False),
        case("prepend", "llama", "TokenizersBackend", eos_token="</s>"),
        case("metaspace", "llama", "LlamaTokenizer", legacy=None, unk_token=None),
        case(
            "metaspace",
            "llama",
            "LlamaTokenizer",
            pad_token="<b>",
            **added("metaspace", *new),
        ),
        case("smollm2", "llama", "GPT2Tokenizer", eos_token="<|im_end|>"),
        case("smollm2", "gpt2", add_prefix_space=True),
        case("smollm2", "gpt2", add_bos_token=True, files=slow()),
        case("smollm2", "qwen2", "Qwen2Tokenizer", add_eos_token=True, files=slow()),
        case(
            "qwen",
            "qwen3",
            "Qwen2Tokenizer",
            eos_token="<|im_end|>",
            **added("qwen", *new, end),
        ),
        case("qwen", "qwen3", eos_token="<think>", unk_token=None),
        case("smollm2", "qwen3", fast, eos_token="<|im_end|>"),
        case("smollm2", "qwen2", "LlamaTokenizerFast"),
    ]


def expect(testdata: Path, folder: Path, c: dict[str, Any]) -> dict[str, Any]:
    """A tokenizer.json of None stands for its vocab.json and merges.txt."""
    source = testdata / c["base"] / "tokenizer.json"
    shutil.copy(source, folder)
    for name, contents in c["files"].items():
        (folder / name).write_text(json.dumps(contents))
    if "tokenizer.json" in c["files"]:
        (folder / "tokenizer.json").unlink()
        model = json.loads(source.read_text())["model"]
        (folder / "vocab.json").write_text(json.dumps(model["vocab"]))
        merges = ["#version: 0.2", *(" ".join(pair) for pair in model["merges"]), ""]
        (folder / "merges.txt").write_text("\n".join(merges))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    if "tokenizer.json" not in c["files"]:
        named = tokenizer.special_tokens_map
        tokenizer = TokenizersBackend.from_pretrained(folder)
        for name, content in named.items():
            if content in tokenizer.get_added_vocab():
                setattr(tokenizer, name, content)
    ids = tokenizer.encode(TEXT)
    return c | {
        "text": TEXT,
        "ids": ids,
        "hidden": tokenizer.decode(ids, skip_special_tokens=True),
        "size": len(tokenizer),
        "named": tokenizer.special_tokens_map,
    }


def main(testdata: Path) -> None:
    with (testdata / "settings.jsonl").open("w") as file:
        for c in cases(testdata):
            with tempfile.TemporaryDirectory() as folder:
                line = expect(testdata, Path(folder), c)
            print(json.dumps(line, separators=(",", ":")), file=file)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
