"""Live chats on the synthetic models, with the prefix cache's host tier on and off.

People pause for about 30 s, and a run has no time for that. At the same rate of requests, a shorter
pause means fewer idle chats in proportion. So the room for idle chats shrinks by the same factor,
on both tiers, and each tier holds the share of the chats that it would hold in service.
"""

import json
import subprocess
from dataclasses import dataclass

from . import models
from .machine import compute_capability
from .profiles import LATENCY, Headline, served_model, workload_flags
from .run import BORA, Run, skip
from .server import read_metrics, serving

REAL_THINK = 30  # In seconds.
PAGE_TOKENS = 16


@dataclass(frozen=True)
class Load:
    best_of: int
    mean_window: int
    output_tokens: int
    step: int
    think: float
    # The requests that are under way at the latency.
    running: float
    sizes: list[int]

    @property
    def running_tokens(self) -> float:
        """Each candidate has its reply, and a copy of the prompt's last page."""
        candidates = self.best_of * (self.output_tokens + PAGE_TOKENS)
        return self.running * (self.mean_window + candidates)


def plan_load(run: Run, headline: Headline, tier: bool) -> Load:
    if run.tiny:
        return Load(2, 80, 2, step=32, think=0.1, running=2, sizes=[6])
    targets = headline.live_targets if tier else headline.targets
    rate = targets[compute_capability(run) >= 9]
    sizes = [round(share * rate * (LATENCY + run.think)) for share in (0.7, 1.15)]
    return Load(8, headline.input_tokens, 64, 384, run.think, rate * LATENCY, sizes)


def room_stage(headline: Headline) -> str:
    return f"room-{headline.name}"


def measure_room(run: Run, headline: Headline) -> None:
    """Saves the tokens that each tier holds by default. This start also does the tuning."""
    model, flags = served_model(run, headline)
    with serving(run, model, headline.profile, *flags) as server:
        metrics = read_metrics(server)
    pages = {"device": metrics["bora_kv_pages"], "host": metrics["bora_kv_host_pages"]}
    run.save("tokens", {tier: count * PAGE_TOKENS for tier, count in pages.items()})


def scaled_room(run: Run, headline: Headline, load: Load, tier: bool) -> list[str]:
    """Returns the flags that size both tiers for the load's pause."""
    room = run.earlier(room_stage(headline), "tokens")
    if not room:
        skip(f"{room_stage(headline)} did not find the tiers' sizes")
    scale = load.think / REAL_THINK
    idle = max(0, room["device"] - load.running_tokens)
    device = room["device"] - (1 - scale) * idle
    host = scale * room["host"] if tier else 0
    return [f"--kv-tokens={round(device)}", f"--kv-host-tokens={round(host)}"]


def text_flags(run: Run) -> list[str]:
    """Returns the flags with which a model that has no tokenizer takes conversations."""
    generator = models.TINY if run.tiny else models.SMALL_24B
    folder = run.folder / "text"
    models.write_tokenizer(folder, generator["vocab_size"])
    # A real reply starts with the space that the default template has here. A random one does
    # not, and would then never be found in the cache.
    formatter = {"bot_template": "{bot_name}:{message}\n"}
    (folder / "settings.json").write_text(json.dumps({"formatter": formatter}))
    return [f"--tokenizer={folder}", f"--config={folder / 'settings.json'}"]


def measure_chats(run: Run, headline: Headline, tier: bool) -> None:
    load = plan_load(run, headline, tier)
    model, flags = served_model(run, headline, sizes_pool=True)
    room = scaled_room(run, headline, load, tier)
    with serving(
        run, model, headline.profile, *flags, *room, *text_flags(run)
    ) as server:
        start = {"model": model, "profile": headline.profile, "flags": room}
        run.save("start", start | {"seconds": server.start_seconds.copy()})
        window = load.mean_window + load.step // 2
        profile = [BORA, "profile", "--addr", server.address]
        profile += workload_flags(load.best_of, window, load.output_tokens)
        profile += ["--turns=1", f"--think={load.think}"]
        profile += [f"--turn-tokens={load.output_tokens + 16}"]
        profile += [f"--truncate-step={load.step}"]
        profile += ["--batches", ",".join(map(str, load.sizes))]
        profile += ["--summary", str(run.result_path("batches"))]
        subprocess.run(profile, check=True)
        metrics = read_metrics(server)
    for name in ("hit_tokens_total", "idle_seconds"):
        series = f'bora_prefix_cache_{name}{{tier="%s"}}'
        run.save(name, {t: metrics[series % t] for t in ("device", "host")})
