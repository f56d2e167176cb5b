#!/usr/bin/env python3
"""Shows the inner loops of an arm64 or VNNI path, and what llvm-mca makes of them.

    clang --target=aarch64-linux-gnu -O2 -std=c11 -S kernels/cpu/i8mm_arm64.c -o i8mm.s
    scripts/measure/inner_loops.py i8mm.s neoverse-v1 neoverse-v2 [--list]

It fails if a product has no loop of the instruction that it should use.
"""

import argparse
import re
import subprocess
from collections import Counter
from pathlib import Path

# Each product's function, and for the instructions that may do its work, the
# multiply-adds in 128 bits.
BYTES = {"sdot": 16, "smmla": 32, "vpdpbusd": 16}
PRODUCTS = {
    "s0": ("multiply_bytes", BYTES),
    "q4": ("multiply_codes", BYTES),
    "none": ("multiply_halves", {"fmla": 4, "vfmadd231ps": 4}),
    "attention": ("fold_tile", {"smlal": 4, "vpdpwssd": 8}),
}
BRANCH = re.compile(r"b|b\.?\w\w|[ct]bn?z|j\w+|retq?")
ITERATIONS = 100


def straight_runs(assembly: str, function: str) -> list[list[str]]:
    """Returns a function's instructions, cut at each label and after each branch."""
    body = re.search(
        rf"^{function}\b[\w.]*:.*?\.cfi_endproc", assembly, re.MULTILINE | re.DOTALL
    )
    runs: list[list[str]] = [[]]
    for line in body[0].splitlines() if body else []:
        words = line.split("//")[0].split()
        if not words:
            continue
        if words[0].endswith(":") or BRANCH.fullmatch(words[0]):
            runs.append([])
        elif words[0][0] not in ".#":
            runs[-1].append(" ".join(words))
    return runs


def mnemonic(line: str) -> str:
    return line.removeprefix("{vex} ").split()[0]


def mnemonics(run: list[str]) -> Counter[str]:
    return Counter(map(mnemonic, run))


def multiply_adds(run: list[str], instructions: dict[str, int]) -> int:
    return sum(
        instructions.get(mnemonic(line), 0)
        * (4 if "%zmm" in line else 2 if "%ymm" in line else 1)
        for line in run
    )


def cycles(run: list[str], core: str) -> float:
    target = "x86_64" if "%" in run[0] else "aarch64"
    report = subprocess.run(
        [
            "llvm-mca",
            f"-mtriple={target}",
            f"-mcpu={core}",
            f"-iterations={ITERATIONS}",
        ],
        input="\n".join(run),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout
    return int(report.split("Total Cycles:")[1].split()[0]) / ITERATIONS


def main() -> None:
    parser = argparse.ArgumentParser(description="Show a path's inner loops.")
    parser.add_argument("assembly", type=Path)
    parser.add_argument("cores", nargs="+", help="llvm-mca's names of processors")
    parser.add_argument(
        "--list", action="store_true", help="print each loop's instructions"
    )
    arguments = parser.parse_args()
    assembly = arguments.assembly.read_text()
    for product, (function, instructions) in PRODUCTS.items():
        # The largest tile does the most work, and its loop the least besides.
        work, _, loop = max(
            (multiply_adds(run, instructions), -len(run), run)
            for run in straight_runs(assembly, function)
        )
        if work == 0:
            raise SystemExit(f"{function} has no {' or '.join(instructions)}")
        mix = ", ".join(
            f"{count} {name}" for name, count in mnemonics(loop).most_common()
        )
        rates = ", ".join(
            f"{work / cycles(loop, core):.1f} on {core}" for core in arguments.cores
        )
        print(f"{product}: {mix}\n  multiply-adds a cycle: {rates}")
        if arguments.list:
            print("\n".join(f"    {line}" for line in loop))


if __name__ == "__main__":
    main()
