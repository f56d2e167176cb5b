"""The files in deploy/kserve, under KServe's controller."""

import contextlib
import glob
import http.client
import json
import subprocess
import threading
import urllib.parse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from cluster import KEY, SMALL, Namespace, call, shown, until

FILE = "deploy/kserve/standard/mistral-nemo-12b-l40s.yaml"
NAME = "mistral-nemo-12b"


def has_our_downloader(namespace: Namespace, service: str) -> bool:
    (pod,) = until(f"a pod of {service}", lambda: namespace.pods(service))
    (downloader,) = pod["spec"]["initContainers"]
    return any(
        variable["name"] == "STORAGE_ALLOW_PATTERNS" for variable in downloader["env"]
    )


def check_the_shipped_files(namespace: Namespace) -> None:
    """No node has a GPU, so these pods are made and admitted, but never start."""
    namespace.set_up()
    namespace.kubectl("apply", "--dry-run=server", "--filename=deploy/kserve")
    namespace.kubectl("apply", "--filename=deploy/kserve/standard")
    for name in (
        namespace.read(path)["metadata"]["name"]
        for path in glob.glob("deploy/kserve/standard/*")
    ):
        assert has_our_downloader(namespace, name), name
    shown(
        "KServe accepts every shipped file, and the Standard ones' pods meet the restricted standard"
    )

    # No other storage container is installed, so KServe would choose ours if it matched at all.
    namespace.kubectl(
        "label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce-"
    )
    uris = {
        "s3": "s3://models/bora/",
        "gs": "gs://models/theirs",
        "hf": "hf://mistralai/Mistral-Nemo-Instruct-2407",
    }
    theirs = namespace.read(FILE)
    del theirs["spec"]["predictor"]["storageContainerName"]
    for name, uri in uris.items():
        (
            theirs["metadata"]["name"],
            theirs["spec"]["predictor"]["model"]["storageUri"],
        ) = name, uri
        namespace.apply(theirs)
    for name in uris:
        assert not has_our_downloader(namespace, name), name
    shown("another team's s3://, gs:// and hf:// models do not get our downloader")


def check_a_standard_service(namespace: Namespace, work: Path) -> None:
    service = namespace.read(FILE)
    predictor = service["spec"]["predictor"]
    del predictor["nodeSelector"]
    predictor["serviceAccountName"] = "reader"
    predictor["model"] |= {
        "storageUri": "bora+s3://models/tiny-mistral/",
        "resources": SMALL,
    }
    predictor["model"]["args"] += ["--calibrate=off", "--threads=1"]
    namespace.kubectl(
        "apply", "--filename=-", stdin=Path(FILE).read_text().split("\n---\n")[0]
    )
    namespace.apply(service)

    # KEDA does not run here, so this does its part.
    until("the first pod", lambda: namespace.pods(NAME))
    namespace.kubectl("scale", "--replicas=2", f"deployment/{NAME}-predictor")
    until(
        "word of the missing Secret",
        lambda: 'secret \\"bora\\" not found' in json.dumps(namespace.pods(NAME)),
    )
    shown("without its Secret a pod does not start, and says why")
    namespace.create_secret("bora", {"api-key": KEY})
    namespace.kubectl(
        "rollout", "status", "--timeout=300s", f"deployment/{NAME}-predictor"
    )
    namespace.kubectl(
        "wait", "--for=condition=Ready", "--timeout=300s", f"inferenceservice/{NAME}"
    )

    namespace.await_route(NAME)
    url = f"http://{namespace.host(NAME)}/v1/models/{NAME}:predict"
    request = {
        "instances": ["It was a"],
        "parameters": {"best_of": 8, "max_tokens": 8, "seed": 1},
    }
    assert call(url, request, key=None)[0] == 401
    status, reply = call(url, request)
    assert status == 200 and json.loads(reply)["predictions"][0], reply
    files = namespace.kubectl(
        "exec", f"deployment/{NAME}-predictor", "--", "ls", "/mnt/models"
    ).split()
    assert "model.safetensors" in files and "consolidated.safetensors" not in files, (
        files
    )
    shown(
        "the Standard service fetches only what Bora reads, and answers only with its key"
    )

    (trigger,) = namespace.get(f"scaledobject/{NAME}-predictor")["spec"]["triggers"]
    assert (
        trigger["type"] == "prometheus" and trigger["metadata"]["threshold"] == "24"
    ), trigger
    (server,) = namespace.pods(NAME)[0]["spec"]["containers"]
    assert server["terminationMessagePolicy"] == "FallbackToLogsOnError", server
    old = {pod["metadata"]["name"] for pod in namespace.pods(NAME)}
    with prometheus(namespace, work), load(namespace.host(NAME)) as outcomes:
        # The update is the manual's for named keys.
        predictor["volumes"].append(
            {"name": "keys", "secret": {"secretName": "bora-keys"}}
        )
        predictor["model"]["args"].append("--api-keys=/etc/bora-keys/keys.yaml")
        predictor["model"]["volumeMounts"].append(
            {"name": "keys", "mountPath": "/etc/bora-keys"}
        )
        namespace.create_secret(
            "bora-keys", {"keys.yaml": f"[{{name: app, key: named-{KEY}}}]"}
        )
        namespace.apply(service)
        busy = until(
            "a load in KEDA's query", lambda: evaluate(trigger["metadata"]["query"])
        )
        shown(
            f"the query that KServe gave to KEDA counts {busy:.0f} requests in Prometheus"
        )
        until(
            "the old pods' end",
            lambda: not old & {pod["metadata"]["name"] for pod in namespace.pods(NAME)},
        )
    assert len(old) == len(namespace.pods(NAME)) == 2, (
        "the update changed the number of replicas"
    )
    assert outcomes.keys() == {"new: answered", "kept-alive: answered"}, outcomes
    assert call(url, request, key=f"named-{KEY}")[0] == 200
    shown(
        f"a rolling update of two replicas to named keys lost nothing: {dict(outcomes)}"
    )


