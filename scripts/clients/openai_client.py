"""The openai package, and plain HTTP for the routes that have no client."""

import json
import unittest
import urllib.request
from typing import Any

import openai
from case import AUTHORIZATION, CONVERSATION, KEY, MODEL, SEED, Case

CASE = Case.current()
SHORT: dict[str, Any] = {"model": MODEL, "seed": SEED, "max_tokens": 6, "stop": []}
QUESTION: Any = [{"role": "user", "content": "Name a colour."}]


def post(path: str, body: dict[str, Any]) -> str:
    url, data = f"http://{CASE.http}{path}", json.dumps(body).encode()
    with urllib.request.urlopen(urllib.request.Request(url, data, AUTHORIZATION)) as r:
        return str(r.read().decode())


class OpenAI(unittest.TestCase):
    def setUp(self) -> None:
        # The strict client checks each response against OpenAI's own types.
        self.client = openai.OpenAI(
            base_url=f"http://{CASE.http}/openai/v1", api_key=KEY, max_retries=0
        )
        self.strict = self.client.copy(
            _extra_kwargs={"_strict_response_validation": True}
        )
        self.addCleanup(self.client.close)

    def test_conversation_as_a_completion(self) -> None:
        reply = self.strict.completions.create(
            model=MODEL, prompt=CASE.model_input, seed=SEED
        )
        self.assertEqual([choice.text for choice in reply.choices], [CASE.text_reply])

    def test_conversation_as_a_chat(self) -> None:
        """The chat template makes another prompt, and so another reply."""
        messages: Any = [{"role": "system", "content": CONVERSATION["memory"]}]
        for turn in CONVERSATION["chat_history"]:
            role = "assistant" if turn["sender"] == "Mara" else "user"
            messages.append({"role": role, "content": turn["message"]})
        request: dict[str, Any] = {"model": MODEL, "messages": messages, "seed": SEED}
        whole = self.strict.chat.completions.create(**request)
        assert whole.usage
        self.assertLessEqual(whole.usage.prompt_tokens, CASE.max_input_tokens)
        self.assertTrue(whole.choices[0].message.content)
        with self.client.chat.completions.stream(**request) as stream:
            streamed = stream.until_done().current_completion_snapshot
        self.assertEqual(
            streamed.choices[0].message.content, whole.choices[0].message.content
        )

    def test_chat_is_the_completion_of_its_tokens(self) -> None:
        tokens = json.loads(post("/tokenize", {"messages": QUESTION}))["tokens"]
        whole = self.strict.completions.create(prompt=tokens, n=3, logprobs=2, **SHORT)
        stream = self.strict.chat.completions.create(
            messages=QUESTION,
            n=3,
            logprobs=True,
            top_logprobs=2,
            stream=True,
            stream_options={"include_usage": True},
            **SHORT,
        )
        *chunks, last = stream
        for choice in whole.choices:
            own = [c.choices[0] for c in chunks if c.choices[0].index == choice.index]
            self.assertEqual("".join(c.delta.content for c in own), choice.text)
            assert choice.logprobs
            self.assertEqual(
                [token.logprob for c in own for token in c.logprobs.content],
                choice.logprobs.token_logprobs,
            )
        assert whole.usage
        self.assertEqual(last.usage.total_tokens, whole.usage.total_tokens)

    def test_the_stream_helper_has_each_logprob_once(self) -> None:
        request = {"messages": QUESTION, "n": 2, "logprobs": True} | SHORT
        whole = self.client.chat.completions.create(**request)
        with self.client.chat.completions.stream(**request) as stream:
            streamed = stream.until_done().current_completion_snapshot
        self.assertEqual(
            [[t.logprob for t in c.logprobs.content] for c in streamed.choices],
            [[t.logprob for t in c.logprobs.content] for c in whole.choices],
        )

    def test_logit_bias_and_continue_final_message(self) -> None:
        text = {"prompt": "of the", "add_special_tokens": False}
        token = json.loads(post("/tokenize", text))["tokens"][-1]
        stream = self.client.chat.completions.create(
            messages=[*QUESTION, {"role": "assistant", "content": "It is"}],
            logit_bias={str(token): 100},
            extra_body={"continue_final_message": True, "best_of": 1},
            stream=True,
            **SHORT,
        )
        self.assertEqual(
            "".join(c.choices[0].delta.content for c in stream), " the" * 6
        )

    def test_echo(self) -> None:
        (choice,) = self.client.completions.create(
            model=MODEL, prompt="The light of", echo=True, logprobs=1, max_tokens=0
        ).choices
        self.assertEqual(choice.text, "The light of")
        first, *others = choice.logprobs.token_logprobs
        self.assertIsNone(first)
        self.assertLess(max(others), 0)

    def test_scores_and_pruning(self) -> None:
        cut = {"after_tokens": 3, "keep": 2}
        extra = {"return_scores": True, "prune": [cut], "ignore_eos": True}
        request = {"messages": QUESTION, "n": 4, "extra_body": extra} | SHORT
        with self.assertRaisesRegex(openai.BadRequestError, r"prune\[0\]\.keep"):
            self.client.chat.completions.create(**request)
        request |= {"n": 2, "extra_body": extra | {"best_of": 4}}
        whole = self.strict.chat.completions.create(**request)
        ends = [(c.finish_reason, c.score) for c in whole.choices]
        self.assertEqual(whole.ranked_by, "logprob")
        self.assertEqual([end for end, _ in ends], ["length", "length"])
        stream = self.client.chat.completions.create(stream=True, **request)
        last = [chunk.choices[0] for chunk in stream if chunk.choices[0].finish_reason]
        self.assertEqual([(c.finish_reason, c.score) for c in last], ends)

    def test_models(self) -> None:
        self.assertIn(MODEL, [model.id for model in self.strict.models.list()])
        self.assertEqual(self.strict.models.retrieve(MODEL).id, MODEL)

    def test_errors(self) -> None:
        # This model's own template has no tools.
        tool: Any = {"type": "function", "function": {"name": "clock"}}
        with self.assertRaisesRegex(openai.BadRequestError, "template") as refused:
            self.client.chat.completions.create(
                messages=QUESTION, tools=[tool], **SHORT
            )
        self.assertEqual(refused.exception.param, "tools")
        # LiteLLM falls back to a longer model on these words.
        with self.assertRaisesRegex(
            openai.BadRequestError, "this model's maximum context length is"
        ):
            self.client.completions.create(
                model=MODEL,
                prompt=[5] * 40_000,
                extra_body={"truncate_prompt_tokens": 40_000},
            )
        with self.assertRaises(openai.NotFoundError):
            self.client.completions.create(model="other", prompt="Hi")
        with self.assertRaises(openai.AuthenticationError):
            self.client.copy(api_key="wrong").models.list()


class PlainHTTP(unittest.TestCase):
    def test_chaiverse(self) -> None:
        body = CONVERSATION | {"generation_params": {"seed": SEED}}
        reply = json.loads(post(f"/models/{MODEL}/chat", body))
        self.assertEqual(reply["model_input"], CASE.model_input)
        self.assertEqual(reply["model_output"], CASE.reply)

    def test_generate_stream(self) -> None:
        body = {"text_input": CASE.model_input, "parameters": {"seed": SEED}}
        events = post(f"/v2/models/{MODEL}/generate_stream", body).split("\n\n")[:-1]
        texts = [json.loads(e.removeprefix("data: "))["text_output"] for e in events]
        self.assertEqual("".join(texts), CASE.text_reply)
