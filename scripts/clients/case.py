"""What run.py shares with the client modules."""

import json
import os
import random
import subprocess
from dataclasses import dataclass
from typing import Any

CASE_VARIABLE = "BORA_CLIENT_CASE"
# The name has a slash, as hub ids do.
MODEL = "checked/model"
KEY = "client-test-key"
AUTHORIZATION = {"authorization": f"Bearer {KEY}"}
SEED = 7


# Turns are drawn from these. A model copies turns that repeat in a pattern, and its
# reply would then be the same under any seed.
_WHO = "keeper,fisherman,old captain,baker's boy,priest,customs officer,cook,pilot"
_DID = "found,lost,mended,sold,painted,buried,borrowed,dreamed of"
_WHAT = "brass lantern,torn sail,silver key,rowing boat,barrel of oil,sea chart"
_WHEN = "at dawn,last winter,in the storm,on market day,before the flood,at low tide"


def _turn(number: int) -> dict[str, str]:
    draw = random.Random(number)

    def sentence() -> str:
        parts = (draw.choice(p.split(",")) for p in (_WHO, _DID, _WHAT, _WHEN))
        return "The {} {} a {} {}.".format(*parts)

    message = " ".join(sentence() for _ in range(3))
    if number % 2 == 0:
        return {"sender": "Mara", "message": message}
    return {"sender": "Traveller", "message": message}


CONVERSATION: dict[str, Any] = {
    "memory": "Mara keeps the lighthouse and speaks plainly.",
    "prompt": "A traveller walks the coast with Mara.",
    "bot_name": "Mara",
    "user_name": "Traveller",
    "chat_history": [_turn(number) for number in range(40)],
}


@dataclass(frozen=True)
class Case:
    """A running server, and its reply to CONVERSATION under SEED."""

    http: str
    grpc: str
    max_input_tokens: int
    # The formatted conversation, for the protocols that take only text.
    model_input: str = ""
    reply: str = ""
    # The reply to model_input. It is one of the same candidates, but may be another:
    # only in a conversation does one that copies earlier messages rank last.
    text_reply: str = ""

    @staticmethod
    def current() -> "Case":
        return Case(**json.loads(os.environ[CASE_VARIABLE]))


def grpcurl(address: str, method: str, request: dict[str, Any]) -> list[Any]:
    """Calls a method by reflection, and returns its responses."""
    command = ["grpcurl", "-plaintext", "-H", f"authorization: Bearer {KEY}"]
    done = subprocess.run(
        [*command, "-d", "@", address, method],
        input=json.dumps(request),
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode != 0:
        raise RuntimeError(done.stderr)
    responses, rest = [], done.stdout
    while rest := rest.lstrip():
        response, end = json.JSONDecoder().raw_decode(rest)
        responses.append(response)
        rest = rest[end:]
    return responses
