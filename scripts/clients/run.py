"""Drives `bora serve` with the clients that people use.

For each published Chaiverse configuration it serves a model, takes the seeded gRPC
reply to a 40-turn conversation, and has every client module ask for the same. Two more
servers show a scorer's floor, and schemas and tools.

Usage: run.py BORA MODEL
"""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from case import CASE_VARIABLE, CONVERSATION, KEY, MODEL, SEED, Case, grpcurl
from serve import serving

HERE = Path(__file__).parent
TESTMODEL = HERE.resolve().parents[1] / "internal/testkit/testmodel"

# The five published runs have these two configurations, apart from the order of
# their stopping words.
CONFIGS: dict[str, dict[str, Any]] = json.loads(
    (HERE.parent / "baseline.json").read_text()
)
PROFILES = {"mistral-small-24b": "s0", "mistral-nemo-12b": "q4"}

# kserve and tritonclient define the same protobuf names, so each needs a process.
MODULES = ["grpcurl_client", "openai_client", "kserve_client", "triton_client"]


def reference(case: Case) -> Case:
    """Returns the case with the reply that every protocol must give."""

    def predict(seed: int, **given: Any) -> Any:
        request = given | {"generation_params": {"seed": seed}}
        return grpcurl(case.grpc, "bora.v1.Inference/Predict", request)[0]

    def candidates(reply: Any) -> list[Any]:
        return sorted(reply["candidates"], key=lambda c: c.get("index", 0))

    reply = predict(SEED, conversation=CONVERSATION)
    other = predict(SEED + 1, conversation=CONVERSATION)
    assert other["text"] != reply["text"], "the seed must matter"
    assert len(reply["candidates"]) == 8, reply
    assert reply["text"].strip(), reply
    # The conversation is longer than the window, which it must nearly fill.
    assert 0 <= case.max_input_tokens - reply["promptTokens"] < 64, reply
    print(f"{reply['promptTokens']} prompt tokens -> {reply['text']!r}", flush=True)
    raw = predict(SEED, text=reply["modelInput"])
    assert candidates(raw) == candidates(reply), (raw, reply)
    case = replace(case, model_input=reply["modelInput"], text_reply=raw["text"])
    return replace(case, reply=reply["text"])


def run_module(module: str, case: Case) -> None:
    environment = os.environ | {CASE_VARIABLE: json.dumps(asdict(case))}
    unittest = [sys.executable, "-Wignore", "-m", "unittest", module]
    subprocess.run(unittest, cwd=HERE, env=environment, check=True)


def check(bora: str, model: str, name: str, folder: Path) -> None:
    config = folder / f"{name}.json"
    config.write_text(json.dumps(CONFIGS[name]))
    flags = ["--model", model, "--name", MODEL, "--profile", PROFILES[name]]
    flags += ["--config", str(config), "--reward-model", "logprob"]
    environment = os.environ | {"BORA_API_KEY": KEY}
    with serving(bora, *flags, key=KEY) as (http, grpc):
        predict = [bora, "predict", "--addr", grpc, "--max-tokens=4", "--prune=2:4"]
        subprocess.run([*predict, "Hi"], env=environment, check=True)

        window = CONFIGS[name]["generation_params"]["max_input_tokens"]
        case = reference(Case(http=http, grpc=grpc, max_input_tokens=window))
        for module in MODULES:
            run_module(module, case)


def check_a_floor(bora: str, folder: Path) -> None:
    guard = str(TESTMODEL / "fixtures/gpt2-classifier")
    scorers = [{"name": "safe", "model": guard, "min": 1000}]
    config = folder / "floor.json"
    config.write_text(json.dumps({"scorers": scorers}))
    flags = ["--model", str(TESTMODEL / "tiny-mistral"), "--name", MODEL]
    with serving(bora, *flags, "--config", str(config), key=KEY) as (http, grpc):
        run_module("floor_client", Case(http=http, grpc=grpc, max_input_tokens=0))


def check_tools(bora: str, model: str) -> None:
    flags = ["--model", model, "--name", MODEL]
    flags += ["--chat-template", str(HERE / "tools.jinja")]
    with serving(bora, *flags, key=KEY) as (http, grpc):
        run_module("structured_client", Case(http=http, grpc=grpc, max_input_tokens=0))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        print("== a floor", flush=True)
        check_a_floor(sys.argv[1], Path(folder))
        print("== schemas and tools", flush=True)
        check_tools(sys.argv[1], sys.argv[2])
        for name in CONFIGS:
            print(f"== the settings of {name}", flush=True)
            check(sys.argv[1], sys.argv[2], name, Path(folder))


if __name__ == "__main__":
    main()
