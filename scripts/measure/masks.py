"""Bora's token masks beside llguidance's, on the files of MaskBench.

With llguidance installed, in the repository's root:

    python scripts/measure/masks.py FOLDER TEKKEN.json

Each file in FOLDER has a "schema", and "tests" that each have "data" and "valid". A schema
passes if it compiles, the masks allow every token of each valid instance, and they refuse some
token of each invalid one. A mask's time includes taking the token, and the first mask's includes
compiling. The two take turns, schema by schema, and each is timed by its process's CPU time.
"""

import argparse
import base64
import ctypes
import json
import statistics
import subprocess
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import llguidance  # type: ignore[import-not-found]

Result = dict[str, Any]


class Bora:
    def __init__(self, tokenizer: Path) -> None:
        self.process = subprocess.Popen(
            ["go", "run", "./scripts/measure/masks", tokenizer],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.tokens = [token and base64.b64decode(token) for token in self.read()]

    def read(self) -> Any:
        assert self.process.stdout
        return json.loads(self.process.stdout.readline())

    def run(self, schema: str, instances: list[str]) -> Result:
        request = json.dumps({"schema": schema, "instances": instances})
        print(request, file=self.process.stdin, flush=True)
        result: Result = self.read()
        return result


class Guidance:
    def __init__(self, tokens: list[bytes | None], tekken: Path) -> None:
        special = {f"<{i}>": i for i, text in enumerate(tokens) if not text}
        self.tokenizer = llguidance.LLTokenizer.from_tiktoken(
            encoder={text: i for i, text in enumerate(tokens) if text},
            special_tokens=special,
            pattern=json.loads(tekken.read_bytes())["config"]["pattern"],
            eos_token=min(special.values()),
        )
        self.mask = (ctypes.c_uint32 * ((len(tokens) + 31) // 32))()

    def run(self, schema: str, instances: list[list[int]]) -> Result:
        result: Result = {"error": "", "masks": [], "accepted": []}
        address, size = ctypes.addressof(self.mask), ctypes.sizeof(self.mask)
        grammar = f'{{"grammars": [{{"json_schema": {schema}}}]}}'
        start = time.process_time_ns()
        first = llguidance.LLMatcher(self.tokenizer, grammar, log_level=0)
        first.unsafe_compute_mask_ptr(address, size)
        result["first_mask"] = time.process_time_ns() - start
        if first.is_error():
            return result | {"error": first.get_error()}
        for ids in instances:
            matcher, allowed = first.deep_copy(), True
            for token in ids:
                start = time.process_time_ns()
                matcher.unsafe_compute_mask_ptr(address, size)
                if allowed := bool(self.mask[token // 32] >> token % 32 & 1):
                    matcher.consume_token(token)
                result["masks"].append(time.process_time_ns() - start)
                if not allowed:
                    break
            result["accepted"].append(allowed)
        return result


def verdict(result: Result, valid: list[bool]) -> str:
    if result["error"]:
        return "refused"
    pairs = list(zip(result["accepted"], valid, strict=True))
    if (True, False) in pairs:
        return "took an invalid instance"
    return "refused a valid instance" if (False, True) in pairs else "passed"


@dataclass
class Times:
    masks: list[int] = field(default_factory=list)
    first_masks: list[int] = field(default_factory=list)

    def add(self, result: Result) -> None:
        self.masks += result["masks"]
        self.first_masks.append(result["first_mask"])

    def show(self, title: str) -> None:
        for name, times in ("mask", self.masks), ("first mask", self.first_masks):
            cuts = statistics.quantiles(times, n=1000, method="inclusive")
            print(
                f"{title}, µs for a {name} ({len(times)}): mean {statistics.fmean(times) / 1e3:.1f},",
                f"median {cuts[499] / 1e3:.1f}, 99% {cuts[989] / 1e3:.0f},",
                f"99.9% {cuts[998] / 1e3:.0f}, most {max(times) / 1e3:.0f}",
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tokenizer", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take every nth file")
    parser.add_argument("--verbose", action="store_true", help="list Bora's failures")
    args = parser.parse_args()

    bora = Bora(args.tokenizer)
    guidance = Guidance(bora.tokens, args.tokenizer)
    names = "Bora", f"llguidance {llguidance.__version__}"
    verdicts: dict[str, Counter[str]] = {name: Counter() for name in names}
    compiled, shared = ({name: Times() for name in names} for _ in range(2))
    sizes = []
    for path in sorted(args.folder.glob("*.json"))[:: args.every]:
        case = json.loads(path.read_bytes())
        schema = json.dumps(case["schema"])
        valid = [test["valid"] for test in case["tests"]]
        texts = [json.dumps(test["data"], ensure_ascii=False) for test in case["tests"]]
        ours = bora.run(schema, texts)
        results = ours, guidance.run(schema, ours["tokens"])
        for name, result in zip(names, results, strict=True):
            verdicts[name][verdict(result, valid)] += 1
            if not result["error"]:
                compiled[name].add(result)
            if all(verdict(other, valid) == "passed" for other in results):
                shared[name].add(result)
        if not ours["error"]:
            sizes.append(ours["bytes"])
        if args.verbose and verdict(ours, valid) != "passed":
            print(path.name, verdict(ours, valid), ours["error"])

    for name in names:
        print(f"{name}: {dict(verdicts[name].most_common())}")
        compiled[name].show("  all that it compiles")
        shared[name].show("  those that both pass")
    print(f"Bora's bytes: median {statistics.median(sizes):.0f}, most {max(sizes)}")


if __name__ == "__main__":
    main()
