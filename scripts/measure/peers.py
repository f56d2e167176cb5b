"""Times Bora, ik_llama.cpp and OpenVINO GenAI on the same loads, beside the machine's limit.

With openvino-genai installed, in the repository's root:

    go test -c -o bin/cpu.test ./kernels/cpu
    python scripts/measure/peers.py bin/bora bin/cpu.test llama-batched-bench FOLDER

FOLDER has SmolLM2-Instruct in these forms, where MODEL is 135m and 1.7b:

    MODEL                              as the hub has it
    MODEL-Q8_0.gguf, MODEL-Q4_0.gguf   from llama-quantize
    ov-MODEL-int8, ov-MODEL-int4       from optimum-cli export openvino

The programs take turns. The table has the median and the range of the rounds.
"""

import argparse
import json
import os
import random
import re
import socket
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import openvino
import openvino_genai as genai

THREADS = len(os.sched_getaffinity(0))
TOP_K = 40
# The fastest settings that were found for each peer on a Zen 5.
IK_FLAGS = "-rtr -mqkv -thp -ctk q8_0 -ctv q8_0"
OPENVINO = {"KV_CACHE_PRECISION": "bf16", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "64"}
OPENVINO_STEP_ROWS = 1024
# Runs a load once, and returns its seconds.
Timer = Callable[[], float]


@dataclass(frozen=True)
class Load:
    model: str
    profile: str
    prompt: int
    candidates: int
    reply: int
    clients: int = 1

    def __str__(self) -> str:
        clients = f"{self.clients} clients, " if self.clients > 1 else ""
        return (
            f"{self.model.upper()}, {self.profile}, {clients}"
            f"{self.prompt:,} in, {self.candidates} × {self.reply} out"
        )

    def kv_tokens(self) -> int:
        return self.clients * (self.prompt + self.candidates * self.reply) + 512

    def new_prompts(self) -> list[list[int]]:
        return [
            random.choices(range(100, 40000), k=self.prompt)
            for _ in range(self.clients)
        ]


LOADS = [
    Load("135m", "s0", 1024, 8, 64),
    Load("135m", "q4", 1024, 8, 64),
    Load("1.7b", "s0", 1024, 8, 64),
    Load("1.7b", "q4", 1024, 8, 64),
    Load("135m", "s0", 7000, 8, 64),
    Load("135m", "s0", 256, 1, 512),
    Load("135m", "s0", 256, 1, 64, clients=32),
]


@contextmanager
def bora(program: Path, folder: Path, load: Load) -> Iterator[Timer]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    command = (
        f"serve --device cpu --profile {load.profile} --kv-tokens {load.kv_tokens()} "
        f"--http {address} --grpc 127.0.0.1:0 --log-level error --name m --model"
    )

    def complete(prompt: list[int]) -> None:
        body = {
            "model": "m",
            "prompt": prompt,
            "best_of": load.candidates,
            "max_tokens": load.reply,
            "ignore_eos": True,
            "temperature": 1,
            "top_k": TOP_K,
        }
        request = urllib.request.Request(
            f"http://{address}/v1/completions",
            json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        )
        with urllib.request.urlopen(request) as response:
            usage = json.load(response)["usage"]
        assert usage["prompt_tokens"] == load.prompt, usage
        assert usage["completion_tokens"] >= load.reply, usage

    def run() -> float:
        prompts, start = load.new_prompts(), time.perf_counter()
        with ThreadPoolExecutor(load.clients) as clients:
            list(clients.map(complete, prompts))
        return time.perf_counter() - start

    with subprocess.Popen([program, *command.split(), folder / load.model]) as server:
        try:
            while not is_healthy(address):
                if server.poll() is not None:
                    raise SystemExit("bora serve ended")
                time.sleep(0.2)
            yield run
        finally:
            server.terminate()


def is_healthy(address: str) -> bool:
    try:
        urllib.request.urlopen(f"http://{address}/health").close()
    except OSError:
        return False
    return True


def ik_llama(program: Path, folder: Path, load: Load) -> Timer:
    weights = folder / f"{load.model}-{'Q8_0' if load.profile == 's0' else 'Q4_0'}.gguf"
    command = (
        f"-t {THREADS} -c {load.kv_tokens()} -npp {load.prompt} -ntg {load.reply} "
        f"-npl {load.clients * load.candidates} {'-pps' * (load.clients == 1)} {IK_FLAGS}"
    )

    def run() -> float:
        output = subprocess.check_output(
            [program, "-m", weights, *command.split()],
            stderr=subprocess.STDOUT,
            text=True,
        )
        return float(re.findall(r"^\| *\d.*", output, re.MULTILINE)[-1].split("|")[9])

    return run


