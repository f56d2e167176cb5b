"""Holds a base and three adapters, served at once, to peft's logprobs.

Usage: adapters.py BORA MODEL
"""

import json
import subprocess
import sys
import tempfile
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from serve import serving
from transformers import AutoModelForCausalLM, TokenizersBackend

PROSE = Path(__file__).parents[2] / "internal/testkit/testmodel/prose.txt"
TOLERANCE = 0.02
KEY = "adapters"
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}Answer:"
ADAPTERS: dict[str, dict[str, Any]] = {
    "all": {"r": 16, "lora_alpha": 32, "target_modules": "all-linear"},
    "wide": {"r": 128, "target_modules": ["q_proj", "v_proj"], "use_rslora": True},
    "mixed": {
        "r": 3,
        "lora_alpha": 32,
        "target_modules": ["k_proj", "up_proj", "down_proj"],
        "rank_pattern": {"down_proj": 24},
        "alpha_pattern": {"up_proj": 2},
    },
}


def post(http: str, route: str, **body: Any) -> Any:
    request = urllib.request.Request(
        f"http://{http}{route}",
        json.dumps(body).encode(),
        {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"},
    )
    with urllib.request.urlopen(request) as response:
        is_json = response.headers.get_content_type() == "application/json"
        return json.load(response) if is_json else response.read().decode()


def save_adapters(base: str, root: Path) -> Any:
    """Returns the model that holds them all. Only "mixed" brings a template."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    (first, settings), *others = ADAPTERS.items()
    model = get_peft_model(model, LoraConfig(**settings), first)
    for name, settings in others:
        model.add_adapter(name, LoraConfig(**settings))
    for name, weights in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weights, std=0.02)
    model.save_pretrained(root)
    tokenizer = TokenizersBackend.from_pretrained(base)
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(root / "mixed")
    return model.eval()


@torch.no_grad()
def peft_logprobs(model: Any, name: str, ids: list[int]) -> torch.Tensor:
    """Has one for each token but the first."""
    tokens = torch.tensor([ids])
    adapter = "__base__" if name == "base" else name
    logits = model(tokens, adapter_names=[adapter]).logits[0, :-1]
    return logits.log_softmax(-1).gather(1, tokens[0, 1:, None])[:, 0]


def ask(http: str, name: str, messages: Any) -> tuple[list[int], torch.Tensor]:
    """Returns the ids of a chat and its reply, with their logprobs."""
    prompt = post(http, "/tokenize", model=name, messages=messages)["tokens"]
    options = {"seed": 1, "max_tokens": 24, "ignore_eos": True, "temperature": 1}
    options |= {"echo": True, "logprobs": 0, "return_tokens_as_token_ids": True}
    reply = post(http, "/v1/completions", model=name, prompt=prompt, **options)
    logprobs = reply["choices"][0]["logprobs"]
    ids = [int(token.removeprefix("token_id:")) for token in logprobs["tokens"]]
    return ids, torch.tensor(logprobs["token_logprobs"][1:])


def check(bora: str, base: str, served: str, root: Path, model: Any) -> None:
    messages = [{"role": "user", "content": " ".join(PROSE.read_text().split()[:60])}]
    flags = ["--model", served, "--name", "base", "--profile", "none", "--threads", "1"]
    flags += ["--adapter-root", str(root), "--max-loras", "2"]
    for name in ("all", "wide"):
        flags += ["--lora-modules", f"{name}={root / name}"]
    names = ["base", *ADAPTERS]
    with serving(bora, *flags, key=KEY) as (http, _), ThreadPoolExecutor(4) as pool:
        post(http, "/v1/load_lora_adapter", lora_name="mixed", lora_path="mixed")
        answers = list(pool.map(lambda name: ask(http, name, messages), names))
    for name, (ids, got) in zip(names, answers, strict=True):
        tokenizer = TokenizersBackend.from_pretrained(
            root / name if name == "mixed" else base
        )
        chat = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
        assert ids[:-24] == chat["input_ids"], name
        error = (got - peft_logprobs(model, name, ids)).abs().max()
        effect = (got - peft_logprobs(model, "base", ids)).abs().max()
        print(f"{name}: {len(got)} logprobs within {error:.4f} of peft's", end="")
        print(f", and up to {effect:.2f} from the base's")
        assert error < TOLERANCE
        assert name == "base" or effect > 10 * TOLERANCE


def main(bora: str, base: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root, stored = Path(scratch, "adapters"), f"{scratch}/stored"
        model = save_adapters(base, root)
        subprocess.run([bora, "quantize", base, stored, "--profile=none"], check=True)
        for served in (base, stored):
            check(bora, base, served, root, model)


if __name__ == "__main__":
    main(*sys.argv[1:])
