"""`bora submit`, and what follows it, through KServe's controller."""

import json
import os
import re
import subprocess
from pathlib import Path
from typing import Any

import services
from cluster import KEY, SMALL, Namespace, call, run, shown, until

PROFILED, INPUT_TOKENS = 4, 64


class Submitter:
    """A user with only the rights that the manual lists, and so none to read Secrets."""

    def __init__(self, namespace: Namespace, work: Path) -> None:
        self.namespace, self.work = namespace, work
        for role, rights in {
            "services": [
                "--verb=get,create,patch,delete",
                "--resource=inferenceservices.serving.kserve.io",
            ],
            "pods": ["--verb=get,list", "--resource=pods,pods/log"],
        }.items():
            namespace.kubectl("create", "role", role, *rights)
            namespace.kubectl(
                "create", "rolebinding", role, f"--role={role}", "--user=submitter"
            )
        config = json.loads(run("kubectl", "config", "view", "--raw", "--output=json"))
        config["users"][0]["user"]["as"] = "submitter"
        (work / "submitter.json").write_text(json.dumps(config))
        self.env = {"KUBECONFIG": str(work / "submitter.json"), "BORA_API_KEY": KEY}

        bucket = {
            name: value for name, value in os.environ.items() if name.startswith("AWS_")
        }
        # The unknown exporter gives the server something to warn of.
        namespace.create_secret(
            "bora", bucket | {"api-key": KEY, "OTEL_TRACES_EXPORTER": "unheard-of"}
        )

    def bora(self, *arguments: str) -> str:
        return run("bora", *arguments, env=self.env)

    def write(self, name: str, reward_model: str = "logprob", **deployment: Any) -> str:
        place = {
            "kind": "kserve",
            "namespace": self.namespace.name,
            "service_account": "reader",
            "storage_container": "bora",
            "resources": SMALL,
            "url": "http://" + self.namespace.host("{id}"),
            "args": ["--threads=1"],
            "ready_timeout": 300,
        }
        submission = {
            "name": name,
            "model_repo": os.path.abspath("internal/testkit/testmodel/tiny-mistral"),
            "calibrate": "off",
            "storage": "s3://models/submitted",
            "reward_model": reward_model,
            "generation_params": {
                "best_of": 4,
                "max_input_tokens": INPUT_TOKENS,
                "max_output_tokens": 8,
            },
            "formatter": {"response_template": "{bot_name} says:"},
            "stress": {"samples": 1},
            "profiler": {"batches": [1], "samples": PROFILED, "warmup": 0},
            "deployment": place | deployment,
        }
        path = self.work / f"{name}.json"
        path.write_text(json.dumps(submission))
        return str(path)

    def fails(self, path: str, *words: str, **env: str) -> str:
        """Returns the stages' output, of a submission that fails with these words and before its time-out."""
        done = subprocess.run(
            ["bora", "submit", path],
            env=os.environ | self.env | env,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 1 and "ready_timeout" not in done.stderr, done
        assert all(word in done.stderr for word in words), done
        return done.stdout

    def record(self, name: str) -> Any:
        (folder,) = (self.work / "data/bora/submissions").glob(f"{name}-*")
        return json.loads(self.bora("submissions", "show", folder.name, "--json"))


def check_early_refusals(user: Submitter) -> None:
    administrator = os.environ["KUBECONFIG"]
    keyless = user.write("keyless", secret="absent")
    stages = user.fails(
        keyless,
        'Secret "absent"',
        "create secret generic absent",
        KUBECONFIG=administrator,
    )
    stages += user.fails(
        user.write("stranger"),
        "set BORA_API_KEY",
        KUBECONFIG=administrator,
        BORA_API_KEY="another",
    )
    stages += user.fails(
        user.write("misspelt", resources={"limts": {"cpu": "1"}}), "limts"
    )
    assert stages == "", stages
    shown(
        "a missing Secret, a wrong key and a wrong manifest are refused before any stage"
    )

    user.fails(
        user.write("unplaced", storage_container="absent"),
        'ClusterStorageContainer "absent" not found',
    )
    shown("a pod that the cluster refuses fails its submission")


def check_a_secret_that_only_the_pod_misses(user: Submitter) -> None:
    assert "warning" not in user.fails(
        user.write("unread", secret="absent"), 'secret "absent" not found'
    )
    shown("a user who may not read Secrets hears of the missing one from the pod")


def check_a_failed_load(user: Submitter) -> None:
    user.fails(
        user.write("broken", reward_model="s3://models/tiny-mistral"),
        "kserve-container ended with status 1",
    )
    failure = user.record("broken")["failure"]
    assert "not a sequence classifier" in failure and "level=" not in failure, failure
    shown(f"a server that cannot load leaves Bora's error in the record: {failure}")


def check_a_whole_life(user: Submitter, fleet: Namespace) -> None:
    namespace = user.namespace
    user.bora(
        "submit",
        user.write("ranked", reward_model="s3://models/fixtures/mistral-classifier"),
    )
    record = user.record("ranked")
    name, url = record["submission_id"], record["deployment"]["url"]
    assert (record["status"], record["health"], record["ranked_by"]) == (
        "deployed",
        "up",
        "classifier",
    ), record
    assert call(f"{url}/v1/completions", {"prompt": "It was a"}, key=None)[0] == 401
    (pod,) = namespace.pods(name)
    (container,) = pod["spec"]["containers"]
    assert (
        container["lifecycle"]["preStop"]["sleep"]
        and pod["spec"]["terminationGracePeriodSeconds"] == 60
    ), pod
    shown(f"{name} is deployed, and needs its key")

    assert any("unheard-of" in warning["message"] for warning in record["warnings"]), (
        record
    )
    metrics = call(f"{url}/metrics")[1]
    (scored,) = map(
        int, re.findall(r'bora_lane_prompt_tokens_total{lane="reward"} (\d+)', metrics)
    )
    assert (
        record["latencies"][0]["requests"] == PROFILED
        and scored >= PROFILED * INPUT_TOKENS
    ), (scored, record)
    shown(
        f"its record has the pod's warning, and its reward model has read the profile's requests: {scored} tokens"
    )

    fleet.await_route(services.NAME)
    other = [
        "--url",
        f"http://{fleet.host(services.NAME)}/v1",
        "--model",
        services.NAME,
        "--api-key-env",
        "BORA_API_KEY",
    ]
    user.bora(
        "submissions", "add", *other, "--params", '{"max_tokens": 8, "min_tokens": 4}'
    )
    replies = vote_in_the_arena(user)
    (pair,) = map(
        json.loads, user.bora("battles", "export", "--dpo", name).splitlines()
    )
    assert pair["prompt"].endswith("Bo: Wait!\nAnn says:"), pair
    assert [pair["chosen"].strip(), pair["rejected"].strip()] == replies, (
        pair,
        replies,
    )
    shown(
        "the arena reaches it with the key, and the vote is exported for DPO with the settings in its bucket"
    )

    user.bora("submissions", "teardown", name)
    assert user.record("ranked")["status"] == "torndown"
    kinds = (
        "inferenceservices,deployments,services,ingresses,horizontalpodautoscalers,pods"
    )
    until(
        "the service's removal",
        lambda: name not in namespace.kubectl("get", kinds, "--output=name"),
    )
    shown("its teardown leaves nothing in the cluster")


def vote_in_the_arena(user: Submitter) -> list[str]:
    """Returns the chosen reply, and the other."""
    command = [
        "bora",
        "arena",
        "--http=127.0.0.1:0",
        "--keep-conversations",
        "--log-level=warn",
    ]
    with subprocess.Popen(
        command, env=os.environ | user.env, stdout=subprocess.PIPE, text=True
    ) as arena:
        try:
            assert arena.stdout
            battles = (
                f"http://{arena.stdout.readline().split('=')[1].strip()}/v1/battles"
            )
            chat = {
                "bot_name": "Ann",
                "user_name": "Bo",
                "chat_history": [{"sender": "Bo", "message": "Wait!"}],
            }

            def draw() -> Any:
                """The tiny model may give a blank reply, which makes no battle."""
                drawn = json.loads(call(battles, chat)[1])
                return (
                    drawn
                    if drawn.get("battle_id") and len(set(drawn["replies"])) == 2
                    else None
                )

            battle = until("a battle", draw)
            assert (
                call(f"{battles}/{battle['battle_id']}/vote", {"choice": "a"})[0] == 200
            )
            return battle["replies"]
        finally:
            arena.terminate()
