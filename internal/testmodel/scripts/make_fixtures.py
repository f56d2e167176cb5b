"""Makes the small random models and adapters in ../fixtures, and their expected outputs.

transformers and peft write every file, and compute every value in float32 from the
files as saved.
"""

import json
import random
import shutil
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from expected import PROSE, ROOT, class_scores, top_logprobs, write
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

FIXTURES = ROOT / "fixtures"
VOCABULARY = 96
CLASSIFIER_LENGTHS = [1, 2, 15, 16, 17, 64, 65, 130]

# Neither width is a multiple of 64, and head_dim is not hidden_size / heads.
DECODER: dict[str, Any] = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "max_position_embeddings": 2048,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
VISION = {
    "model_type": "pixtral",
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "head_dim": 8,
    "image_size": 4,
    "patch_size": 2,
}


def seed(name: str) -> None:
    random.seed(name)
    torch.manual_seed(random.getrandbits(32))


def randomize(model: Any) -> None:
    """Makes every trainable tensor matter: by default gains are 1, and biases and lora_B 0."""
    for name, tensor in model.named_parameters():
        if not tensor.requires_grad:
            continue
        if tensor.dim() > 1:
            tensor.normal_(0, 0.08 if "lora_" in name else 0.16)
        elif name.endswith("bias"):
            tensor.normal_(0, 0.2)
        else:
            tensor.normal_(1, 0.2)


def record(name: str, model: Any, vocabulary: int = VOCABULARY) -> None:
    tokens = [random.randrange(3, vocabulary) for _ in range(130)]
    if hasattr(model, "score"):
        expected = class_scores(model, tokens, CLASSIFIER_LENGTHS)
    else:
        expected = top_logprobs(model, tokens)
    write(ROOT / "expected" / f"{name}.json", expected)


def make_model(
    name: str, kind: Any, settings: dict[str, Any], dtype: torch.dtype, **saving: Any
) -> None:
    seed(name)
    model = kind(kind.config_class(**settings))
    randomize(model)
    model.to(dtype).save_pretrained(FIXTURES / name, **saving)
    record(name, kind.from_pretrained(FIXTURES / name, dtype=torch.float32))


def make_adapter(
    name: str, kind: Any, base: str, added_tokens: int = 0, **settings: Any
) -> None:
    def load_base() -> Any:
        model = kind.from_pretrained(FIXTURES / base, dtype=torch.float32)
        if added_tokens:
            model.resize_token_embeddings(VOCABULARY + added_tokens)
        return model

    seed(name)
    model: Any = peft.get_peft_model(load_base(), peft.LoraConfig(**settings))
    randomize(model)
    model.peft_config["default"].base_model_name_or_path = base
    model.save_pretrained(FIXTURES / name, save_embedding_layers=name == "lora-tables")
    (FIXTURES / name / "README.md").unlink()
    loaded: Any = peft.PeftModel.from_pretrained(load_base(), FIXTURES / name)
    record(name, loaded.merge_and_unload(), VOCABULARY + added_tokens)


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
    make_model(
        "sliding-window",
        transformers.MistralForCausalLM,
        DECODER | {"sliding_window": 21},
        torch.bfloat16,
    )
    make_model(
        "llama3-tied-f16-shards",
        transformers.LlamaForCausalLM,
        DECODER | {"rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True},
        torch.float16,
        max_shard_size="40KB",
    )
    linear_rope = {"rope_type": "linear", "rope_theta": 10000.0, "factor": 4.0}
    make_model(
        "llama-biases-f32",
        transformers.LlamaForCausalLM,
        DECODER
        | {"num_hidden_layers": 1, "rope_parameters": linear_rope}
        | {"attention_bias": True, "mlp_bias": True},
        torch.float32,
    )
    text = DECODER | {"sliding_window": None, "tie_word_embeddings": True}
    make_model(
        "mistral3",
        transformers.Mistral3ForConditionalGeneration,
        {"text_config": text | {"model_type": "mistral"}, "vision_config": VISION},
        torch.bfloat16,
    )


def make_classifiers() -> None:
    make_model(
        "mistral-classifier",
        transformers.MistralForSequenceClassification,
        DECODER | {"vocab_size": 1024, "num_labels": 1, "sliding_window": None},
        torch.bfloat16,
    )
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(ROOT / "tiny-mistral" / name, FIXTURES / "mistral-classifier")

    gpt2 = {"n_embd": 64, "n_head": 1, "n_layer": 2, "n_inner": 96, "n_positions": 288}
    special = {"bos_token_id": 319, "eos_token_id": 319, "pad_token_id": 319}
    make_model(
        "gpt2-classifier",
        transformers.GPT2ForSequenceClassification,
        gpt2 | special | {"vocab_size": 320, "num_labels": 2},
        torch.float16,
    )
    save_byte_level_tokenizer(FIXTURES / "gpt2-classifier", 320)


def make_adapters() -> None:
    mistral, llama = transformers.MistralForCausalLM, transformers.LlamaForCausalLM
    tied = "llama3-tied-f16-shards"
    make_adapter(
        "lora-patterns",
        mistral,
        "sliding-window",
        task_type="CAUSAL_LM",
        target_modules="all-linear",
        r=2,
        lora_alpha=4,
        use_rslora=True,
        rank_pattern={"v_proj": 3, r"^model\.layers\.1\.mlp\.up_proj": 1},
        alpha_pattern={"down_proj": 9, "proj": 100},
        modules_to_save=["input_layernorm"],
    )
    make_adapter(
        "lora-tables",
        mistral,
        "sliding-window",
        target_modules=["embed_tokens", "lm_head", "k_proj"],
        r=2,
    )
    make_adapter(
        "lora-added-tokens",
        mistral,
        "sliding-window",
        added_tokens=8,
        target_modules=["q_proj"],
        r=2,
        modules_to_save=["embed_tokens", "lm_head"],
    )
    for name, keep_tied in (("lora-untying", False), ("lora-tied", True)):
        make_adapter(
            name,
            llama,
            tied,
            target_modules=["v_proj"],
            r=2,
            modules_to_save=["embed_tokens"],
            ensure_weight_tying=keep_tied,
        )
    make_adapter(
        "lora-llama-classifier",
        transformers.LlamaForSequenceClassification,
        tied,
        task_type="SEQ_CLS",
        target_modules=["q_proj", "v_proj"],
        r=2,
    )
    make_adapter(
        "lora-gpt2",
        transformers.GPT2ForSequenceClassification,
        "gpt2-classifier",
        task_type="SEQ_CLS",
        target_modules=["c_attn", "c_proj"],
        fan_in_fan_out=True,
        bias="lora_only",
        r=2,
    )


if __name__ == "__main__":
    make_language_models()
    make_classifiers()
    make_adapters()
