"""The main figures of the results, as tables."""

from typing import Any


def cell(value: float | None, digits: int, scale: float = 1) -> str:
    return f"{value * scale:10.{digits}f}" if value else f"{'-':>10}"


def print_kernels(stages: dict[str, Any]) -> None:
    ours = {
        (timing["name"], timing["rows"]): timing["seconds"]
        + timing.get("input_seconds", 0)
        for stage in stages.values()
        for timing in stage.get("doctor", {}).get("timings", [])
        if not timing.get("unused")
    }
    pytorch = stages.get("pytorch", {})
    if "kernels" in pytorch:
        print(f"\n{'microseconds':20}  rows  PyTorch bf16   Bora s0   Bora q4")
        for timing in pytorch["kernels"]["timings"]:
            name, rows = timing["name"], timing["rows"]
            cells = "".join(
                cell(ours.get((name, rows)) or ours.get((product, rows)), 1, 1e6)
                for product in (f"products/s0/{name}", f"products/q4/{name}")
            )
            print(f"{name:20}{rows:6}{timing['seconds'] * 1e6:14.1f}{cells}")
    if generate := pytorch.get("generate"):
        model, seconds = generate["model"], generate["seconds"]
        print(f"transformers' generate, {model}: a lone request takes {seconds:.2f} s")


def print_profile(name: str, stage: dict[str, Any]) -> None:
    phases = stage["start"]["seconds"].items()
    print(f"\n{name}:", ", ".join(f"{phase} in {took:.1f} s" for phase, took in phases))
    for walk in ("lone_request", "batches"):
        for size in stage.get(walk, {}).get("latencies", []):
            print(
                f"  batch {size['batch_size']}: {size['latency_mean']:.2f} s,",
                f"{size['throughput']:.2f} requests/s,",
                f"{size['cache_hit_rate']:.0%} cached",
            )
    if "batches" in stage:
        figure = stage["batches"]["throughput_3p7s"]
        print("  throughput_3p7s:", figure or "outside these sizes")
    if hits := stage.get("hit_tokens_total"):
        print(
            f"  cached tokens: {hits['device']:.0f} from the device, {hits['host']:.0f} from the host"
        )


def print_comparisons(stages: dict[str, Any]) -> None:
    pairs = {n: s["comparison"] for n, s in stages.items() if "comparison" in s}
    if pairs:
        print(f"\n{'requests/s':20} batch        on       off    on/off")
    for name, pair in pairs.items():
        on, off = pair["on"], pair["off"]
        cells = cell(on, 2) + cell(off, 2) + cell(on and off and on / off, 3)
        print(f"{name:20}{pair['batch_size']:6}{cells}")


def print_figures(stages: dict[str, Any]) -> None:
    print_kernels(stages)
    for name, stage in stages.items():
        if name.startswith(("profile-", "live-")) and "start" in stage:
            print_profile(name, stage)
    print_comparisons(stages)
