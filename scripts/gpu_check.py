#!/usr/bin/env python3
"""Checks and measures Bora on a card, in under 8 minutes and with no network.

Needs the `bora` binary beside it, CUDA, PyTorch and transformers. Writes results.json and log.txt.
Each stage is a process of its own with a time limit, so that a crash or a hang costs only that
stage, and whatever it had saved by then is kept.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

BORA = str(Path(__file__).resolve().parent / "bora")
RESULTS_VERSION = 1
SKIPPED = 77  # The exit status of a stage that cannot run here.
WIND_DOWN_SECONDS = 2  # For a stage that is out of time to save what it has.

SMALL_24B = {
    "hidden_size": 5120,
    "intermediate_size": 32768,
    "num_hidden_layers": 40,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 131072,
}
NEMO_12B = SMALL_24B | {"intermediate_size": 14336}
TINY = {
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "vocab_size": 512,
}


@dataclass
class Run:
    """What a stage is given."""

    tiny: bool
    device: str
    scratch: Path
    stage: str

    @property
    def torch_device(self) -> str:
        return "cpu" if self.tiny else self.device

    def result_path(self, name: str) -> Path:
        """Every JSON file of a stage's folder goes into the results, under its name."""
        return self.scratch / self.stage / f"{name}.json"

    def save(self, name: str, result: dict[str, Any]) -> None:
        print(name, json.dumps(result), flush=True)
        self.result_path(name).write_text(json.dumps(result))


def skip(reason: str) -> None:
    print("skipped:", reason)
    sys.exit(SKIPPED)


def describe_machine(run: Run) -> None:
    query = [
        "nvidia-smi",
        "--query-gpu=name,memory.total,driver_version,power.limit",
        "--format=csv,noheader",
    ]
    cards = [] if run.tiny else subprocess.check_output(query, text=True).splitlines()
    version = subprocess.check_output([BORA, "--version"], text=True).strip()
    run.save("machine", {"bora": version, "cards": cards, "cores": os.cpu_count()})


def doctor(run: Run, selection: list[str], tiny_selection: str) -> None:
    flags = (
        ["--small", "--rows", "8", "--only", tiny_selection] if run.tiny else selection
    )
    with run.result_path("doctor").open("w") as report:
        subprocess.run(
            [BORA, "doctor", "--device", run.device, "--json", *flags],
            stdout=report,
            check=True,
        )


def sanitize(run: Run, tool: str, only: str) -> None:
    if run.tiny or not shutil.which("compute-sanitizer"):
        skip("needs a card and compute-sanitizer")
    # One check provokes a failed allocation, which is no fault.
    sanitizer = [
        "compute-sanitizer",
        "--tool",
        tool,
        "--error-exitcode",
        "1",
        "--report-api-errors",
        "no",
    ]
    flags = ["--device", run.device, "--small", "--no-timing", "--only", only]
    subprocess.run(
        [*sanitizer, "--print-limit", "20", BORA, "doctor", *flags], check=True
    )


def call(url: str, body: dict[str, Any] | None = None) -> bytes:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        request
    ) as response:
        return bytes(response.read())


@dataclass
class Server:
    """A ready server. It answers HTTP and gRPC at the address."""

    address: str
    # How long each phase of its start-up took, by the phase's message in its log.
    start_seconds: dict[str, float]


def follow_log(lines: Iterable[str], start_seconds: dict[str, float]) -> None:
    """Notes a server's phases, and passes on all but the thousands of lines about good requests."""
    for line in lines:
        record = json.loads(line) if line.startswith('{"time"') else {}
        if "took" in record:
            start_seconds[record["msg"]] = record["took"] / 1e9
        if record.get("code") not in ("OK", "Canceled"):
            print(line, end="")


@contextlib.contextmanager
def serving(run: Run, model: str, profile: str, *flags: str) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = Server(f"127.0.0.1:{listener.getsockname()[1]}", {})
    command = [
        BORA,
        "serve",
        "--model",
        model,
        "--profile",
        profile,
        "--device",
        run.device,
        *flags,
    ]
    command += [
        "--http",
        server.address,
        "--grpc",
        "127.0.0.1:0",
        "--log-format",
        "json",
    ]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    follower = threading.Thread(
        target=follow_log, args=(process.stderr, server.start_seconds)
    )
    follower.start()
    try:
        while True:
            if process.poll() is not None:
                raise RuntimeError(
                    f"bora serve exited with status {process.returncode}"
                )
            with contextlib.suppress(OSError):
                call(f"http://{server.address}/health")
                break
            time.sleep(0.05)
        yield server
    finally:
        process.terminate()
        process.wait()
        follower.join()