@contextlib.contextmanager
def load(host: str) -> Iterator[Counter[str]]:
    """Clients stream replies, over new and kept-alive connections, and never retry."""
    outcomes: list[str] = []
    over = threading.Event()
    body = json.dumps(
        {"prompt": "It was a", "max_tokens": 64, "min_tokens": 64, "stream": True}
    )
    headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}

    def client(kind: str) -> None:
        connection = http.client.HTTPConnection(host, timeout=120)
        while not over.wait(0.05):
            try:
                connection.request("POST", "/v1/completions", body, headers)
                reply = connection.getresponse().read().decode()
                outcome = (
                    "answered"
                    if reply.endswith("[DONE]\n\n") and '"error"' not in reply
                    else reply[-200:]
                )
            except (OSError, http.client.HTTPException) as error:
                outcome = repr(error)
            outcomes.append(f"{kind}: {outcome}")
            if kind == "new" or outcome != "answered":
                connection.close()

    clients = [
        threading.Thread(target=client, args=[kind])
        for kind in ["new", "kept-alive"] * 2
    ]
    counts: Counter[str] = Counter()
    for thread in clients:
        thread.start()
    try:
        yield counts
    finally:
        over.set()
        for thread in clients:
            thread.join()
        counts.update(outcomes)


PROMETHEUS = "127.0.0.1:9490"


@contextlib.contextmanager
def prometheus(namespace: Namespace, work: Path) -> Iterator[None]:
    """It scrapes the pods that are there now, where their annotations tell it to."""
    targets = []
    for pod in namespace.pods(NAME):
        annotations = pod["metadata"]["annotations"]
        assert (
            annotations["prometheus.io/scrape"] == "true"
            and annotations["prometheus.io/path"] == "/metrics"
        )
        targets.append(f"{pod['status']['podIP']}:{annotations['prometheus.io/port']}")
    job = {
        "job_name": "pods",
        "scrape_interval": "200ms",
        "static_configs": [{"targets": targets}],
    }
    (work / "prometheus.json").write_text(json.dumps({"scrape_configs": [job]}))
    command = [
        "prometheus",
        "--config.file=prometheus.json",
        "--storage.tsdb.path=prometheus",
        "--log.level=error",
    ]
    with subprocess.Popen(
        [*command, f"--web.listen-address={PROMETHEUS}"], cwd=work
    ) as process:
        try:
            yield
        finally:
            process.kill()


def evaluate(query: str) -> float | None:
    """Returns the query's highest value so far."""
    highest = urllib.parse.quote(f"max_over_time(({query})[5m:100ms])")
    with contextlib.suppress(OSError):
        status, reply = call(
            f"http://{PROMETHEUS}/api/v1/query?query={highest}", key=None
        )
        assert status in (200, 503), reply
        # KEDA refuses more than one series.
        if status == 200 and (series := json.loads(reply)["data"]["result"]):
            (only,) = series
            return float(only["value"][1])
    return None
