"""Prints a model's KL divergence in each format, on prose, dialogue and code.

    python formats.py bin/bora openai-community/gpt2 --gguf llama-quantize

Bora's rows come from `bora eval`. For GGUF's, llama.cpp quantizes the weights and
transformers runs them on the same tokens. Their activations and KV cache stay in
float32, which favours GGUF.
"""

import argparse
import json
import subprocess
import tempfile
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


def print_row(name: str, divergences: list[float]) -> None:
    cells = " | ".join(f"{value:.3g}" for value in divergences)
    print(f"| {name} | {cells} |", flush=True)


def bora_divergence(bora: str, text: Path, flags: list[str]) -> float:
    command = [bora, "eval", "--json", f"--text={text}", f"--max-tokens={TOKENS}"]
    result = subprocess.run(command + flags, stdout=subprocess.PIPE, check=True)
    return float(json.loads(result.stdout)["kl_mean"])


def matrices(model: Any, architecture: gguf.MODEL_ARCH) -> dict[str, torch.Tensor]:
    """Returns views of the weights as [outputs][inputs], under GGUF's names."""
    names = gguf.get_tensor_name_map(architecture, model.config.num_hidden_layers)
    found = {}
    for name, weight in model.named_parameters():
        if weight.dim() == 2:
            module = model.get_submodule(name.removesuffix(".weight"))
            stored = names.get_name(name, try_suffixes=[".weight"])
            found[stored] = weight.T if isinstance(module, Conv1D) else weight
    return found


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
    for name, weight in weights.items():
        writer.add_tensor(name, weight.contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def print_gguf_rows(source: str, quantizer: str, folder: Path) -> None:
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
    weights = matrices(model, gguf.MODEL_ARCH[architecture.upper()])
    write_gguf(folder / "F32", model.config, architecture, weights)
    for kind in ["Q8_0", "Q4_0", "Q4_K_M"]:
        command = [quantizer, str(folder / "F32"), str(folder / kind), kind]
        result = subprocess.run(command, capture_output=True, check=False)
        if result.returncode:
            raise SystemExit(result.stderr.decode())
        for tensor in gguf.GGUFReader(folder / kind).tensors:
            values = gguf.dequantize(tensor.data, tensor.tensor_type)
            weights[tensor.name].copy_(torch.tensor(values))
        divergences = [
            (p.exp() * (p - logprobs(window))).sum(-1).mean().item()
            for p, window in zip(exact, windows, strict=True)
        ]
        print_row(f"GGUF's {kind}", divergences)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bora", help="the program")
    parser.add_argument("model")
    parser.add_argument("--gguf", help="llama.cpp's llama-quantize, for GGUF's rows")
    parser.add_argument("--threads", type=int, default=0, help="for bora eval")
    arguments = parser.parse_args()

    print("| Format | Prose | Dialogue | Code |\n|---|---|---|---|")
    for profile in ["s0", "q4"]:
        for calibrate, label in {"": "", "off": ", `--calibrate off`"}.items():
            flags = [
                f"--model={arguments.model}",
                f"--threads={arguments.threads}",
                f"--window={WINDOW}",
                f"--profile={profile}",
                f"--calibrate={calibrate}",
            ]
            row = [bora_divergence(arguments.bora, text, flags) for text in TEXTS]
            print_row(f"`{profile}`{label}", row)
    if arguments.gguf:
        with tempfile.TemporaryDirectory() as folder:
            print_gguf_rows(arguments.model, arguments.gguf, Path(folder))


if __name__ == "__main__":
    main()
