"""`bora profile` on the synthetic models: the headlines, ranked, and with one feature switched."""

import subprocess
from dataclasses import dataclass

from . import models
from .machine import compute_capability
from .run import BORA, Run, skip
from .server import serving

LATENCY = 3.7  # In seconds: where throughput is read.


@dataclass(frozen=True)
class Headline:
    name: str
    shape: str
    profile: str
    input_tokens: int
    # The requests a second that the sizes are spread around, before Hopper and from it on.
    targets: tuple[float, float]
    live_targets: tuple[float, float]

    @property
    def stage(self) -> str:
        return f"profile-{self.name}"

    def sizes(self, run: Run) -> list[int]:
        if run.tiny:
            return [1, 2]
        clients = LATENCY * self.targets[compute_capability(run) >= 9]
        return [round(clients * share) for share in (0.4, 0.7, 1, 1.3)]

    def busy_size(self, run: Run) -> int:
        """Returns the size at which this headline's stage came nearest to the latency."""
        measured = run.earlier(self.stage, "batches").get("latencies")
        if not measured:
            return self.sizes(run)[-2]
        nearest = min(measured, key=lambda m: abs(m["latency_mean"] - LATENCY))
        return int(nearest["batch_size"])


SMALL_24B = Headline("24b", "mistral-small-24b", "s0", 1024, (6.4, 16), (13, 34))
NEMO_12B = Headline("12b", "mistral-nemo-12b", "q4", 1280, (10, 25), (20, 50))


def served_model(
    run: Run, headline: Headline, sizes_pool: bool = False
) -> tuple[str, list[str]]:
    """Returns the headline's model or a rehearsal's stand-in, and the flags that it needs."""
    if not run.tiny:
        return f"synthetic:{headline.shape}", []
    # A stage that sizes the pool gives this flag itself, and a second would be refused.
    pool = [] if sizes_pool else ["--kv-tokens", "1024"]
    flags = [*pool, "--calibrate", "off"]
    return models.write_tiny_generator(run.folder / "tiny"), flags


def workload_flags(best_of: int, input_tokens: int, output_tokens: int) -> list[str]:
    return [
        f"--best-of-n={best_of}",
        f"--input-tokens={input_tokens}",
        f"--output-tokens={output_tokens}",
    ]


def measure(
    run: Run, headline: Headline, walks: dict[str, list[int]], *flags: str
) -> None:
    """Starts the headline's model, and saves a summary of each walk through batch sizes."""
    model, needed = served_model(run, headline)
    flags += tuple(needed)
    tokens = (2, 20, 2) if run.tiny else (8, headline.input_tokens, 64)
    # The same at every size and in every stage, so that their figures compare.
    samples = headline.sizes(run)[-1]
    with serving(run, model, headline.profile, *flags) as server:
        start = {"model": model, "profile": headline.profile, "flags": flags}
        run.save("start", start | {"seconds": server.start_seconds.copy()})
        profile = [BORA, "profile", "--addr", server.address, *workload_flags(*tokens)]
        for name, sizes in walks.items():
            walk = ["--batches", ",".join(map(str, sizes))]
            walk += ["--samples", str(3 if sizes == [1] else samples)]
            summary = ["--summary", str(run.result_path(name))]
            subprocess.run([*profile, *walk, *summary], check=True)


def unranked(run: Run, headline: Headline) -> None:
    measure(run, headline, {"batches": headline.sizes(run), "lone_request": [1]})


def ranked(run: Run) -> None:
    """Ranks the 24B's candidates with a classifier of GPT-2 XL's shape."""
    shape = models.TINY_GPT2 if run.tiny else models.GPT2_XL
    flags = ["--reward-model", models.write_classifier(run.folder / "reward", shape)]
    # A synthetic model has no tokenizer, and so its candidates no text.
    generator = models.TINY if run.tiny else models.SMALL_24B
    models.write_tokenizer(run.folder / "tokenizer", generator["vocab_size"])
    flags += ["--tokenizer", str(run.folder / "tokenizer")]
    # Two sizes must do, so they lie on either side of where the unranked model was read.
    throughput = run.earlier(SMALL_24B.stage, "batches").get("throughput_3p7s")
    clients = LATENCY * throughput if throughput else SMALL_24B.busy_size(run)
    sizes = [1, 2] if run.tiny else [round(clients * share) for share in (0.7, 1.1)]
    measure(run, SMALL_24B, {"batches": sizes, "lone_request": [1]}, *flags)


@dataclass(frozen=True)
class Switch:
    """The flags that turn off one feature of the 12B's headline, which has them all."""

    flags: tuple[str, ...]
    # Whether it changes the variants of the products, which must then be tuned again.
    retunes: bool = False


SWITCHES = {
    "levelling": Switch(("--no-levelling",)),
    "int8-kv": Switch(("--kv-cache", "16")),
    "wgmma": Switch(("--wgmma", "off"), retunes=True),
    "int8-copy": Switch(("--no-int8-copy",), retunes=True),
    "16-bit": Switch(("--activations", "32"), retunes=True),
    "graphs": Switch(("--no-graphs",), retunes=True),
}


def switched(run: Run, feature: str) -> None:
    """Repeats one size of the 12B's headline, and saves the requests a second of both."""
    if feature == "wgmma" and not run.tiny and compute_capability(run) != 9:
        skip("only Hopper has wgmma")
    switch, size = SWITCHES[feature], NEMO_12B.busy_size(run)
    measure(run, NEMO_12B, {"switched": [size]}, *switch.flags)

    def throughput(stage: str, name: str) -> float | None:
        measured = run.earlier(stage, name).get("latencies", [])
        return {m["batch_size"]: m["throughput"] for m in measured}.get(size)

    on, off = throughput(NEMO_12B.stage, "batches"), throughput(run.stage, "switched")
    run.save("comparison", {"batch_size": size, "on": on, "off": off})
