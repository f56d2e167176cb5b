"""Prints a model's KL divergence in each format, on prose, dialogue and code.

    python formats.py bin/bora openai-community/gpt2 --gguf llama-quantize

Bora's rows come from `bora eval`. For GGUF's, llama.cpp quantizes the weights and
transformers runs them on the same tokens. Their activations and KV cache stay in
float32, which favours GGUF. The importance matrix comes from the chat and text that
Bora calibrates on. Bits are per weight of the layers' matrices, without the embedding
and the head.
"""

import argparse
import json
import re
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import torch
from transformers import AutoModelForCausalLM, TokenizersBackend
from transformers.pytorch_utils import Conv1D

INTERNAL = Path(__file__).resolve().parents[2] / "internal"
TEXTS = [
    INTERNAL / "testkit/testmodel/prose.txt",
    INTERNAL / "tools/eval/testdata/dialogue.txt",
    INTERNAL / "tools/eval/testdata/code.txt",
]
WINDOW = 1024
# The tokens of each text, which with a BOS still fit one window.
TOKENS = 1000
# Each row's flags for bora eval.
BORA_ROWS = {
    "s0": "--profile=s0",
    "s0-int8-kv": "--profile=s0 --kv-cache=int8",
    "s0-uncalibrated": "--profile=s0 --calibrate=off",
    "q4": "--profile=q4",
    "q4-int8-kv": "--profile=q4 --kv-cache=int8",
    "q4-uncalibrated": "--profile=q4 --calibrate=off",
}
# q4 has 12 bits of step and offset for each 32 codes.
BORA_BITS = {"s0": 8, "q4": 4 + 12 / 32}
GGUF_ROWS = ["Q8_0", "Q4_K_M-imatrix", "IQ4_XS-imatrix", "Q4_K_M", "Q4_0"]


def print_row(name: str, bits: float, divergences: list[float]) -> None:
    cells = " | ".join(f"{value:.3g}" for value in divergences)
    print(f"| {name} | {bits:.2f} | {cells} |", flush=True)


def bora_divergence(bora: str, text: Path, flags: list[str]) -> float:
    command = [bora, "eval", "--json", f"--text={text}", f"--max-tokens={TOKENS}"]
    result = subprocess.run(command + flags, stdout=subprocess.PIPE, check=True)
    return float(json.loads(result.stdout)["kl_mean"])


def matrix_modules(model: Any, architecture: gguf.MODEL_ARCH) -> dict[str, Any]:
    """Returns the modules that hold a matrix, under GGUF's names for those."""
    names = gguf.get_tensor_name_map(architecture, model.config.num_hidden_layers)
    found = {}
    for name, weight in model.named_parameters():
        if weight.dim() == 2:
            stored = names.get_name(name, try_suffixes=[".weight"])
            found[stored] = model.get_submodule(name.removesuffix(".weight"))
    return found


def matrix(module: Any) -> torch.Tensor:
    """Returns a view of the weights as [outputs][inputs]."""
    return module.weight.T if isinstance(module, Conv1D) else module.weight


def calibration_prompts(tokenizer: Any) -> list[list[int]]:
    """Reads Bora's built-in chat and text from their Go source."""
    source = (INTERNAL / "calibration/prompts.go").read_text("utf-8")
    chat = [
        {"role": json.loads(role), "content": json.loads(content)}
        for role, content in re.findall(r'{Role: (".*"), Content: (".*")}', source)
    ]
    (literals,) = re.findall(r'builtInText = ((?:".*"[ +]*\n\t?)+)', source)
    text = "".join(map(json.loads, re.findall(r'".*"', literals)))
    if tokenizer.chat_template:
        ids = tokenizer.apply_chat_template(chat, return_dict=False)
    else:
        ids = tokenizer.encode("".join(f"{m['role']}: {m['content']}\n" for m in chat))
    return [ids, tokenizer.encode(text)]


