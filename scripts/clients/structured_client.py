"""Typed replies and tool calls, through the openai package, LangChain and pydantic-ai.

Every value is bounded, so that a reply ends by itself however little the model knows.
"""

import json
import os
import unittest
from typing import Any, Literal

import openai
import pydantic
import pydantic_ai
from case import KEY, MODEL, SEED, Case
from langchain_openai import ChatOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

URL = f"http://{Case.current().http}/v1"
QUESTION = "Mara has lost her lantern. How does she feel?"
ASKED: dict[str, Any] = {
    "model": MODEL,
    "messages": [{"role": "user", "content": QUESTION}],
    "seed": SEED,
}


class Closed(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")


class Item(Closed):
    name: str = pydantic.Field(max_length=12)
    count: int = pydantic.Field(ge=1, le=9)


class State(Closed):
    """A character's state. Two of its fields are named like a request's."""

    temperature: Literal["cold", "warm"]
    tools: list[Item] = pydantic.Field(max_length=2)
    mood: Literal["calm", "cross"] | None


class Forecast(Closed):
    """Tells the weather."""

    place: Literal["harbour", "cliff"]
    days: int = pydantic.Field(ge=1, le=5)


TOOLS = [openai.pydantic_function_tool(Forecast), openai.pydantic_function_tool(Item)]
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "Tells the weather.",
        "strict": True,
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string", "maxLength": 12}},
            "required": ["city"],
            "additionalProperties": False,
        },
    },
}


def sunny(call_id: str) -> dict[str, Any]:
    return {"role": "tool", "tool_call_id": call_id, "content": "Sunny"}


def weather_turn(*cities: str) -> list[dict[str, Any]]:
    """A question, its calls, their results and the answer, for a model to imitate."""
    listed = " and ".join(cities)
    calls = [
        {
            "id": city,
            "type": "function",
            "function": {"name": "weather", "arguments": json.dumps({"city": city})},
        }
        for city in cities
    ]
    return [
        {"role": "user", "content": f"What is the weather in {listed}?"},
        {"role": "assistant", "tool_calls": calls},
        *map(sunny, cities),
        {"role": "assistant", "content": f"It is sunny in {listed}."},
    ]


def calls_of(choice: Any) -> list[tuple[str, str]]:
    return [(c.function.name, c.function.arguments) for c in choice.message.tool_calls]


