"""Records what transformers computes in float32, for package accuracy to compare with.

python expected.py MODEL internal/testkit/testmodel/expected/NAME.json

MODEL is internal/testkit/testmodel/tiny-mistral, or HuggingFaceTB/SmolLM2-135M-Instruct as smollm2.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, TokenizersBackend

# No script that imports this one trains.
torch.set_grad_enabled(False)

ROOT = Path(__file__).resolve().parents[3] / "internal/testkit/testmodel"
PROSE = (ROOT / "prose.txt").read_text(encoding="utf-8")

# Every short length, a stride that meets every slot of a page, and the edges of tiles.
LENGTHS = sorted(
    {*range(1, 35), *range(35, 1100, 11), 1100}
    | {2**power + offset for power in range(6, 11) for offset in (-1, 0, 1)}
)


def rounded(values: torch.Tensor) -> list[float]:
    return [round(value, 4) for value in values.tolist()]


def top_logprobs(model: Any, tokens: list[int]) -> dict[str, Any]:
    """Returns the five likeliest tokens after each of the prefixes in LENGTHS."""
    logits = model.float().eval()(input_ids=torch.tensor([tokens])).logits[0]
    prompts = []
    for length in LENGTHS:
        if length <= len(tokens):
            top = logits[length - 1].log_softmax(-1).topk(5)
            prompts.append(
                {
                    "length": length,
                    "ids": top.indices.tolist(),
                    "values": rounded(top.values),
                }
            )
    return {"tokens": tokens, "prompts": prompts}


def class_scores(model: Any, tokens: list[int], lengths: list[int]) -> dict[str, Any]:
    """Returns a classifier's logits for prefixes of tokens."""
    prompts = []
    for length in lengths:
        prefix = torch.tensor([tokens[:length]])
        scores = model.float().eval()(input_ids=prefix).logits[0]
        prompts.append(
            {
                "length": length,
                "ids": list(range(len(scores))),
                "values": rounded(scores),
            }
        )
    return {"tokens": tokens, "prompts": prompts}


def write(path: Path, expected: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps(expected, separators=(",", ":"))
    path.write_text(text.replace('{"length"', '\n{"length"') + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    tokenizer: Any = TokenizersBackend.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    write(arguments.output, top_logprobs(model, tokenizer.encode(PROSE)[: LENGTHS[-1]]))


if __name__ == "__main__":
    main()
