"""Makes the many ways to save a model that are not worth committing, for .ci/checks/checkpoints.sh.

python make_variants.py FOLDER
"""

import shutil
import sys
import warnings
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import transformers
import trl
from expected import ROOT
from workshop import (
    DECODER,
    MINISTRAL3_ROPE,
    YARN,
    Workshop,
    edit_json,
    quantize_to_fp8,
    seed,
)

SHOP = Workshop(Path(sys.argv[1]))
TIED, UNTIED = "llama3-tied-f16-shards", "sliding-window"
FULL, SLIDING = "full_attention", "sliding_attention"


def copy(name: str, base: str) -> Path:
    seed(name)
    return Path(shutil.copytree(ROOT / "fixtures" / base, SHOP.fixtures / name))


def make_classifiers() -> None:
    windows = {
        "sliding_window": 9,
        "use_sliding_window": True,
        "layer_types": [SLIDING, FULL],
    }
    families: dict[str, dict[str, Any]] = {
        "Ministral": windows,
        "Ministral3": {"rope_parameters": MINISTRAL3_ROPE},
        "Qwen2": windows | {"tie_word_embeddings": True, "num_attention_heads": 7},
        "Qwen3": windows | {"attention_bias": True, "head_dim": 128},
    }
    for family, settings in families.items():
        kind = getattr(transformers, family + "ForSequenceClassification")
        SHOP.model(f"{family}-scores", kind, DECODER | settings | {"num_labels": 1})


def make_configurations() -> None:
    def rope(**changes: Any) -> dict[str, Any]:
        return {"rope_parameters": YARN | changes}

    linear = {"type": "linear", "factor": 2.0}
    cases: dict[str, tuple[str, dict[str, Any]]] = {
        "yarn-turns": ("qwen3", rope(beta_fast=4.0, beta_slow=0.5)),
        "yarn-untruncated": ("qwen3", rope(truncate=False, beta_fast=2.0)),
        "yarn-attention-factor": ("qwen3", rope(attention_factor=0.8)),
        "yarn-mscale": ("qwen3", rope(mscale=2.0, mscale_all_dim=0.5)),
        "yarn-lone-mscale": ("qwen3", rope(mscale=2.0)),
        "yarn-null-factor": ("qwen3", rope(factor=None)),
        "yarn-outer-context": ("qwen3", {"original_max_position_embeddings": 256}),
        "yarn-query-scale-elsewhere": (UNTIED, rope(llama_4_scaling_beta=0.5)),
        "yarn-older": (
            "qwen2",
            {
                "rope_parameters": ...,
                "rope_theta": 1e6,
                "rope_scaling": {"type": "yarn", "factor": 4.0},
            },
        ),
        "rope-dynamic": (UNTIED, {"rope_scaling": {"type": "dynamic", "factor": 4.0}}),
        "rope-both-theta": (TIED, {"rope_scaling": linear, "rope_theta": 500.0}),
        "rope-ministral3-absent": ("ministral3", {"rope_parameters": ...}),
        "rope-ministral3-null": ("ministral3", {"rope_parameters": None}),
        "mistral-all-full": (UNTIED, {"layer_types": [FULL, FULL]}),
        "mistral-mixed": (UNTIED, {"layer_types": [SLIDING, FULL]}),
        "ministral-as-mistral": (
            "ministral",
            {"architectures": ["MistralForCausalLM"]},
        ),
        "ministral-unlisted": ("ministral", {"layer_types": ...}),
        "ministral3-window": ("ministral3", {"sliding_window": 9}),
        "ministral3-listed": (
            "ministral3",
            {"sliding_window": 9, "layer_types": [FULL, SLIDING]},
        ),
        "qwen2-unlisted": ("qwen2", {"layer_types": ...}),
        "qwen2-window-off": (
            "qwen2",
            {"layer_types": ..., "use_sliding_window": False},
        ),
        "qwen2-default-layers": (
            "qwen2",
            {"layer_types": ..., "max_window_layers": ...},
        ),
        "qwen2-fsdp": ("qwen2", {"architectures": ["FSDPQwen2ForCausalLM"]}),
        "fewer-layers": (UNTIED, {"num_hidden_layers": 1}),
    }
    for name, (base, changes) in cases.items():
        edit_json(copy(name, base) / "config.json", changes)
        SHOP.record(name, SHOP.load(name))

    wide = DECODER | {"num_attention_heads": 32, "num_key_value_heads": 8}
    folder = SHOP.save_model("default-heads", transformers.MistralForCausalLM, wide)
    edit_json(
        folder / "config.json", {"num_attention_heads": ..., "num_key_value_heads": ...}
    )
    SHOP.record("default-heads", SHOP.load("default-heads"))