class OpenAI(unittest.TestCase):
    def setUp(self) -> None:
        client = openai.OpenAI(base_url=URL, api_key=KEY, max_retries=0)
        self.addCleanup(client.close)
        self.chat = client.chat.completions
        # The strict client checks each response against OpenAI's own types.
        strict = client.copy(_extra_kwargs={"_strict_response_validation": True})
        self.strict = strict.chat.completions

    def test_parse(self) -> None:
        request = ASKED | {"response_format": State, "n": 2}
        whole = self.strict.parse(**request)
        for choice in whole.choices:
            self.assertIsInstance(choice.message.parsed, State)
            keys = list(json.loads(choice.message.content))
            self.assertEqual(keys, list(State.model_fields))
        with self.chat.stream(**request) as stream:
            streamed = stream.get_final_completion()
        self.assertEqual(
            [choice.message.parsed for choice in streamed.choices],
            [choice.message.parsed for choice in whole.choices],
        )

    def test_a_reply_that_is_cut_off_says_so(self) -> None:
        with self.assertRaises(openai.LengthFinishReasonError):
            self.chat.parse(response_format=State, max_tokens=3, **ASKED)

    def test_tool_loop(self) -> None:
        def streamed(**request: Any) -> Any:
            with self.chat.stream(**request) as stream:
                done = [e for e in stream if e.type.endswith("arguments.done")]
                reply = stream.get_final_completion()
            calls = reply.choices[0].message.tool_calls or []
            self.assertEqual(len(done), len(calls))
            return reply

        loops = [self.loop(ask) for ask in (self.strict.parse, streamed)]
        self.assertEqual(loops[0], loops[1])

    def loop(self, ask: Any) -> tuple[list[tuple[str, str]], str]:
        """Returns the calls, and the answer to their results."""
        request = ASKED | {"tools": TOOLS, "parallel_tool_calls": False}
        (calling,) = ask(tool_choice="required", **request).choices
        self.assertEqual(calling.finish_reason, "tool_calls")
        self.assertIsNone(calling.message.content)
        (call,) = calling.message.tool_calls
        self.assertIsInstance(call.function.parsed_arguments, (Forecast, Item))
        result = {"role": "tool", "tool_call_id": call.id, "content": "A storm."}
        request["messages"] = [*request["messages"], calling.message, result]
        (answer,) = ask(tool_choice="none", stop=["."], **request).choices
        self.assertEqual(answer.finish_reason, "stop")
        self.assertFalse(answer.message.tool_calls)
        self.assertTrue(answer.message.content)
        return calls_of(calling), answer.message.content

    def test_a_call_that_is_cut_off_can_be_sent_back(self) -> None:
        named = {"type": "function", "function": {"name": "Item"}}
        request = ASKED | {"tools": TOOLS, "tool_choice": named}
        (whole,) = self.chat.create(logprobs=True, **request).choices
        tokens = [entry.token for entry in whole.logprobs.content]
        braces = [i for i, token in enumerate(tokens) if "{" in token]
        (cut,) = self.chat.create(max_tokens=braces[1] + 1, **request).choices
        (call,) = cut.message.tool_calls
        self.assertEqual(cut.finish_reason, "length")
        self.assertRaises(ValueError, json.loads, call.function.arguments)
        result = {"role": "tool", "tool_call_id": call.id, "content": "Bad JSON."}
        request["messages"] = [*request["messages"], cut.message, result]
        (again,) = self.chat.create(**request).choices
        Item.model_validate_json(calls_of(again)[0][1])

    @unittest.skipUnless(os.environ.get("BORA_TEST_SMOLLM2"), "needs a trained model")
    def test_the_model_chooses_to_call_twice_and_then_to_answer(self) -> None:
        shown = [*weather_turn("Oslo", "Lima"), *weather_turn("Rome", "Cairo")]
        shown += weather_turn("Bern", "Kyiv")
        question, calling, *_, answering = weather_turn("Paris", "Tokyo")
        wanted = [
            (call["function"]["name"], call["function"]["arguments"])
            for call in calling["tool_calls"]
        ]
        # A stopping word must not cut the line breaks in and between calls.
        request = ASKED | {"tools": [WEATHER], "temperature": 0, "stop": ["\n"]}
        request["messages"] = [*shown, question]
        (choice,) = self.strict.create(**request).choices
        self.assertEqual(choice.finish_reason, "tool_calls")
        self.assertEqual(calls_of(choice), wanted)
        with self.chat.stream(**request) as stream:
            self.assertEqual(calls_of(stream.get_final_completion().choices[0]), wanted)
        (single,) = self.strict.create(parallel_tool_calls=False, **request).choices
        self.assertEqual(calls_of(single), wanted[:1])

        ids = [call.id for call in choice.message.tool_calls]
        self.assertNotEqual(*ids)
        request["messages"] += [choice.message, *map(sunny, ids)]
        (answer,) = self.strict.create(**request).choices
        self.assertEqual(answer.finish_reason, "stop")
        self.assertEqual(answer.message.content, answering["content"])

    def test_a_named_tool_with_best_of(self) -> None:
        request = ASKED | {
            "tools": TOOLS,
            "tool_choice": {"type": "function", "function": {"name": "Forecast"}},
            "n": 2,
            "extra_body": {"best_of": 3},
        }
        whole = self.strict.create(**request)
        for choice in whole.choices:
            ((name, arguments),) = calls_of(choice)
            self.assertEqual((name, choice.finish_reason), ("Forecast", "stop"))
            Forecast.model_validate_json(arguments)
        with self.chat.stream(**request) as stream:
            streamed = stream.get_final_completion()
        self.assertEqual(
            list(map(calls_of, streamed.choices)), list(map(calls_of, whole.choices))
        )


class LangChain(unittest.TestCase):
    def setUp(self) -> None:
        self.model = ChatOpenAI(
            model=MODEL, base_url=URL, api_key=KEY, seed=SEED, max_retries=0
        )

    def test_with_structured_output(self) -> None:
        for method in ("json_schema", "function_calling"):
            with self.subTest(method):
                typed = self.model.with_structured_output(State, method=method)
                state = typed.invoke(QUESTION)
                self.assertIsInstance(state, State)
                self.assertEqual(list(typed.stream(QUESTION))[-1], state)

    @unittest.skipUnless(os.environ.get("BORA_TEST_SMOLLM2"), "needs a trained model")
    def test_json_mode(self) -> None:
        """This mode sends no schema, so the chat shows what is wanted."""
        chat = [("human", "Name a colour, in JSON."), ("ai", '{"colour": "red"}')] * 2
        greedy = self.model.model_copy(update={"temperature": 0, "max_tokens": 64})
        typed = greedy.with_structured_output(None, method="json_mode")
        self.assertEqual(list(typed.invoke(chat[:-1])), ["colour"])


class PydanticAI(unittest.TestCase):
    def test_output_type(self) -> None:
        provider = OpenAIProvider(base_url=URL, api_key=KEY)
        model = OpenAIChatModel(MODEL, provider=provider, settings={"seed": SEED})
        for output_type in (State, pydantic_ai.NativeOutput(State)):
            with self.subTest(output_type):
                agent = pydantic_ai.Agent(model, output_type=output_type, retries=0)
                self.assertIsInstance(agent.run_sync(QUESTION).output, State)
