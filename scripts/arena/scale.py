"""Time a large arena through its commands and HTTP, for each binary in turn. Linux only.

scale.py [--submissions N] [--battles N] [--seconds S] BORA...

The first binary writes the records that all start from, so name the oldest first.
Every submission is one endpoint here that answers at once, and any two may have met.
"""

import argparse
import http.client
import json
import os
import random
import resource
import shutil
import subprocess
import tempfile
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from arena_process import Arena

CHAT = {"messages": [{"role": "user", "content": "Hi"}]}
IDLE_SECONDS = 10


class Endpoint(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"choices": [{"message": {"content": "Hello"}}]}')

    def log_message(self, format: str, *args: object) -> None:
        pass


def run(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).strip()


def write_battles(path: Path, ids: list[str], count: int) -> None:
    dice = random.Random(path.name)
    strengths = random.Random(0)
    rating = {name: strengths.gauss(0, 100) for name in ids}
    with path.open("w") as file:
        print("id,winner,loser,tie", file=file)
        for _ in range(count):
            a, b = dice.sample(ids, 2)
            if dice.random() > 1 / (1 + 10 ** ((rating[b] - rating[a]) / 400)):
                a, b = b, a
            print(f"{dice.getrandbits(128):x},{a},{b},{dice.random() < 0.1}", file=file)


def time_import(binary: str, label: str, file: Path) -> None:
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    run(binary, "battles", "import", file)
    after, took = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic() - start
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"  {label}: {took:.1f} s, {cpu:.1f} s of CPU", flush=True)


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def play(address: str, seconds: float) -> None:
    """One user battles and votes, some 100 times a second, so refits never stop."""
    times: dict[str, list[float]] = defaultdict(list)
    connection = http.client.HTTPConnection(address, timeout=600)

    def timed(name: str, path: str, body: object = None) -> Any:
        method, data = ("POST", json.dumps(body).encode()) if body else ("GET", None)
        start = time.perf_counter()
        connection.request(method, path, data)
        response = connection.getresponse()
        answer = response.read()
        times[name].append(1000 * (time.perf_counter() - start))
        assert response.status == 200, answer
        return json.loads(answer)

    end = time.monotonic() + seconds
    while time.monotonic() < end:
        battle = timed("battle", "/v1/battles", CHAT)["battle_id"]
        # A pause of any length lets a vote, and not only a battle, meet a refit's start.
        time.sleep(random.uniform(0, 0.01))
        timed("vote", f"/v1/battles/{battle}/vote", {"choice": random.choice("ab")})
        # This does no work, so its time is what the machine's other load costs.
        timed("health", "/health")
        if len(times["vote"]) % 25 == 1:
            timed("leaderboard", "/v1/leaderboard")
    for name, taken in times.items():
        taken.sort()
        p50, p99 = taken[len(taken) // 2], taken[len(taken) * 99 // 100]
        figures = f"p50 {p50:.1f}, p99 {p99:.1f}, max {taken[-1]:.1f} ms"
        print(f"    {name}: {figures} of {len(taken)}", flush=True)


def measure(binary: str, folder: Path, seconds: float) -> dict[str, float]:
    print(binary)
    time_import(binary, "import", folder / "many.csv")
    start = time.monotonic()
    with closing(Arena(binary=binary)) as arena:
        print(f"  arena's start: {time.monotonic() - start:.1f} s")
        with closing(http.client.HTTPConnection(arena.address)) as connection:
            connection.request("GET", "/v1/leaderboard")
            board = json.load(connection.getresponse())["submissions"]
        before = cpu_seconds(arena.process.pid)
        time.sleep(IDLE_SECONDS)
        idle = (cpu_seconds(arena.process.pid) - before) / IDLE_SECONDS
        print(f"  idle: {idle:.1%} of a core\n  with votes:", flush=True)
        play(arena.address, seconds)
        print("  with votes, while another process imports 10 battles and rates:")
        with ThreadPoolExecutor() as pool:
            label, few = "  that import", folder / "few.csv"
            importing = pool.submit(time_import, binary, label, few)
            play(arena.address, seconds / 4)
            importing.result()
    return {place["submission_id"]: place["celo_rating"] or 0 for place in board}


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("binaries", nargs="+")
    parser.add_argument("--submissions", type=int, default=1000)
    parser.add_argument("--battles", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=float, default=20)
    options = parser.parse_args()
    os.environ.pop("BORA_API_KEY", None)
    endpoint = ThreadingHTTPServer(("127.0.0.1", 0), Endpoint)
    threading.Thread(target=endpoint.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{endpoint.server_port}"

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["XDG_DATA_HOME"] = str(folder / "start")
        add = ("submissions", "add", "--url", url, "--model", "mistral-small-tune")
        ids = [run(options.binaries[0], *add) for _ in range(options.submissions)]
        write_battles(folder / "many.csv", ids, options.battles)
        write_battles(folder / "few.csv", ids, 10)
        first: dict[str, float] = {}
        for number, binary in enumerate(options.binaries):
            data = shutil.copytree(folder / "start", folder / str(number))
            os.environ["XDG_DATA_HOME"] = str(data)
            ratings = measure(binary, folder, options.seconds)
            first = first or ratings
            apart = max(abs(ratings[name] - first[name]) for name in first)
            print(f"  ratings are within {apart:.2f} points of the first binary's")


if __name__ == "__main__":
    main()
