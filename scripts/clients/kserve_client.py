"""The kserve package: V1, and V2 over HTTP and gRPC."""

import json
import unittest

from case import AUTHORIZATION, CONVERSATION, MODEL, SEED, Case
from kserve import (
    InferenceGRPCClient,
    InferenceRESTClient,
    InferInput,
    InferRequest,
    RESTConfig,
)

CASE = Case.current()
URL = f"http://{CASE.http}"


def infer_request() -> InferRequest:
    tensor = InferInput("text_input", [1], "BYTES", data=[CASE.model_input])
    return InferRequest(MODEL, [tensor], parameters={"seed": SEED})


class KServe(unittest.IsolatedAsyncioTestCase):
    async def test_v1(self) -> None:
        async with InferenceRESTClient(RESTConfig(protocol="v1")) as client:
            accept = {"accept": "application/json"}
            self.assertTrue(await client.is_server_live(URL, headers=accept))
            self.assertTrue(await client.is_model_ready(URL, MODEL))
            body = {"instances": [CONVERSATION], "parameters": {"seed": SEED}}
            reply = await client.infer(URL, body, MODEL, AUTHORIZATION)
        self.assertEqual(reply["predictions"], [CASE.reply])
        self.assertEqual(reply["details"][0]["ranked_by"], "logprob")

    async def test_v2_over_http(self) -> None:
        async with InferenceRESTClient(RESTConfig(protocol="v2")) as client:
            self.assertTrue(await client.is_server_live(URL))
            self.assertTrue(await client.is_server_ready(URL))
            self.assertTrue(await client.is_model_ready(URL, MODEL))
            reply = await client.infer(URL, infer_request(), MODEL, dict(AUTHORIZATION))
        self.assertEqual(
            reply.get_output_by_name("text_output").data, [CASE.text_reply]
        )
        (details,) = json.loads(reply.parameters["details"])
        self.assertIn(details["finish_reason"], ["stop", "length"])

    async def test_v2_over_grpc_on_the_http_port(self) -> None:
        async with InferenceGRPCClient(CASE.http) as client:
            self.assertTrue(await client.is_server_ready())
            self.assertTrue(await client.is_model_ready(MODEL))
            reply = await client.infer(
                infer_request(), headers=[*AUTHORIZATION.items()]
            )
        output = reply.get_output_by_name("text_output").as_numpy()
        self.assertEqual(output.tolist(), [CASE.text_reply.encode()])
