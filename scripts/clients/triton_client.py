"""The tritonclient package, which sends binary tensors over HTTP and gRPC."""

import unittest
from typing import Any

import numpy as np
import tritonclient.grpc
import tritonclient.http
from case import AUTHORIZATION, MODEL, SEED, Case, grpcurl
from tritonclient.utils import InferenceServerException

CASE = Case.current()


def greedy(text: str) -> Any:
    """Returns two tokens, by way of Bora's own protocol."""
    params = {"temperature": 0, "max_output_tokens": 2}
    request = {"text": text, "generation_params": params}
    return grpcurl(CASE.grpc, "bora.v1.Inference/Predict", request)[0]["text"]


class Triton(unittest.TestCase):
    def check(self, transport: Any, address: str) -> None:
        def infer(texts: list[str], **parameters: float) -> Any:
            tensor = transport.InferInput("text_input", [len(texts)], "BYTES")
            tensor.set_data_from_numpy(np.array(texts, dtype=object))
            result = client.infer(
                MODEL, [tensor], parameters=parameters, headers=dict(AUTHORIZATION)
            )
            return [text.decode() for text in result.as_numpy("text_output")]

        with transport.InferenceServerClient(address) as client:
            self.assertTrue(client.is_server_live())
            self.assertTrue(client.is_server_ready())
            self.assertTrue(client.is_model_ready(MODEL, "1"))
            metadata = client.get_model_metadata(MODEL, headers=dict(AUTHORIZATION))
            self.assertIn("text_input", str(metadata))

            self.assertEqual(infer([CASE.model_input], seed=SEED), [CASE.text_reply])
            texts = ["1, 2, 3,", "7, 8,"]
            counts = infer(texts, temperature=0.0, max_tokens=2)
            self.assertEqual(counts, [greedy(text) for text in texts])
            self.assertNotEqual(counts[0], counts[1])
            with self.assertRaisesRegex(InferenceServerException, "top_p: "):
                infer(["Hi"], top_p=1.5)

    def test_http(self) -> None:
        self.check(tritonclient.http, CASE.http)

    def test_grpc(self) -> None:
        self.check(tritonclient.grpc, CASE.grpc)
