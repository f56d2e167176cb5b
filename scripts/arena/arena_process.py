"""Run bin/bora, on the records and with the key that the environment names."""

import json
import os
import subprocess
import urllib.request
from typing import Any

BORA = "bin/bora"


def bora(*arguments: str) -> str:
    return subprocess.check_output([BORA, *arguments], text=True)


def call(url: str, body: object = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    headers = {"Authorization": f"Bearer {os.environ['BORA_API_KEY']}"}
    request = urllib.request.Request(url, data, headers)
    with urllib.request.urlopen(request, timeout=120) as response:
        return json.load(response)


class Arena:
    """`bora arena` on a loopback port, which it keeps when it is started again."""

    def __init__(self, *flags: str, binary: str = BORA) -> None:
        self.command = [binary, "arena", "--log-level=warn", *flags]
        self.start("127.0.0.1:0")

    def start(self, address: str) -> None:
        command = [*self.command, f"--http={address}"]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        assert self.process.stdout
        with self.process.stdout as output:
            self.address = output.readline().strip().split("http=")[1]
        self.url = f"http://{self.address}/"

    def crash(self) -> None:
        self.process.kill()
        self.process.wait()
        self.start(self.address)

    def close(self) -> None:
        self.process.terminate()
        assert self.process.wait() == 0
