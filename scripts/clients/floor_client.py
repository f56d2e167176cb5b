"""The openai package, against a server whose floor no candidate passes."""

import unittest
from typing import Any

import openai
from case import KEY, MODEL, Case, grpcurl

CASE = Case.current()
REQUEST: dict[str, Any] = {"model": MODEL, "max_tokens": 4, "n": 2}
REQUEST["extra_body"] = {"return_scores": True, "ignore_eos": True}
QUESTION: Any = [{"role": "user", "content": "Name a colour."}]


class Floor(unittest.TestCase):
    def setUp(self) -> None:
        self.client = openai.OpenAI(
            base_url=f"http://{CASE.http}/v1",
            api_key=KEY,
            max_retries=0,
            _strict_response_validation=True,
        )
        self.addCleanup(self.client.close)
        (about,) = grpcurl(CASE.grpc, "bora.v1.Inference/Describe", {})
        self.fingerprint = about["systemFingerprint"]

    def test_whole_replies(self) -> None:
        chat = self.client.chat.completions.create(messages=QUESTION, **REQUEST)
        completion = self.client.completions.create(prompt="Hi", **REQUEST)
        self.assertEqual([c.message.content for c in chat.choices], ["", ""])
        self.assertEqual([c.text for c in completion.choices], ["", ""])
        for reply in (chat, completion):
            self.assertEqual(reply.system_fingerprint, self.fingerprint)
            # Both candidates were sampled twice.
            self.assertEqual(reply.usage.completion_tokens, 16)
            for choice in reply.choices:
                self.assertEqual(choice.finish_reason, "content_filter")
                self.assertEqual(choice.scores, {"safe": choice.score})

    def test_a_stream(self) -> None:
        create = self.client.chat.completions.create
        chunks = list(create(messages=QUESTION, stream=True, **REQUEST))
        self.assertEqual({c.system_fingerprint for c in chunks}, {self.fingerprint})
        choices = [chunk.choices[0] for chunk in chunks]
        self.assertEqual({c.delta.content for c in choices}, {""})
        ends = [c.finish_reason for c in choices if c.finish_reason]
        self.assertEqual(ends, ["content_filter"] * 2)

    def test_parse_raises_the_packages_own_error(self) -> None:
        with self.assertRaises(openai.ContentFilterFinishReasonError):
            self.client.chat.completions.parse(messages=QUESTION, **REQUEST)
