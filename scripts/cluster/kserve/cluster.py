"""What the KServe checks share: kubectl, requests, and a namespace as the manual sets one up."""

import json
import os
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

KEY = "the-key-of-this-check"
# The shipped files ask for a GPU, and for more memory than the node has.
SMALL = {
    "requests": {"cpu": "10m", "memory": "64Mi"},
    "limits": {"cpu": "1", "memory": "1Gi"},
}
STARTED = time.monotonic()

T = TypeVar("T")


def shown(fact: str) -> None:
    print(f"{time.monotonic() - STARTED:4.0f} s  {fact}")


def until(what: str, attempt: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + 300
    while not (result := attempt()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.5)
    return result


def run(*command: str, stdin: str = "", env: dict[str, str] | None = None) -> str:
    done = subprocess.run(
        command,
        input=stdin,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, f"{' '.join(command)}:\n{done.stdout}{done.stderr}"
    return done.stdout


def call(url: str, body: Any = None, key: str | None = KEY) -> tuple[int, str]:
    headers = {"Content-Type": "application/json"} | (
        {"Authorization": f"Bearer {key}"} if key else {}
    )
    request = urllib.request.Request(
        url, None if body is None else json.dumps(body).encode(), headers
    )
    try:
        with urllib.request.urlopen(request, timeout=120) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()


@dataclass
class Namespace:
    name: str

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        return run("kubectl", "--namespace", self.name, *arguments, stdin=stdin)

    def get(self, *arguments: str) -> Any:
        return json.loads(self.kubectl("get", *arguments, "--output=json"))

    def apply(self, *objects: Any) -> None:
        self.kubectl(
            "apply",
            "--filename=-",
            stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}),
        )

    def read(self, path: str) -> Any:
        """Returns the last object of a file."""
        documents = Path(path).read_text().split("\n---\n")
        arguments = [
            "create",
            "--dry-run=client",
            "--validate=false",
            "--output=json",
            "--filename=-",
        ]
        return json.loads(self.kubectl(*arguments, stdin=documents[-1]))

    def pods(self, service: str) -> list[Any]:
        return self.get(
            "pods", f"--selector=serving.kserve.io/inferenceservice={service}"
        )["items"]

    def host(self, service: str) -> str:
        """The Service that KServe makes."""
        return f"{service}-predictor.{self.name}.svc.cluster.local"

    def await_route(self, service: str) -> None:
        def answers() -> bool:
            try:
                return call(f"http://{self.host(service)}/health")[0] == 200
            except OSError:
                return False

        until(f"a route to {service}", answers)

    def create_secret(self, name: str, entries: dict[str, str]) -> None:
        self.apply(
            {
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": name},
                "stringData": entries,
            }
        )

    def set_up(self) -> None:
        """Enforces the restricted pod standard, and adds the runtime and the account `reader` for the bucket."""
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        runtime = self.read("deploy/kserve/runtime.yaml")
        runtime["spec"]["containers"][0]["image"] = "localhost/bora:cpu"
        bucket = {
            "serving.kserve.io/s3-endpoint": os.environ[
                "AWS_ENDPOINT_URL"
            ].removeprefix("http://"),
            "serving.kserve.io/s3-usehttps": "0",
        }
        self.apply(
            {
                "apiVersion": "v1",
                "kind": "Namespace",
                "metadata": {"name": self.name, "labels": labels},
            },
            runtime,
            {
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": "bucket", "annotations": bucket},
                "stringData": {
                    name: os.environ[name]
                    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
                },
            },
            {
                "apiVersion": "v1",
                "kind": "ServiceAccount",
                "metadata": {"name": "reader"},
                "secrets": [{"name": "bucket"}],
            },
        )
        until(
            "the default account",
            lambda: self.kubectl("get", "serviceaccount/default", "--ignore-not-found"),
        )
