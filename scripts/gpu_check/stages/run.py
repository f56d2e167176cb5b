"""What every stage is given."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

BORA = str(Path(__file__).resolve().parent.parent / "bora")
SKIPPED = 77  # The exit status of a stage that cannot run here.


def read_results(folder: Path) -> dict[str, Any]:
    """Returns a stage's JSON files by name, but for one that it died while writing."""
    results = {}
    for path in sorted(folder.glob("*.json")):
        try:
            results[path.stem] = json.loads(path.read_text())
        except json.JSONDecodeError:
            continue
    return results


@dataclass
class Run:
    tiny: bool
    device: str
    # The mean pause of a live chat, in seconds.
    think: float
    scratch: Path
    stage: str

    @property
    def torch_device(self) -> str:
        return "cpu" if self.tiny else self.device

    @property
    def folder(self) -> Path:
        """Every JSON file directly in it goes into the results, under its name."""
        return self.scratch / self.stage

    def result_path(self, name: str) -> Path:
        return self.folder / f"{name}.json"

    def save(self, name: str, result: dict[str, Any]) -> None:
        print(name, json.dumps(result), flush=True)
        self.result_path(name).write_text(json.dumps(result))

    def earlier(self, stage: str, name: str) -> dict[str, Any]:
        """Returns what an earlier stage saved under a name, which may be nothing."""
        return dict(read_results(self.scratch / stage).get(name, {}))


def skip(reason: str) -> NoReturn:
    print("skipped:", reason)
    sys.exit(SKIPPED)
