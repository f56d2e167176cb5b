"""Chats with tools, calls and results, for expected.py and tekken.py."""

from collections.abc import Iterator
from typing import Any

Message = dict[str, Any]

# Its keys are in no library's own order, and its numbers are easy to respell.
TIDE = {
    "function": {
        "parameters": {
            "type": "object",
            "properties": {
                "port": {"type": "string", "description": "é"},
                "hour": {"type": "number", "maximum": 2**64, "minimum": 1e-05},
            },
            "required": ["port"],
        },
        "description": 'The "tide", in <m>',
        "name": "tides",
        "strict": True,
    },
    "type": "function",
}
BARE = {"type": "function", "function": {"name": "clock"}}
FIRST, SECOND = "a1b2c3d4e", "Z9y8X7w6V"
CALLS = {
    FIRST: {"name": "tide", "arguments": '{"port":"Sal\\u00e9 & <Rabat>","hour":6.50}'},
    SECOND: {"name": "wind_now", "arguments": ""},
}


def says(role: str, content: str, **more: Any) -> Message:
    return {"role": role, "content": content, **more}


def calls(*ids: str, content: str = "", **more: Any) -> Message:
    made = [{"id": key} | CALLS[key] for key in ids]
    return says("assistant", content, tool_calls=made, **more)


def tool_chats() -> Iterator[dict[str, Any]]:
    """The first is one round of one call. Only a latest turn has two in a message."""
    system, asked = says("system", "Be brief."), says("user", "When?")
    high = says("tool", '{"height":4.20,"at":"noon"}', tool_call_id=FIRST)
    late = says("tool", 'Late, "é"\n', tool_call_id=SECOND)
    answer, thanks = says("assistant", "By day."), says("user", "Thanks.")
    thought = calls(FIRST, reasoning_content="Look it up.")
    for messages, tools in [
        ([asked, calls(FIRST), high], []),
        ([system, asked], [TIDE]),
        ([asked], [BARE, BARE | {"function": {"name": "bell"}}]),
        ([system], [TIDE]),
        ([asked, calls(FIRST), high, answer, thanks], [TIDE]),
        ([system, asked, calls(FIRST), high], []),
        ([asked, calls(FIRST, SECOND), late, high], []),
        ([asked, calls(FIRST), high, calls(SECOND), late], []),
        ([asked, calls(FIRST, content="I will look. "), high], []),
        ([asked, says("assistant", "Wait."), calls(FIRST), high, answer, thanks], []),
        ([asked, calls(FIRST), high, thanks], []),
        ([asked, calls(SECOND), late | {"content": ""}], []),
        ([asked, calls(SECOND), late | {"content": "1767225600123456789"}], []),
        ([asked, thought, high], []),
        ([asked, calls(FIRST)], []),
    ]:
        end = "closed" if messages[-1]["role"] == "assistant" else "prompt"
        yield {"messages": messages, "tools": tools, "end": end}


def as_openai(message: Message) -> Message:
    """The message as a client sends it."""
    if "tool_calls" not in message:
        return dict(message)
    made = [
        {
            "id": call["id"],
            "type": "function",
            "function": {"name": call["name"], "arguments": call["arguments"]},
        }
        for call in message["tool_calls"]
    ]
    return message | {"tool_calls": made}


def with_named_results(messages: list[Message]) -> list[Message]:
    """The messages for a template that wants a result to name its tool."""
    return [
        m | {"name": CALLS[m["tool_call_id"]]["name"]} if m["role"] == "tool" else m
        for m in messages
    ]