def make_fp8() -> None:
    def make(name: str, block: tuple[int, int], **types: torch.dtype) -> Path:
        folder = copy(name, "qwen3")
        quantize_to_fp8(folder, block, **types)
        SHOP.record(name, SHOP.load(name))
        return folder

    make("fp8-f32-scales", (32, 16), scale_dtype=torch.float32)
    make("fp8-e5m2", (32, 32), dtype=torch.float8_e5m2)
    make("fp8-exponent-scales", (1, 32), scale_dtype=torch.float8_e8m0fnu)


def make_adapters() -> None:
    tables = ["embed_tokens", "lm_head"]
    every = {"target_modules": "all-linear"}
    grown = {"added_tokens": 4, "save_tables": True}
    tokens = [5, *range(96, 100)]
    on_both: dict[str, dict[str, Any]] = {
        "head": {"target_modules": ["lm_head"]},
        "embedding": {"target_modules": ["embed_tokens"], "save_tables": True},
        "embedding-grown": {"target_modules": ["embed_tokens", "lm_head"]} | grown,
        "tables-kept-tied": {"target_modules": tables, "ensure_weight_tying": True},
        "tables-dora": {"target_modules": tables, "use_dora": True},
        "grown": grown,
        "head-saved": {"modules_to_save": ["lm_head"]} | grown,
        "embedding-saved": {"modules_to_save": ["embed_tokens"]} | grown,
        "head-saved-kept-tied": {
            "modules_to_save": ["lm_head"],
            "ensure_weight_tying": True,
        },
        "tokens": {"trainable_token_indices": tokens} | grown,
        "tokens-of-head": {"trainable_token_indices": {"lm_head": [5, 9]}},
        "tokens-of-both": {
            "trainable_token_indices": dict.fromkeys(tables, tokens),
            "added_tokens": 4,
        },
        "tokens-differing": {
            "trainable_token_indices": {"embed_tokens": [5, 6], "lm_head": [7]}
        },
    }
    for name, settings in on_both.items():
        for base in (TIED, UNTIED):
            SHOP.adapter(
                f"{name}-{base}", base, **{"target_modules": ["o_proj"]} | settings
            )
    SHOP.adapter(
        "tied-embedding-grown-alone",
        TIED,
        target_modules=["embed_tokens"],
        added_tokens=4,
        save_tables=True,
    )

    gpt2 = {
        "task_type": "SEQ_CLS",
        "fan_in_fan_out": True,
        "target_modules": ["c_attn", "c_proj"],
    }
    blocks = {
        "nblocks": 2,
        "target_modules_bd_a": ["o_proj"],
        "target_modules_bd_b": ["q_proj"],
    }
    variants: dict[str, tuple[str, dict[str, Any]]] = {
        "dora": (
            "qwen3",
            every
            | {"use_dora": True, "use_rslora": True, "modules_to_save": ["q_norm"]},
        ),
        "dora-biases": ("qwen2", every | {"use_dora": True, "bias": "all"}),
        "dora-gpt2": ("gpt2-classifier", gpt2 | {"use_dora": True}),
        "dora-wrapped": ("mistral3", every | {"use_dora": True}),
        "dora-pissa": (
            "qwen2",
            every | {"use_dora": True, "init_lora_weights": "pissa"},
        ),
        "pissa": (
            "qwen2",
            every
            | {"init_lora_weights": "pissa", "r": 8, "rank_pattern": {"v_proj": 3}},
        ),
        "pissa-gpt2": ("gpt2-classifier", gpt2 | {"init_lora_weights": "pissa"}),
        "olora": (
            "qwen3",
            every
            | {
                "init_lora_weights": "olora",
                "r": 8,
                "use_rslora": True,
                "lora_alpha": 2,
            },
        ),
        "olora-gpt2": (
            "gpt2-classifier",
            gpt2 | {"init_lora_weights": "olora", "lora_alpha": 1},
        ),
        "mica": (UNTIED, every | {"init_lora_weights": "mica"}),
        "nora": (UNTIED, every | {"init_lora_weights": "nora"}),
        "velora": (UNTIED, every | {"velora_config": peft.VeloraConfig(num_groups=4)}),
        "monteclora": (UNTIED, every | {"monteclora_config": peft.MontecloraConfig()}),
        "bdlora": (
            UNTIED,
            {
                "target_modules": ["q_proj", "o_proj"],
                "r": 4,
                "use_bdlora": peft.BdLoraConfig(**blocks),
            },
        ),
        "bias": ("qwen2", every | {"lora_bias": True}),
        "bias-gpt2": ("gpt2-classifier", gpt2 | {"lora_bias": True, "bias": "all"}),
        "replication": (
            UNTIED,
            every | {"layer_replication": [[1, 2], [0, 2]], "use_dora": True},
        ),
        "replication-qwen3": ("qwen3", every | {"layer_replication": [[1, 2], [0, 1]]}),
        "tokens-classifier": (
            "qwen3",
            every | {"task_type": "SEQ_CLS", "trainable_token_indices": tokens} | grown,
        ),
        # As TRL's trainers set it up for a new chat template. peft cannot run it with a tied head.
        "tokens-head-saved": (
            UNTIED,
            every
            | grown
            | {
                "trainable_token_indices": {"embed_tokens": tokens},
                "modules_to_save": ["lm_head"],
            },
        ),
        "unmerged-rank-128": ("qwen2", every | {"r": 128, "lora_alpha": 32}),
        "unmerged-some": (
            "qwen3",
            {
                "target_modules": ["k_proj", "up_proj"],
                "r": 24,
                "layers_to_transform": 1,
            },
        ),
        "fp8-base": ("ministral3", every),
    }
    for name, (base, settings) in variants.items():
        SHOP.adapter(name, base, **settings)

    folder = copy("beside-its-model", UNTIED)
    shutil.copytree(ROOT / "fixtures/lora-unmerged", folder, dirs_exist_ok=True)
    SHOP.record(folder.name, SHOP.load(folder.name))