def open_vino(folder: Path, load: Load) -> Timer:
    scheduler = genai.SchedulerConfig()
    scheduler.num_kv_blocks = load.kv_tokens() // 32
    scheduler.max_num_batched_tokens = OPENVINO_STEP_ROWS
    weights = folder / f"ov-{load.model}-{'int8' if load.profile == 's0' else 'int4'}"
    pipeline = genai.ContinuousBatchingPipeline(
        weights, scheduler, "CPU", {"INFERENCE_NUM_THREADS": THREADS, **OPENVINO}
    )
    config = genai.GenerationConfig(
        do_sample=True,
        top_k=TOP_K,
        num_return_sequences=load.candidates,
        max_new_tokens=load.reply,
        ignore_eos=True,
    )

    def run() -> float:
        prompts = [openvino.Tensor(np.array([ids])) for ids in load.new_prompts()]
        start = time.perf_counter()
        results = pipeline.generate(prompts, [config] * load.clients)
        seconds = time.perf_counter() - start
        lengths = [len(ids) for result in results for ids in result.m_generation_ids]
        assert lengths == [load.reply] * load.clients * load.candidates, lengths
        return seconds

    return run


def peak_rates(kernel_tests: Path) -> dict[str, float]:
    """The best of a few runs, since a disturbed one would flatter Bora."""
    flags = "-test.run=- -test.bench=Peak -test.benchtime=1x -test.count=5"
    output = subprocess.check_output([kernel_tests, *flags.split()], text=True)
    peaks: dict[str, float] = {}
    for rate, unit in re.findall(r"([\d.]+) G\w+/s-(\w+)", output):
        peaks[unit] = max(peaks.get(unit, 0), float(rate) * 1e9)
    return peaks


def limit(kernel_tests: Path, folder: Path, load: Load) -> Timer:
    """The time that Bora's products and reads would take at the machine's peak rates."""
    config = json.loads((folder / load.model / "config.json").read_text())
    width, layers = config["hidden_size"], config["num_hidden_layers"]
    kv_width = width * config["num_key_value_heads"] // config["num_attention_heads"]
    qkv = width * (width + 2 * kv_width)
    layer = qkv + width * (width + 3 * config["intermediate_size"])
    head = width * config["vocab_size"]
    weight_bytes = layers * layer * (1 if load.profile == "s0" else 35 / 64) + head
    rows = load.clients * load.candidates

    def run() -> float:
        peaks = peak_rates(kernel_tests)
        # The last layer needs only the keys and values of a prompt's rows.
        prompt_row = ((layers - 1) * layer + qkv) / peaks["int8"]
        prompt_row += (layers - 1) * width * load.prompt / peaks["int16"]
        prompts = load.clients * load.prompt * prompt_row
        arithmetic, reading = [], []
        for length in range(1, load.reply):
            row = (layers * layer + head) / peaks["int8"]
            row += layers * 2 * width * (load.prompt + length) / peaks["int16"]
            arithmetic.append(rows * row)
            keys = load.clients * load.prompt + rows * length
            reading.append(
                (weight_bytes + keys * layers * 4 * kv_width) / peaks["memory"]
            )
        # One client's prompt can be computed while another's reply waits for memory.
        if load.clients > 1:
            return float(max(prompts + sum(arithmetic), sum(reading)))
        return float(prompts + sum(map(max, arithmetic, reading)))

    return run


def median_and_range(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description="Time Bora against two peers.")
    for name in ["bora", "kernel_tests", "batched_bench", "folder"]:
        parser.add_argument(name, type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--loads", type=int, nargs="+", default=range(len(LOADS)))
    arguments = parser.parse_args()
    folder = arguments.folder
    print("| Load | Bora | ik_llama.cpp | OpenVINO | Ratio | Of the limit |")
    print("|---|---|---|---|---|---|")
    for load in (LOADS[i] for i in arguments.loads):
        with bora(arguments.bora, folder, load) as ours:
            timers = {
                "limit": limit(arguments.kernel_tests, folder, load),
                "Bora": ours,
                "ik": ik_llama(arguments.batched_bench, folder, load),
                "OpenVINO": open_vino(folder, load),
            }
            # ik_llama.cpp warms up by itself.
            timers["Bora"]()
            timers["OpenVINO"]()
            rounds = []
            for _ in range(arguments.rounds):
                rounds.append({name: timer() for name, timer in timers.items()})
                print(load, rounds[-1], file=sys.stderr)
        columns = [[r[name] for r in rounds] for name in ["Bora", "ik", "OpenVINO"]]
        columns.append([min(r["ik"], r["OpenVINO"]) / r["Bora"] for r in rounds])
        share = statistics.median(r["limit"] / r["Bora"] for r in rounds)
        cells = " | ".join(map(median_and_range, columns))
        print(f"| {load} | {cells} | {share:.0%} |", flush=True)


if __name__ == "__main__":
    main()
