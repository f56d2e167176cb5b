"""Notes the ids of each batch that a trainer learns from, in OUTPUT_DIR.seen.jsonl.

Python imports this at start-up when its folder is on PYTHONPATH, so it reaches the processes that
`trl` starts. It waits for transformers to be imported, since most of them never need it.
"""

import importlib.abc
import importlib.machinery
import json
import sys
from types import ModuleType
from typing import Any


def watch(trainer_class: Any) -> None:
    step = trainer_class.training_step

    def training_step(
        self: Any, model: Any, batch: Any, *more: Any, **named: Any
    ) -> Any:
        with open(f"{self.args.output_dir}.seen.jsonl", "a") as seen:
            rows = [
                {key: batch[key][row][shown.bool()].tolist() for key in batch}
                for row, shown in enumerate(batch["attention_mask"])
            ]
            # Both trainers put all the chosen rows before the rejected ones.
            half = len(rows) // 2
            for pair in zip(rows[:half], rows[half:], strict=True):
                print(json.dumps(pair), file=seen)
        return step(self, model, batch, *more, **named)

    trainer_class.training_step = training_step


class Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        watch(module.Trainer)


class Finder(importlib.abc.MetaPathFinder):
    def find_spec(
        self, name: str, path: Any, target: Any = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != "transformers.trainer":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        assert spec and spec.origin
        spec.loader = Loader(name, spec.origin)
        return spec


sys.meta_path.insert(0, Finder())
