"""Write tokenizers and what the reference libraries make of many texts.

    expected.py small tokenizer/testdata    trains the small ones of `make test`
    expected.py real FOLDER [FILE.gz ...]   uses published ones, and any further files

Each tokenizer gets a folder with its file and an expected.jsonl.
"""

import base64
import gzip
import json
import os
import random
import shutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import mistral_common
from huggingface_hub import hf_hub_download
from mistral_common.tokens.tokenizers.base import SpecialTokenPolicy
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from texts import PROSE, texts, unnormalized
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers import AutoTokenizer

GPT2 = "openai-community/gpt2"
TEKKEN = Path(mistral_common.__file__).parent / "data/tekken_240911.json"
TEKKEN_PATTERN = json.loads(TEKKEN.read_text())["config"]["pattern"]
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_PATTERN = LLAMA3_PATTERN.replace("{1,3}", "")
MISTRAL_TOKENS = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]"]
SYSTEM_TOKENS = ["[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"]
CORPUS = [PROSE, PROSE.lower(), "aaaaaaaa thethethe -------- 7777"]


def byte_alphabet() -> dict[int, str]:
    """Maps each byte to the character that spells it in a byte-level vocabulary."""
    characters = sorted(pre_tokenizers.ByteLevel.alphabet())
    visible = {ord(c): c for c in characters if ord(c) < 256}
    hidden = [b for b in range(256) if b not in visible]
    return visible | dict(zip(hidden, characters[len(visible) :], strict=True))


def with_bos(tokenizer: Tokenizer, bos: str) -> Tokenizer:
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{bos} $A", special_tokens=[(bos, tokenizer.token_to_id(bos))]
    )
    return tokenizer


def byte_level(steps: list[Any], specials: list[str], **options: Any) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(ignore_merges=options.pop("ignore_merges", False)))
    options = {"add_prefix_space": False, **options}
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [*steps, pre_tokenizers.ByteLevel(**options)]
    )
    tokenizer.decoder = decoders.ByteLevel()
    # Like SmolLM2's, the vocabulary lacks a control byte.
    alphabet = [c for b, c in byte_alphabet().items() if b != 4]
    trainer = trainers.BpeTrainer(
        vocab_size=480,
        special_tokens=specials,
        initial_alphabet=alphabet,
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer


def by_pattern(pattern: str, specials: list[str]) -> Tokenizer:
    split = pre_tokenizers.Split(Regex(pattern), "isolated")
    return byte_level([split], specials, use_regex=False, ignore_merges=True)


def sentencepiece(across_words: bool = False, byte_fallback: bool = True) -> Tokenizer:
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace(split=not across_words)
    fallback = [f"<0x{b:02X}>" for b in range(256) if byte_fallback]
    trainer = trainers.BpeTrainer(
        vocab_size=260 + len(fallback),
        special_tokens=MISTRAL_TOKENS[:3] + fallback,
        show_progress=False,
    )
    trained.train_from_iterator(CORPUS, trainer)
    model = json.loads(trained.to_str())["model"]
    vocab, merges = model["vocab"], [tuple(merge) for merge in model["merges"]]
    for run in ["▁", "▁▁"]:
        if run + run not in vocab:
            vocab[run + run] = len(vocab)
            merges.append((run, run))
    tokenizer = Tokenizer(
        models.BPE(
            vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=byte_fallback
        )
    )
    tokenizer.add_special_tokens(MISTRAL_TOKENS[:3])
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1, 0),
        ]
    )
    return with_bos(tokenizer, "<s>")


def with_prepend(tokenizer: Tokenizer) -> Tokenizer:
    tokenizer.pre_tokenizer = None
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    return tokenizer


def with_odd_tokens(tokenizer: Tokenizer) -> Tokenizer:
    tokenizer.add_tokens(
        [
            AddedToken("<mask>", lstrip=True, normalized=False),
            AddedToken("<sep>", rstrip=True, normalized=False),
            AddedToken("ferryman", single_word=True, normalized=False),
            AddedToken("<|im_end|>", normalized=True),
            AddedToken("again!", normalized=True),
        ]
    )
    return tokenizer