def random_model(shape: dict[str, int], device: str) -> Any:
    """A bf16 Mistral whose logits have a standard deviation of about 1.4 at any width."""
    import torch
    import transformers

    torch.manual_seed(0)
    settings: dict[str, Any] = shape | {
        "initializer_range": 1.4 / shape["hidden_size"] ** 0.5,
        "sliding_window": None,
    }
    config = transformers.AutoConfig.for_model("mistral", **settings)
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16
        ).eval()


def save_checkpoint(model: Any, folder: Path) -> None:
    """Saves a model with a tokenizer in which each token's text is its id."""
    import tokenizers

    model.save_pretrained(folder)
    vocabulary = {f"{token};": token for token in range(model.config.vocab_size)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.decoder = tokenizers.decoders.Fuse()
    tokenizer.save(str(folder / "tokenizer.json"))


def logprob_errors(model: Any, address: str, prompt: list[int]) -> list[float]:
    """Has Bora write candidates, forces them on transformers, and compares the top 5 at each token."""
    import torch

    request = {
        "prompt": prompt,
        "n": 8,
        "max_tokens": 4,
        "logprobs": 5,
        "ignore_eos": True,
        "seed": 1,
    }
    errors = []
    for choice in json.loads(call(f"http://{address}/v1/completions", request))[
        "choices"
    ]:
        reply = [int(text.rstrip(";")) for text in choice["logprobs"]["tokens"]]
        with torch.inference_mode():
            tokens = torch.tensor([prompt + reply[:-1]], device=model.device)
            expected = (
                model(tokens, logits_to_keep=len(reply)).logits[0].log_softmax(-1).cpu()
            )
        for want, top in zip(expected, choice["logprobs"]["top_logprobs"], strict=True):
            errors += [
                abs(logprob - want[int(text.rstrip(";"))].item())
                for text, logprob in top.items()
            ]
    return errors


# Bounds on the mean error of a logprob; the worst may be six times as large. Random weights pass
# quantization noise on in full: at a fifth of the width the CPU gives 0.057 for s0 and 0.35 for
# q4, and the limits are twice that. Unrelated logits would be off by about 5.
LOGPROB_LIMITS = {"none": 0.02, "s0": 0.12, "q4": 0.7}


def compare_logits(run: Run) -> None:
    import torch

    shape = (
        TINY if run.tiny else SMALL_24B | {"num_hidden_layers": 2, "vocab_size": 32768}
    )
    model = random_model(shape, run.torch_device)
    folder = run.scratch / "checkpoint"
    save_checkpoint(model, folder)
    model.float()
    prompts = [
        torch.randint(shape["vocab_size"], (n,)).tolist()
        for n in ([1, 70] if run.tiny else [1, 150, 1100])
    ]
    failed = []
    for profile, limit in LOGPROB_LIMITS.items():
        try:
            with serving(run, str(folder), profile, "--kv-tokens", "4096") as server:
                errors = [
                    error
                    for prompt in prompts
                    for error in logprob_errors(model, server.address, prompt)
                ]
            mean, worst = statistics.mean(errors), max(errors)
            result: dict[str, Any] = {
                "passed": mean <= limit and worst <= 6 * limit,
                "values": len(errors),
            }
            result |= {"mean_error": mean, "worst_error": worst, "mean_limit": limit}
        except (OSError, RuntimeError) as error:
            result = {"passed": False, "error": str(error)}
        run.save(profile, result)
        if not result["passed"]:
            failed.append(profile)
    if failed:
        sys.exit(f"logprobs differ from transformers' under {', '.join(failed)}")


def profile_model(
    run: Run,
    shape: str,
    profile: str,
    input_tokens: int,
    hopper_target: float,
    target: float,
) -> None:
    """Times the start-up, a lone request, and four batch sizes around the target in requests a second."""
    if run.tiny:
        model, flags, batches = (
            str(run.scratch / "checkpoint"),
            ["--kv-tokens", "1024"],
            [1, 2],
        )
        workload = ["--input_tokens", "20", "--output_tokens", "2", "--best_of_n", "2"]
    else:
        capability = subprocess.check_output(
            ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
        )
        clients = 3.7 * (hopper_target if float(capability.split()[0]) >= 9 else target)
        model, flags, batches = (
            f"synthetic:{shape}",
            [],
            [round(clients * share) for share in (0.4, 0.7, 1, 1.3)],
        )
        workload = [
            "--input_tokens",
            str(input_tokens),
            "--output_tokens",
            "64",
            "--best_of_n",
            "8",
        ]
    with serving(run, model, profile, *flags) as server:
        run.save(
            "start",
            {
                "model": model,
                "profile": profile,
                "seconds": server.start_seconds.copy(),
            },
        )
        for name, sizes, samples in (
            ("lone_request", [1], 3),
            ("batches", batches, batches[-1]),
        ):
            walk = ["--batches", ",".join(map(str, sizes)), "--samples", str(samples)]
            summary = ["--summary", str(run.result_path(name))]
            subprocess.run(
                [BORA, "profile", "--addr", server.address, *workload, *walk, *summary],
                check=True,
            )


def seconds_per_call(run: Run, operation: Callable[[], object]) -> float:
    if run.tiny:
        started = time.monotonic()
        operation()
        return time.monotonic() - started
    import triton.testing

    # This flushes the L2 cache before each call, as `bora doctor` does.
    return (
        float(
            triton.testing.do_bench(operation, warmup=5, rep=30, return_mode="median")
        )
        / 1e3
    )


def time_pytorch(run: Run) -> None:
    """Times PyTorch in bf16 on the shapes that `bora doctor` times."""
    import torch
    from torch.nn import functional

    shape, tokens = (TINY, 16) if run.tiny else (SMALL_24B, 1024)
    hidden, mlp, dim = (
        shape["hidden_size"],
        shape["intermediate_size"],
        shape["head_dim"],
    )
    heads, kv_heads = shape["num_attention_heads"], shape["num_key_value_heads"]
    if not run.tiny:
        torch.cuda.set_device(torch.device(run.device).index or 0)
    normal = partial(torch.randn, dtype=torch.bfloat16, device=run.torch_device)
    timings = []

    def add(name: str, rows: int, operation: Callable[[], object]) -> None:
        timings.append(
            {"name": name, "rows": rows, "seconds": seconds_per_call(run, operation)}
        )

    for name, channels, cols in (
        ("qkv", (heads + 2 * kv_heads) * dim, hidden),
        ("out", hidden, heads * dim),
        ("gate-up-24b", 2 * mlp, hidden),
        ("down-24b", hidden, mlp),
    ):
        weights = normal(channels, cols)
        for rows in (8,) if run.tiny else (8, 150, 450, 1024):
            add(name, rows, partial(functional.linear, normal(rows, cols), weights))
    attend = partial(functional.scaled_dot_product_attention, enable_gqa=True)
    keys = [normal(1, kv_heads, tokens, dim) for _ in range(2)]
    add(
        "attend/prefill",
        tokens,
        partial(attend, normal(1, heads, tokens, dim), *keys, is_causal=True),
    )
    for requests in (1, 16, 48):
        keys = [normal(8 * requests, kv_heads, tokens + 32, dim) for _ in range(2)]
        add(
            f"attend/decode-{requests}x8",
            8 * requests,
            partial(attend, normal(8 * requests, heads, 1, dim), *keys),
        )
    run.save("kernels", {"torch": torch.__version__, "timings": timings})
    del weights, keys
    time_generate(run, tokens)


def time_generate(run: Run, input_tokens: int) -> None:
    import torch
    import transformers

    name, shape = "tiny", TINY
    if not run.tiny:
        fits = torch.cuda.mem_get_info()[1] > 60e9
        name, shape = (
            ("mistral-small-24b", SMALL_24B) if fits else ("mistral-nemo-12b", NEMO_12B)
        )
    model = random_model(shape, run.torch_device)
    prompt = torch.randint(
        3, shape["vocab_size"], (1, input_tokens), device=run.torch_device
    )
    generate = partial(
        model.generate,
        prompt,
        do_sample=True,
        num_return_sequences=8,
        eos_token_id=None,
    )
    generate(max_new_tokens=2).cpu()
    started = time.monotonic()
    output_tokens = (
        generate(max_new_tokens=4 if run.tiny else 64).cpu().shape[1] - input_tokens
    )
    result = {
        "model": name,
        "transformers": transformers.__version__,
        "output_tokens": output_tokens,
    }
    run.save("generate", result | {"seconds": time.monotonic() - started})


def doctor_stage(selection: list[str], tiny_selection: str) -> Callable[[Run], None]:
    return partial(doctor, selection=selection, tiny_selection=tiny_selection)


# Each stage has its own seconds, and whatever those before it left unused.
STAGES: dict[str, tuple[int, Callable[[Run], None]]] = {
    "machine": (5, describe_machine),
    "kernels": (45, doctor_stage(["--skip", "^products/"], "^forward/s0|^timing/")),
    "products-s0": (35, doctor_stage(["--only", "^products/s0"], "^products/s0")),
    "products-q4": (35, doctor_stage(["--only", "^products/q4"], "^products/q4")),
    "logits": (55, compare_logits),
    "memcheck": (30, partial(sanitize, tool="memcheck", only=".")),
    "racecheck": (
        25,
        partial(
            sanitize, tool="racecheck", only="^forward/|best-of-8|mixed-settings|long-k"
        ),
    ),
    "pytorch": (35, time_pytorch),
    "profile-24b": (
        95,
        partial(
            profile_model,
            shape="mistral-small-24b",
            profile="s0",
            input_tokens=1024,
            hopper_target=13,
            target=5,
        ),
    ),
    "profile-12b": (
        80,
        partial(
            profile_model,
            shape="mistral-nemo-12b",
            profile="q4",
            input_tokens=1280,
            hopper_target=20,
            target=7,
        ),
    ),
    "products-none": (
        20,
        doctor_stage(
            ["--only", "^products/none", "--rows", "8,150,1024"], "^products/none"
        ),
    ),
}


def stage_environment(scratch: Path) -> dict[str, str]:
    def extended(variable: str, *folders: str) -> str:
        return os.pathsep.join(filter(None, [os.environ.get(variable), *folders]))

    wheels = f"{sysconfig.get_path('purelib')}/nvidia/cu13/lib"
    return {
        name: value for name, value in os.environ.items() if name != "BORA_API_KEY"
    } | {
        "PATH": extended("PATH", "/usr/local/cuda/bin"),
        "LD_LIBRARY_PATH": extended("LD_LIBRARY_PATH", wheels, "/usr/local/cuda/lib64"),
        # A first run has to tune its kernels, and so does this one.
        "XDG_CACHE_HOME": str(scratch / "cache"),
        "HF_HUB_OFFLINE": "1",
        "PYTHONUNBUFFERED": "1",
    }


def end_group(leader: subprocess.Popen[bytes]) -> None:
    """Ends a stage and all that it started, which must let go of the card before the next stage."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader.pid, signal.SIGTERM)
        deadline = time.monotonic() + WIND_DOWN_SECONDS
        while time.monotonic() < deadline:
            time.sleep(0.05)
            leader.poll()
            os.killpg(leader.pid, 0)
        os.killpg(leader.pid, signal.SIGKILL)


def run_stage(
    name: str, seconds: float, scratch: Path, log_path: Path
) -> dict[str, Any]:
    (scratch / name).mkdir()
    command = [sys.executable, __file__, *sys.argv[1:], "--child", name, str(scratch)]
    started = time.monotonic()
    with log_path.open("a") as log:
        print(f"\n=== {name}, within {seconds:.0f} s", file=log, flush=True)
        child = subprocess.Popen(
            command,
            stdout=log,
            stderr=log,
            env=stage_environment(scratch),
            start_new_session=True,
        )
        try:
            status = {0: "passed", SKIPPED: "skipped"}.get(
                child.wait(seconds), "failed"
            )
        except subprocess.TimeoutExpired:
            status = "timed out"
        finally:
            end_group(child)
    record: dict[str, Any] = {
        "status": status,
        "seconds": round(time.monotonic() - started, 1),
    }
    for path in sorted((scratch / name).glob("*.json")):
        with contextlib.suppress(
            json.JSONDecodeError
        ):  # The stage died while writing; the log has the rest.
            record[path.stem] = json.loads(path.read_text())
    return record


def print_figures(stages: dict[str, Any]) -> None:
    ours = {
        (timing["name"], timing["rows"]): timing["seconds"]
        + timing.get("input_seconds", 0)
        for stage in stages.values()
        for timing in stage.get("doctor", {}).get("timings", [])
        if not timing.get("unused")
    }
    pytorch = stages.get("pytorch", {})
    if "kernels" in pytorch:
        print(
            f"\n{'microseconds':20}{'rows':>6}{'PyTorch bf16':>14}{'Bora s0':>10}{'Bora q4':>10}"
        )
        for timing in pytorch["kernels"]["timings"]:
            name, rows = timing["name"], timing["rows"]
            times = [
                ours.get((name, rows)) or ours.get((f"products/{p}/{name}", rows))
                for p in ("s0", "q4")
            ]
            cells = "".join(
                f"{seconds * 1e6:10.1f}" if seconds else f"{'-':>10}"
                for seconds in times
            )
            print(f"{name:20}{rows:6}{timing['seconds'] * 1e6:14.1f}{cells}")
    if "generate" in pytorch:
        print(
            "transformers' generate, {model}: a lone request takes {seconds:.2f} s".format(
                **pytorch["generate"]
            )
        )
    for name, stage in stages.items():
        if "start" in stage:
            print(
                f"{name}:",
                ", ".join(
                    f"{phase} in {took:.1f} s"
                    for phase, took in stage["start"]["seconds"].items()
                ),
            )
        for summary in (
            stage[key] for key in ("lone_request", "batches") if key in stage
        ):
            for latency in summary["latencies"]:
                print(
                    "  batch {batch_size}: {latency_mean:.2f} s, {throughput:.2f} requests/s".format(
                        **latency
                    )
                )
        if "batches" in stage:
            print(
                "  throughput_3p7s:",
                stage["batches"]["throughput_3p7s"] or "outside these sizes",
            )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "out",
        nargs="?",
        type=Path,
        default=os.environ.get("OUT") or "gpu-check-results",
    )
    parser.add_argument("--device", default="cuda", help="as for bora serve")
    parser.add_argument(
        "--stage",
        action="append",
        choices=list(STAGES),
        help="run only this one; may repeat",
    )
    parser.add_argument(
        "--seconds",
        type=float,
        default=460,
        help="the time for all chosen stages together",
    )
    parser.add_argument(
        "--tiny",
        action="store_true",
        help="rehearse without a card; the times mean nothing",
    )
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        name, folder = arguments.child
        STAGES[name][1](Run(arguments.tiny, arguments.device, Path(folder), name))
        return 0

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    arguments.out.mkdir(parents=True, exist_ok=True)
    log_path = arguments.out / "log.txt"
    log_path.write_text("")
    shares = {
        name: share
        for name, (share, _) in STAGES.items()
        if name in (arguments.stage or STAGES)
    }
    stages: dict[str, Any] = {}
    deadline = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        for name, share in shares.items():
            deadline += arguments.seconds * share / sum(shares.values())
            stages[name] = run_stage(
                name, max(0, deadline - time.monotonic()), Path(scratch), log_path
            )
            results = {
                "version": RESULTS_VERSION,
                "rehearsal": arguments.tiny,
                "stages": stages,
            }
            (arguments.out / "results.json").write_text(json.dumps(results, indent=1))
            print(
                "{:14} {status:10} {seconds:6.1f} s".format(name, **stages[name]),
                flush=True,
            )
    if arguments.tiny:
        print("\nThis was a rehearsal: no figure here was measured on a card.")
    print_figures(stages)
    print(f"\nSaved results.json and log.txt in {arguments.out}")
    return (
        0
        if all(stage["status"] in ("passed", "skipped") for stage in stages.values())
        else 1
    )


if __name__ == "__main__":
    sys.exit(main())
