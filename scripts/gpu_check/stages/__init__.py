"""The stages, with what matters most first in each run."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from . import doctor, live, logits, machine, profiles, pytorch
from .run import Run


@dataclass(frozen=True)
class Stage:
    seconds: int
    work: Callable[[Run], None]
    # The earlier stages whose results it uses.
    needs: tuple[str, ...] = ()


def headline(seconds: int, model: profiles.Headline) -> dict[str, Stage]:
    work = partial(profiles.unranked, headline=model)
    return {model.stage: Stage(seconds, work)}


def live_chats(model: profiles.Headline) -> dict[str, Stage]:
    room = live.room_stage(model)
    stages = {room: Stage(45, partial(live.measure_room, headline=model))}
    for side, tier in (("on", True), ("off", False)):
        work = partial(live.measure_chats, headline=model, tier=tier)
        stages[f"live-{model.name}-tier-{side}"] = Stage(92, work, (room,))
    return stages


# Nothing before the headlines tunes, so they start as on a new machine.
SERVING = {
    **headline(105, profiles.SMALL_24B),
    **headline(85, profiles.NEMO_12B),
    "profile-ranked": Stage(60, profiles.ranked, (profiles.SMALL_24B.stage,)),
    **{
        f"compare-{feature}": Stage(
            45 if switch.retunes else 25,
            partial(profiles.switched, feature=feature),
            (profiles.NEMO_12B.stage,),
        )
        for feature, switch in profiles.SWITCHES.items()
    },
}

RACY_PARTS = "^forward/|best-of-8|mixed-settings|long-k"
KERNELS = {
    "kernels": Stage(55, doctor.kernels),
    "logits": Stage(70, logits.compare_logprobs),
    "scores": Stage(40, logits.compare_scores),
    "products-s0": Stage(95, partial(doctor.products, profile="s0")),
    "products-q4": Stage(105, partial(doctor.products, profile="q4")),
    "memcheck": Stage(35, partial(doctor.sanitize, tool="memcheck", only=".")),
    "racecheck": Stage(25, partial(doctor.sanitize, tool="racecheck", only=RACY_PARTS)),
    "pytorch": Stage(45, pytorch.time_pytorch),
    "products-none": Stage(25, partial(doctor.products, profile="none")),
}

LIVE = live_chats(profiles.SMALL_24B) | live_chats(profiles.NEMO_12B)

# The first nvidia-smi waits for the driver to start.
STAGES = {"machine": Stage(15, machine.describe), **SERVING, **KERNELS, **LIVE}
RUNS = {"1": ["machine", *SERVING], "2": ["machine", *KERNELS], "3": ["machine", *LIVE]}


def with_needs(chosen: Iterable[str]) -> list[str]:
    wanted = {name for stage in chosen for name in (stage, *STAGES[stage].needs)}
    return [name for name in STAGES if name in wanted]
