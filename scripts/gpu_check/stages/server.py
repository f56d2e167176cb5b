"""A `bora serve` on loopback, for as long as a stage needs it."""

import contextlib
import json
import socket
import subprocess
import threading
import time
import urllib.request
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from .run import BORA, Run


def call(url: str, body: dict[str, Any] | None = None) -> bytes:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        request
    ) as response:
        return bytes(response.read())


@dataclass
class Server:
    """A ready server. It answers HTTP and gRPC at the address."""

    address: str
    # How long each phase of its start-up took, by the phase's message in its log.
    start_seconds: dict[str, float]


def read_metrics(server: Server) -> dict[str, float]:
    """Returns each series by its name, which includes its labels."""
    lines = call(f"http://{server.address}/metrics").decode().splitlines()
    samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {series: float(value) for series, value in samples}


def follow_log(lines: Iterable[str], start_seconds: dict[str, float]) -> None:
    """Notes a server's phases, and passes on all but the thousands of lines about good requests."""
    for line in lines:
        record = json.loads(line) if line.startswith('{"time"') else {}
        if "took" in record:
            # A reward model repeats some of the phases.
            phase = record["msg"]
            start_seconds[phase] = start_seconds.get(phase, 0) + record["took"] / 1e9
        if record.get("code") not in ("OK", "Canceled"):
            print(line, end="")


@contextlib.contextmanager
def serving(run: Run, model: str, profile: str, *flags: str) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = Server(f"127.0.0.1:{listener.getsockname()[1]}", {})
    command = [BORA, "serve", "--model", model, "--profile", profile, *flags]
    command += ["--device", run.device, "--log-format", "json"]
    command += ["--http", server.address, "--grpc", "127.0.0.1:0"]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    follower = threading.Thread(
        target=follow_log, args=(process.stderr, server.start_seconds)
    )
    follower.start()
    try:
        while True:
            if process.poll() is not None:
                raise RuntimeError(
                    f"bora serve exited with status {process.returncode}"
                )
            with contextlib.suppress(OSError):
                call(f"http://{server.address}/health")
                break
            time.sleep(0.05)
        yield server
    finally:
        process.terminate()
        process.wait()
        follower.join()
