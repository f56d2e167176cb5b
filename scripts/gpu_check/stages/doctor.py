"""`bora doctor`, alone and under compute-sanitizer."""

import shutil
import subprocess

from .run import BORA, Run, skip


def command(run: Run, *flags: str) -> list[str]:
    summary = str(run.result_path("doctor"))
    return [BORA, "doctor", "--device", run.device, "--summary", summary, *flags]


def examine(run: Run, *flags: str) -> None:
    size = ["--small", "--rows", "8"] if run.tiny else []
    subprocess.run(command(run, *flags, *size), check=True)


def kernels(run: Run) -> None:
    only = ["--only", "^forward/s0|^timing/"] if run.tiny else []
    examine(run, "--skip", "^products/", *only)


def products(run: Run, profile: str) -> None:
    # `none` is only a reference, so a few sizes will do.
    rows = ["--rows", "8,150,1024"] if profile == "none" and not run.tiny else []
    examine(run, "--only", f"^products/{profile}", *rows)


def sanitize(run: Run, tool: str, only: str) -> None:
    if run.tiny or not shutil.which("compute-sanitizer"):
        skip("needs a card and compute-sanitizer")
    sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
    # One check provokes a failed allocation, which is no fault.
    sanitizer += ["--report-api-errors", "no", "--print-limit", "20"]
    doctor = command(run, "--small", "--no-timing", "--only", only)
    subprocess.run([*sanitizer, *doctor], check=True)