def save(writer: gguf.GGUFWriter, tensors: dict[str, torch.Tensor]) -> None:
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor.contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_imatrix(
    path: Path, model: Any, modules: dict[str, Any], prompts: list[list[int]]
) -> None:
    """Writes what llama-imatrix would: each input column's sum of squares."""
    sums: dict[str, torch.Tensor] = {}

    def add(name: str, _: Any, inputs: tuple[torch.Tensor]) -> None:
        for key, value in {
            f"{name}.in_sum2": inputs[0][0].square().sum(0),
            f"{name}.counts": torch.tensor([float(inputs[0].shape[1])]),
        }.items():
            sums[key] = sums.get(key, 0) + value

    hooks = [
        module.register_forward_pre_hook(partial(add, name))
        for name, module in modules.items()
        if name.startswith("blk.")
    ]
    for ids in prompts:
        model(torch.tensor([ids]))
    for hook in hooks:
        hook.remove()
    writer = gguf.GGUFWriter(path, "imatrix")
    writer.add_array("imatrix.datasets", ["built-in"])
    writer.add_uint32("imatrix.chunk_count", len(prompts))
    writer.add_uint32("imatrix.chunk_size", max(map(len, prompts)))
    save(writer, sums)


def write_gguf(
    path: Path, config: Any, architecture: str, weights: dict[str, torch.Tensor]
) -> None:
    """Writes no more than llama-quantize reads."""
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(
        getattr(config, "num_key_value_heads", config.num_attention_heads)
    )
    writer.add_layer_norm_eps(1e-5)
    writer.add_layer_norm_rms_eps(1e-5)
    save(writer, weights)


def print_gguf_rows(rows: list[str], source: str, quantizer: str, folder: Path) -> None:
    tokenizer: Any = TokenizersBackend.from_pretrained(source)
    model: Any = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    model.requires_grad_(False)
    windows = [
        tokenizer.encode("")
        + tokenizer.encode(text.read_text("utf-8"), add_special_tokens=False)[:TOKENS]
        for text in TEXTS
    ]

    def logprobs(window: list[int]) -> Any:
        return model(torch.tensor([window[:-1]])).logits[0].log_softmax(-1)

    exact = [logprobs(window) for window in windows]
    architecture = "gpt2" if model.config.model_type == "gpt2" else "llama"
    modules = matrix_modules(model, gguf.MODEL_ARCH[architecture.upper()])
    weights = {name: matrix(module) for name, module in modules.items()}
    write_imatrix(folder / "imatrix", model, modules, calibration_prompts(tokenizer))
    write_gguf(folder / "F32", model.config, architecture, weights)
    for row in rows:
        kind, _, imatrix = row.partition("-")
        flags = ["--imatrix", str(folder / "imatrix")] if imatrix else []
        command = [quantizer, *flags, str(folder / "F32"), str(folder / row), kind]
        result = subprocess.run(command, capture_output=True, check=False)
        if result.returncode:
            raise SystemExit(result.stderr.decode())
        tensors = gguf.GGUFReader(folder / row).tensors
        for tensor in tensors:
            values = gguf.dequantize(tensor.data, tensor.tensor_type)
            weights[tensor.name].copy_(torch.tensor(values))
        layers = [tensor for tensor in tensors if tensor.name.startswith("blk.")]
        bits = 8 * sum(t.n_bytes for t in layers) / sum(t.n_elements for t in layers)
        divergences = [
            (p.exp() * (p - logprobs(window))).sum(-1).mean().item()
            for p, window in zip(exact, windows, strict=True)
        ]
        print_row(row, bits, divergences)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bora", help="the program")
    parser.add_argument("model")
    parser.add_argument("--gguf", help="llama.cpp's llama-quantize, for GGUF's rows")
    parser.add_argument("--threads", type=int, default=0, help="for bora eval")
    every_row = [*BORA_ROWS, *GGUF_ROWS]
    parser.add_argument("--rows", nargs="+", choices=every_row)
    arguments = parser.parse_args()
    rows = arguments.rows or (every_row if arguments.gguf else list(BORA_ROWS))
    gguf_rows = [row for row in rows if row in GGUF_ROWS]
    if gguf_rows and not arguments.gguf:
        parser.error(f"the row {gguf_rows[0]} needs --gguf")

    print("| Format | Bits | Prose | Dialogue | Code |\n|---|---|---|---|---|")
    for row in (row for row in rows if row in BORA_ROWS):
        flags = [
            f"--model={arguments.model}",
            f"--threads={arguments.threads}",
            f"--window={WINDOW}",
            *BORA_ROWS[row].split(),
        ]
        divergences = [bora_divergence(arguments.bora, text, flags) for text in TEXTS]
        print_row(row, BORA_BITS[row.partition("-")[0]], divergences)
    if gguf_rows:
        with tempfile.TemporaryDirectory() as folder:
            print_gguf_rows(gguf_rows, arguments.model, arguments.gguf, Path(folder))


if __name__ == "__main__":
    main()
