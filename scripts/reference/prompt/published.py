"""Collect published chat templates for expected.py: published.py FOLDER [SOURCE ...].

It takes Mistral's, TRL's, SmolLM2's if $BORA_TEST_SMOLLM2 names it, and the
*.jinja files beneath each further folder, such as a copy of llama.cpp or vLLM.
"""

import json
import os
import shutil
import sys
from importlib.metadata import distribution
from pathlib import Path

from huggingface_hub import hf_hub_download
from mistral_common.integrations.chat_templates.chat_templates import (
    generate_chat_template,
)
from mistral_common.tokens.tokenizers.base import TokenizerVersion

# Tokenizer version, and whether it is SentencePiece.
MISTRAL = {
    "mistral-v1": (TokenizerVersion.v1, True),
    "mistral-v2": (TokenizerVersion.v2, True),
    "mistral-v3": (TokenizerVersion.v3, True),
    "nemo": (TokenizerVersion.v3, False),
    "small3": (TokenizerVersion.v7, False),
    "small3.2": (TokenizerVersion.v11, False),
    "magistral": (TokenizerVersion.v13, False),
}


def main(folder: Path, sources: list[Path]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, (version, sentencepiece) in MISTRAL.items():
        template = generate_chat_template(
            spm=sentencepiece,
            tokenizer_version=version,
            image_support=name == "small3.2",
            audio_support=False,
            thinking_support=name == "magistral",
            default_system_prompt='It\'s "Le Chat".' if name == "small3" else None,
            plain_thinking_support=False,
            use_special_token_variables=True,
            model_settings_fields=None,
            reasoning_effort_values=None,
            reasoning_effort_default=None,
        )
        (folder / f"{name}.jinja").write_text(template)
    if repository := os.environ.get("BORA_TEST_SMOLLM2"):
        path = Path(hf_hub_download(repository, "tokenizer_config.json"))
        config = json.loads(path.read_text())
        (folder / "smollm2.jinja").write_text(config["chat_template"])
    for source in [Path(str(distribution("trl").locate_file("trl"))), *sources]:
        for path in source.rglob("*.jinja"):
            shutil.copyfile(path, folder / f"{source.name}-{path.name}")


if __name__ == "__main__":
    main(Path(sys.argv[1]) / "templates", [Path(name) for name in sys.argv[2:]])
