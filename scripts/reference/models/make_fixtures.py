"""Makes the small random models and adapters in ../fixtures, and their expected outputs."""

import json
import random
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers
from expected import PROSE, ROOT, top_logprobs, write
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from workshop import (
    DECODER,
    MINISTRAL3_ROPE,
    VISION,
    VOCABULARY,
    YARN,
    Workshop,
    quantize_to_fp8,
    seed,
)

SHOP = Workshop(ROOT)
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def save_byte_level_tokenizer(folder: Path, size: int) -> None:
    """Saves a tokenizer laid out as GPT-2's, whose last token is <|endoftext|>."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size - 1,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([PROSE], trainer)
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    settings = {"tokenizer_class": "GPT2Tokenizer", "eos_token": "<|endoftext|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings) + "\n")


def make_language_models() -> None:
    SHOP.model(
        "sliding-window",
        transformers.MistralForCausalLM,
        DECODER | {"sliding_window": 21},
    )
    SHOP.model(
        "llama3-tied-f16-shards",
        transformers.LlamaForCausalLM,
        DECODER | {"rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True},
        torch.float16,
        max_shard_size="40KB",
    )
    linear_rope = {"rope_type": "linear", "rope_theta": 10000.0, "factor": 4.0}
    SHOP.model(
        "llama-biases-f32",
        transformers.LlamaForCausalLM,
        DECODER
        | {"num_hidden_layers": 1, "rope_parameters": linear_rope}
        | {"attention_bias": True, "mlp_bias": True},
        torch.float32,
    )
    text = DECODER | {"sliding_window": None, "tie_word_embeddings": True}
    SHOP.model(
        "mistral3",
        transformers.Mistral3ForConditionalGeneration,
        {"text_config": text | {"model_type": "mistral"}, "vision_config": VISION},
    )


def make_later_families() -> None:
    mixed = {
        "sliding_window": 21,
        "layer_types": ["full_attention", "sliding_attention"],
    }
    SHOP.model("ministral", transformers.MinistralForCausalLM, DECODER | mixed)
    later = {"use_sliding_window": True, "sliding_window": 21, "max_window_layers": 1}
    SHOP.model("qwen2", transformers.Qwen2ForCausalLM, DECODER | later)
    SHOP.model(
        "qwen3",
        transformers.Qwen3ForCausalLM,
        DECODER | {"rope_parameters": YARN, "tie_word_embeddings": True},
    )

    text = DECODER | {"rope_parameters": MINISTRAL3_ROPE, "tie_word_embeddings": True}
    folder = SHOP.save_model("ministral3", transformers.Ministral3ForCausalLM, text)
    quantize_to_fp8(folder, (16, 32))
    SHOP.record("ministral3", SHOP.load("ministral3"))
    folder = SHOP.save_model(
        "mistral3-ministral3",
        transformers.Mistral3ForConditionalGeneration,
        {"text_config": text | {"model_type": "ministral3"}, "vision_config": VISION},
    )
    quantize_to_fp8(folder, None)
    SHOP.record("mistral3-ministral3", SHOP.load("mistral3-ministral3"))

    for base in ("ministral", "ministral3", "qwen2", "qwen3"):
        SHOP.adapter(
            f"lora-{base}-classifier",
            base,
            task_type="SEQ_CLS",
            target_modules=["down_proj"],
        )


def make_classifiers() -> None:
    SHOP.model(
        "mistral-classifier",
        transformers.MistralForSequenceClassification,
        DECODER | {"vocab_size": 1024, "num_labels": 1, "sliding_window": None},
    )
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(ROOT / "tiny-mistral" / name, SHOP.fixtures / "mistral-classifier")

    gpt2 = {"n_embd": 64, "n_head": 1, "n_layer": 2, "n_inner": 96, "n_positions": 288}
    special = {"bos_token_id": 319, "eos_token_id": 319, "pad_token_id": 319}
    SHOP.model(
        "gpt2-classifier",
        transformers.GPT2ForSequenceClassification,
        gpt2 | special | {"vocab_size": 320, "num_labels": 2},
        torch.float16,
    )
    save_byte_level_tokenizer(SHOP.fixtures / "gpt2-classifier", 320)


def make_adapters() -> None:
    tied = "llama3-tied-f16-shards"
    SHOP.adapter(
        "lora-patterns",
        "sliding-window",
        task_type="CAUSAL_LM",
        target_modules="all-linear",
        lora_alpha=4,
        use_rslora=True,
        rank_pattern={"v_proj": 3, r"^model\.layers\.1\.mlp\.up_proj": 1},
        alpha_pattern={"down_proj": 9, "proj": 100},
        modules_to_save=["input_layernorm"],
    )
    SHOP.adapter(
        "lora-unmerged",
        "sliding-window",
        task_type="CAUSAL_LM",
        target_modules="all-linear",
        lora_alpha=4,
        use_rslora=True,
        rank_pattern={"v_proj": 3, r"^model\.layers\.1\.mlp\.up_proj": 17},
        alpha_pattern={"down_proj": 9, "k_proj": 20},
    )
    SHOP.adapter(
        "lora-tables",
        "sliding-window",
        target_modules=["embed_tokens", "lm_head", "k_proj"],
        save_tables=True,
    )
    SHOP.adapter(
        "lora-added-tokens",
        "sliding-window",
        added_tokens=8,
        target_modules=["q_proj"],
        modules_to_save=["embed_tokens", "lm_head"],
    )
    for name, keep_tied in (("lora-untying", False), ("lora-tied", True)):
        SHOP.adapter(
            name,
            tied,
            target_modules=["v_proj"],
            modules_to_save=["embed_tokens"],
            ensure_weight_tying=keep_tied,
        )
    SHOP.adapter(
        "lora-llama-classifier",
        tied,
        task_type="SEQ_CLS",
        target_modules=["q_proj", "v_proj"],
    )
    SHOP.adapter(
        "lora-gpt2",
        "gpt2-classifier",
        task_type="SEQ_CLS",
        target_modules=["c_attn", "c_proj"],
        fan_in_fan_out=True,
        bias="lora_only",
    )


def make_lora_variants() -> None:
    variants: dict[str, dict[str, Any]] = {
        "dora": {"use_dora": True, "target_modules": ["embed_tokens", "v_proj"]},
        "pissa": {"init_lora_weights": "pissa"},
        "olora": {"init_lora_weights": "olora", "lora_alpha": 3},
        "bias": {"lora_bias": True},
        "replication": {"layer_replication": [[0, 2], [1, 2]]},
        "tied-tables": {"target_modules": ["embed_tokens", "lm_head"]},
        "tokens": {"trainable_token_indices": [7, *range(96, 100)], "added_tokens": 4},
    }
    for name, settings in variants.items():
        settings = {"target_modules": ["v_proj", "down_proj"]} | settings
        SHOP.adapter(f"lora-{name}", "llama3-tied-f16-shards", **settings)


def record_stretched_context() -> None:
    """Runs a prompt past max_position_embeddings, which YaRN allows."""
    seed("yarn-stretched")
    model = transformers.AutoModelForCausalLM.from_pretrained(
        SHOP.fixtures / "qwen3",
        max_position_embeddings=256,
        rope_parameters=YARN | {"factor": 4.0, "original_max_position_embeddings": 256},
    )
    tokens = [random.randrange(3, VOCABULARY) for _ in range(600)]
    write(SHOP.expected / "yarn-stretched.json", top_logprobs(model, tokens))


def record_suppressed_tokens() -> None:
    """Notes the tokens that some generation settings rule out. Token 2 ends a reply."""
    settings = {
        "suppress_tokens": [9, 5, 500],
        "bad_words_ids": [[2], [7], [5], [3, 4]],
    }
    result = SHOP.load("sliding-window").generate(
        torch.tensor([[1]]),
        max_new_tokens=1,
        output_scores=True,
        return_dict_in_generate=True,
        **settings,
    )
    impossible = result.scores[0][0].isinf().nonzero().flatten().tolist()
    expected = {"settings": settings, "impossible": impossible}
    write(SHOP.expected / "suppressed.json", expected)


if __name__ == "__main__":
    make_language_models()
    make_later_families()
    make_classifiers()
    make_adapters()
    make_lora_variants()
    record_stretched_context()
    record_suppressed_tokens()