def small_tokenizers() -> dict[str, Tokenizer]:
    metaspace = sentencepiece()
    metaspace.pre_tokenizer = pre_tokenizers.Metaspace("▁", "first", split=False)
    metaspace.add_tokens([AddedToken(t, normalized=False) for t in MISTRAL_TOKENS[3:]])
    unknowns = sentencepiece(byte_fallback=False)
    unknowns.pre_tokenizer = pre_tokenizers.Metaspace()
    unknowns.decoder = decoders.Metaspace()
    llama = [
        "<|begin_of_text|>",
        "<|start_header_id|>",
        "<|end_header_id|>",
        "<|eot_id|>",
    ]
    chat_ml = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    qwen = by_pattern(QWEN_PATTERN, chat_ml)
    qwen.normalizer = normalizers.NFC()
    qwen.add_tokens([AddedToken(t, normalized=False) for t in ["<think>", "</think>"]])
    return {
        "qwen": qwen,
        "prepend": with_prepend(sentencepiece()),
        "metaspace": metaspace,
        "unknowns": unknowns,
        "phrases": with_odd_tokens(with_prepend(sentencepiece(across_words=True))),
        "gpt2": with_odd_tokens(byte_level([], chat_ml[:1], add_prefix_space=True)),
        "smollm2": byte_level([pre_tokenizers.Digits(True)], chat_ml),
        "llama3": with_bos(by_pattern(LLAMA3_PATTERN, llama), llama[0]),
        "tekken": with_bos(
            by_pattern(TEKKEN_PATTERN, MISTRAL_TOKENS + SYSTEM_TOKENS), "<s>"
        ),
        "other-pattern": by_pattern(r" ?\p{L}+|\s+(?!\S)", []),
    }


