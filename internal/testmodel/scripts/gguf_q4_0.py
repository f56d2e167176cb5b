"""Measures GGUF's Q4_0 as `bora eval` measures q4, to give q4 a bar to meet.

    python gguf_q4_0.py HuggingFaceTB/SmolLM2-135M-Instruct ../expected/smollm2-q4_0.json

Only the layers' matrices go through Q4_0. The head, the activations and the KV cache
stay in float32, which favours Q4_0.
"""

import argparse
import copy
import json
import math
from pathlib import Path
from typing import Any

import gguf
import torch
from expected import PROSE
from transformers import AutoModelForCausalLM, AutoTokenizer


def through_q4_0(model: Any) -> Any:
    quantized = copy.deepcopy(model)
    kind = gguf.GGMLQuantizationType.Q4_0
    for module in quantized.model.layers.modules():
        if isinstance(module, torch.nn.Linear):
            blocks = gguf.quantize(module.weight.detach().numpy(), kind)
            module.weight.copy_(torch.from_numpy(gguf.dequantize(blocks, kind)))
    return quantized


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("output", type=Path)
    parser.add_argument("--max-tokens", type=int, default=4608)
    parser.add_argument("--window", type=int, default=1024)
    arguments = parser.parse_args()

    tokenizer: Any = AutoTokenizer.from_pretrained(arguments.model)
    text = tokenizer.encode(PROSE, add_special_tokens=False)[: arguments.max_tokens]
    prefix = tokenizer.encode("")
    exact: Any = AutoModelForCausalLM.from_pretrained(
        arguments.model, dtype=torch.float32
    )
    quantized = through_q4_0(exact)

    count, agreed, divergence, loss, exact_loss = 0, 0, 0.0, 0.0, 0.0
    piece = arguments.window - len(prefix)
    for start in range(0, len(text), piece):
        window = torch.tensor([prefix + text[start : start + piece]])
        p = exact(window).logits[0, :-1].log_softmax(-1)
        q = quantized(window).logits[0, :-1].log_softmax(-1)
        following = window[0, 1:, None]
        count += len(following)
        agreed += (p.argmax(-1) == q.argmax(-1)).sum().item()
        divergence += (p.exp() * (p - q)).sum().item()
        loss -= q.gather(1, following).sum().item()
        exact_loss -= p.gather(1, following).sum().item()

    result = {
        "max_tokens": arguments.max_tokens,
        "tokens": count,
        "window": arguments.window,
        "kl_mean": round(divergence / count, 5),
        "top1_agreement": round(agreed / count, 4),
        "perplexity": round(math.exp(loss / count), 3),
        "perplexity_none": round(math.exp(exact_loss / count), 3),
    }
    arguments.output.write_text(json.dumps(result, indent=2) + "\n")
    print(result)


if __name__ == "__main__":
    main()
