#!/usr/bin/env python3
"""Checks and measures Bora on a card, with no network, in three runs of under 9 minutes.

Needs the `bora` binary beside it, CUDA, PyTorch and transformers. Writes results.json and log.txt.
Each stage is a process of its own with a time limit, so that a crash or a hang costs only that
stage, and whatever it had saved by then is kept.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import Any

from figures import print_figures
from stages import RUNS, STAGES, with_needs
from stages.live import REAL_THINK
from stages.run import SKIPPED, Run, read_results

RESULTS_VERSION = 1
WIND_DOWN_SECONDS = 2  # For a stage that is out of time to save what it has.
RUN_SECONDS = 515
# A stage may take this many times its share. The last stages, which matter least, pay for it.
OVERRUN = 1.5


def stage_environment(scratch: Path) -> dict[str, str]:
    def extended(variable: str, *folders: str) -> str:
        return os.pathsep.join(filter(None, [os.environ.get(variable), *folders]))

    wheels = f"{sysconfig.get_path('purelib')}/nvidia/cu13/lib"
    return {
        name: value for name, value in os.environ.items() if name != "BORA_API_KEY"
    } | {
        "PATH": extended("PATH", "/usr/local/cuda/bin"),
        "LD_LIBRARY_PATH": extended("LD_LIBRARY_PATH", wheels, "/usr/local/cuda/lib64"),
        # A first start has to tune its kernels.
        "XDG_CACHE_HOME": str(scratch / "cache"),
        # So that a card has the same number as in nvidia-smi.
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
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
    if seconds <= 0:
        return {"status": "timed out", "seconds": 0}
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
    took = round(time.monotonic() - started, 1)
    return {"status": status, "seconds": took} | read_results(scratch / name)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    out = os.environ.get("OUT") or "gpu-check-results"
    parser.add_argument("out", nargs="?", type=Path, default=out)
    parser.add_argument("--device", default="cuda", help="as for bora serve")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--run",
        choices=list(RUNS),
        help="1 measures the server, 2 checks and times the kernels, and 3 measures live chats (default: all)",
    )
    choice.add_argument(
        "--stage",
        action="append",
        choices=list(STAGES),
        help="run only this one, and those that it needs; may repeat",
    )
    parser.add_argument(
        "--seconds",
        type=float,
        help=f"the time for all chosen stages (default: {RUN_SECONDS}, or three times that for all runs)",
    )
    parser.add_argument(
        "--think",
        type=float,
        default=5,
        help=f"a live chat's mean pause; below {REAL_THINK} s the caches shrink to match (default: %(default)s)",
    )
    parser.add_argument(
        "--tiny",
        action="store_true",
        help="rehearse without a card; the times mean nothing",
    )
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not 0 < arguments.think <= REAL_THINK:
        parser.error(f"--think must be above 0 and at most {REAL_THINK}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    if arguments.child:
        name, folder = arguments.child
        run = Run(arguments.tiny, arguments.device, arguments.think, Path(folder), name)
        STAGES[name].work(run)
        return 0

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    chosen = arguments.stage or RUNS.get(arguments.run)
    names = with_needs(chosen or STAGES)
    seconds = arguments.seconds
    if seconds is None:
        seconds = RUN_SECONDS * (1 if chosen else len(RUNS))
    scale = seconds / sum(STAGES[name].seconds for name in names)
    # All runs may be given one folder.
    suffix = f"-{arguments.run}" if arguments.run else ""
    results_path = arguments.out / f"results{suffix}.json"
    log_path = arguments.out / f"log{suffix}.txt"
    arguments.out.mkdir(parents=True, exist_ok=True)
    log_path.write_text("")

    stages: dict[str, Any] = {}
    results = {
        "version": RESULTS_VERSION,
        "rehearsal": arguments.tiny,
        "stages": stages,
    }
    due = time.monotonic()
    end = due + seconds
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            share, now = scale * STAGES[name].seconds, time.monotonic()
            due += share
            limit = min(max(due - now, OVERRUN * share), end - now)
            stage = stages[name] = run_stage(name, limit, Path(scratch), log_path)
            results_path.write_text(json.dumps(results, indent=1))
            print(f"{name:20}{stage['status']:10}{stage['seconds']:7.1f} s", flush=True)
    if arguments.tiny:
        print("\nThis was a rehearsal: no figure here was measured on a card.")
    print_figures(stages)
    print(f"\nSaved {results_path} and {log_path}")
    return int(any(s["status"] not in ("passed", "skipped") for s in stages.values()))


if __name__ == "__main__":
    sys.exit(main())