def normalizing_tokenizers() -> dict[str, Tokenizer]:
    steps = {
        name.lower(): getattr(normalizers, name)()
        for name in ["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "Strip"]
    }
    steps["regex"] = normalizers.Replace(Regex(r"\A +| +\z"), "")
    steps["sequence"] = normalizers.Sequence(
        [steps[n] for n in ["strip", "nfkc", "lowercase"]]
    )
    result = {}
    for name, normalizer in steps.items():
        result[name] = sentencepiece()
        result[name].pre_tokenizer = pre_tokenizers.Metaspace("▁", "first", split=False)
        result[name].normalizer = normalizer
    return result


def tekken_json(tokenizer: Tokenizer) -> dict[str, Any]:
    to_byte = {c: b for b, c in byte_alphabet().items()}
    words = [bytes([b]) for b in range(256)]
    for merge in json.loads(tokenizer.to_str())["model"]["merges"]:
        words.append(bytes(to_byte[c] for c in "".join(merge)))
    vocab = [
        {
            "rank": rank,
            "token_bytes": base64.b64encode(word).decode(),
            "token_str": None,
        }
        for rank, word in enumerate(dict.fromkeys(words))
    ]
    config = {
        "pattern": TEKKEN_PATTERN,
        "num_vocab_tokens": len(vocab),
        "default_vocab_size": len(vocab) + 20,  # the last ten ranks are left out
        "default_num_special_tokens": 30,
        "version": "v3",
    }
    return {"config": config, "vocab": vocab}


def write_expected(
    folder: Path,
    samples: list[str],
    encode: Callable[[str], dict[str, list[int]]],
    decode: Callable[[list[int], bool], str],
    size: int,
) -> None:
    """Each line has a text with its ids, or ids with their decoded text."""
    rng = random.Random(2)
    lines: list[dict[str, Any]] = [{"size": size}]
    for number, text in enumerate(samples):
        encoded = encode(text)
        lines.append({"text": text, **encoded})
        ids = next(iter(encoded.values()))[:24]
        if number % 2:  # a model can produce any order, and break characters
            ids = rng.sample(ids, len(ids)) + [rng.randrange(size)]
        lines.append(
            {"ids": ids, "shown": decode(ids, True), "hidden": decode(ids, False)}
        )
    with (folder / "expected.jsonl").open("w") as file:
        for line in lines:
            print(json.dumps(line, separators=(",", ":")), file=file)


def expect_hugging_face(folder: Path, contents: str, samples: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(contents)
    tokenizer = Tokenizer.from_str(contents)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    write_expected(
        folder,
        samples,
        lambda text: {"ids": tokenizer.encode(text, add_special_tokens=False).ids},
        lambda ids, show: tokenizer.decode(ids, skip_special_tokens=not show),
        max(tokenizer.get_vocab().values()) + 1,
    )


def expect_auto(folder: Path, samples: list[str], **options: bool) -> None:
    tokenizer = AutoTokenizer.from_pretrained(folder, mistral_format=False, **options)
    write_expected(
        folder,
        samples,
        lambda text: {"ids": tokenizer.encode(text, add_special_tokens=False)},
        lambda ids, show: tokenizer.decode(ids, skip_special_tokens=not show),
        len(tokenizer),
    )


def expect_saved(folder: Path, samples: list[str]) -> None:
    """A tokenizer.json keeps its rules, whatever class the files beside it name."""
    expect_hugging_face(folder, (folder / "tokenizer.json").read_text(), samples)


def checkpoint(folder: Path, model_type: str, files: dict[str, Path]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    for name, source in files.items():
        shutil.copyfile(source, folder / name)
    return folder


def expect_saved_by_transformers(out: Path, samples: list[str]) -> None:
    """Mistral's own files, as save_pretrained converts them."""
    sources = {
        "v1": ("tokenizer.model", "tokenizer.model.v1"),
        "v3": ("tokenizer.model", "mistral_instruct_tokenizer_240323.model.v3"),
        "tekken": ("tekken.json", TEKKEN.name),
    }
    for version, (name, source) in sources.items():
        for model_type in ["mistral", "llama"] if version == "v1" else ["mistral"]:
            original = out / f"original-{model_type}-{version}"
            checkpoint(original, model_type, {name: TEKKEN.parent / source})
            if model_type == "llama":
                config = '{"tokenizer_class": "LlamaTokenizer"}'
                (original / "tokenizer_config.json").write_text(config)
            saved = checkpoint(out / f"saved-{model_type}-{version}", model_type, {})
            AutoTokenizer.from_pretrained(
                original, mistral_format=False
            ).save_pretrained(saved)
            expect_saved(saved, samples)


def expect_tekken(folder: Path, samples: list[str]) -> None:
    """mistral-common never finds control tokens in text, so its ids are of plain text."""
    tekken = Tekkenizer.from_file(folder / "tekken.json")

    def decode(ids: list[int], show: bool) -> str:
        shown = [i for i in ids if show or not tekken.is_special(i)]
        return tekken.decode(shown, SpecialTokenPolicy.KEEP)

    write_expected(
        folder,
        samples,
        lambda text: {"plain_ids": tekken.encode(text, bos=False, eos=False)},
        decode,
        tekken.n_words,
    )


def small(out: Path) -> None:
    samples = texts(mixtures=30, run_length=70)
    tokenizers = small_tokenizers()
    for name, tokenizer in tokenizers.items():
        expect_hugging_face(out / name, tokenizer.to_str(), samples)
    sequence = normalizing_tokenizers()["sequence"].to_str()
    expect_hugging_face(out / "normalizers", sequence, unnormalized(20, False))
    folder = out / "tekken-json"
    folder.mkdir(exist_ok=True)
    contents = json.dumps(tekken_json(tokenizers["tekken"]), separators=(",", ":"))
    (folder / "tekken.json").write_text(contents)
    expect_tekken(folder, samples)


def real(out: Path, further: Iterable[Path]) -> None:
    samples = texts(mixtures=3000, run_length=20_000)
    slow = {
        name: Path(hf_hub_download(GPT2, name)) for name in ["vocab.json", "merges.txt"]
    }
    for model_type in ["gpt2", "qwen2"]:
        expect_auto(checkpoint(out / f"slow-{model_type}", model_type, slow), samples)
    for repository in filter(None, [GPT2, os.environ.get("BORA_TEST_SMOLLM2")]):
        names = ["config.json", "tokenizer.json", "tokenizer_config.json"]
        files = {name: Path(hf_hub_download(repository, name)) for name in names}
        expect_saved(checkpoint(out / Path(repository).name, "", files), samples)
    expect_saved_by_transformers(out, samples)
    changing = samples[:200] + unnormalized(3000, True)
    for name, tokenizer in normalizing_tokenizers().items():
        expect_hugging_face(out / f"normalizer-{name}", tokenizer.to_str(), changing)
    for path in further:
        contents = gzip.decompress(path.read_bytes()).decode()
        expect_hugging_face(out / f"file-{path.parent.name}", contents, samples)
        if json.loads(contents)["model"].get("byte_fallback"):
            older = with_prepend(Tokenizer.from_str(contents)).to_str()
            expect_hugging_face(out / f"prepend-{path.parent.name}", older, samples)
    for name, tokenizer in small_tokenizers().items():
        expect_hugging_face(out / f"small-{name}", tokenizer.to_str(), samples)
    # As Mistral Small 3.1 has it: beside tekken.json, with Llama 3's pattern.
    mistaken = Tokenizer.from_file(str(out / "saved-mistral-tekken/tokenizer.json"))
    mistaken.pre_tokenizer = by_pattern(LLAMA3_PATTERN, []).pre_tokenizer
    folder = checkpoint(out / "wrong-pattern", "mistral3", {"tekken.json": TEKKEN})
    mistaken.save(str(folder / "tokenizer.json"))
    expect_tekken(folder, samples)
    folder = checkpoint(
        out / "fixed-pattern", "mistral3", {"tokenizer.json": folder / "tokenizer.json"}
    )
    expect_auto(folder, samples, fix_mistral_regex=True)
    folder = checkpoint(
        out / "kept-pattern", "mistral3", {"tokenizer.json": folder / "tokenizer.json"}
    )
    (folder / "tokenizer_config.json").write_text('{"fix_mistral_regex": false}')
    expect_saved(folder, samples)
    (out / "tekken-json").mkdir(exist_ok=True)
    shutil.copyfile(TEKKEN, out / "tekken-json/tekken.json")
    expect_tekken(out / "tekken-json", samples)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["small", out]:
            small(Path(out))
        case ["real", out, *further]:
            real(Path(out), map(Path, further))
        case _:
            sys.exit(__doc__)