def make_trained() -> None:
    """Takes what TRL's trainers leave, after they add a chat template's tokens."""
    base = str(ROOT / "tiny-mistral")
    template = SHOP.fixtures / "template"
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(base)
    tokenizer.add_special_tokens({"eos_token": "<|end|>"})
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.content }}<|end|>{% endfor %}"
    )
    tokenizer.save_pretrained(template)

    def chat(reply: str) -> list[dict[str, str]]:
        return [
            {"role": "user", "content": "Light?"},
            {"role": "assistant", "content": reply},
        ]

    runs: list[tuple[str, Any, Any, dict[str, Any]]] = [
        ("CAUSAL_LM", trl.SFTTrainer, trl.SFTConfig, {"messages": chat("Rays.")}),
        (
            "SEQ_CLS",
            trl.RewardTrainer,
            trl.RewardConfig,
            {"chosen": chat("Rays."), "rejected": chat("No.")},
        ),
    ]
    for task, kind, config, example in runs:
        name = f"trl-{task}"
        seed(name)
        arguments = config(
            output_dir=str(SHOP.fixtures / name),
            chat_template_path=str(template),
            max_steps=2,
            learning_rate=0.01,
            use_cpu=True,
            bf16=False,
            disable_tqdm=True,
        )
        adapter = peft.LoraConfig(task_type=task, r=2, target_modules="all-linear")
        trainer = kind(
            base,
            arguments,
            train_dataset=datasets.Dataset.from_list([example]),
            peft_config=adapter,
        )
        with torch.enable_grad():
            trainer.train()
        trainer.save_model()
        SHOP.record(name, trainer.model, len(tokenizer))


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    datasets.disable_progress_bars()
    warnings.simplefilter("ignore")
    shutil.copytree(ROOT / "fixtures", SHOP.fixtures)
    make_classifiers()
    make_configurations()
    make_fp8()
    make_adapters()
    make_trained()
