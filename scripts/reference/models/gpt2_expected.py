"""Gives openai-community/gpt2 a seeded score head, and records its scores for prose.

The head is saved as an adapter whose LoRA part is zero, so that the tests can put it
on the hub's weights without Python.
"""

from typing import Any

import peft
import torch
from expected import PROSE, ROOT, class_scores, write
from transformers import AutoTokenizer, GPT2ForSequenceClassification

BASE = "openai-community/gpt2"
NAME = "gpt2-seeded-head"


def main() -> None:
    torch.manual_seed(0)
    model: Any = GPT2ForSequenceClassification.from_pretrained(BASE, num_labels=2)
    tokenizer: Any = AutoTokenizer.from_pretrained(BASE)
    tokens = tokenizer.encode(PROSE[:2000])[:256]
    # With few lengths, the luck of rounding would move a profile's mean error by a tenth or more.
    lengths = list(range(1, len(tokens) + 1))
    write(ROOT / "expected" / f"{NAME}.json", class_scores(model, tokens, lengths))

    settings = peft.LoraConfig(
        task_type="SEQ_CLS",
        r=1,
        target_modules=["h.0.attn.c_proj"],
        fan_in_fan_out=True,
    )
    folder = ROOT / "fixtures" / NAME
    peft.get_peft_model(model, settings).save_pretrained(str(folder))
    (folder / "README.md").unlink()


if __name__ == "__main__":
    main()
