"""Anthropic's SDK: one line gives the model the fleet's tools, and one runs the calls that it makes."""

from typing import Any

from anthropic import Anthropic
from toolfleet import Toolfleet

anthropic, fleet = Anthropic(), Toolfleet()
tools = fleet.tools_for("anthropic")
messages: list[Any] = [{"role": "user", "content": "What is 1234 plus 8765?"}]

while True:
    response = anthropic.messages.create(model="claude-haiku-4-5", max_tokens=1024, messages=messages, tools=tools)
    results = fleet.run_turn(response)
    if not results:
        break
    messages += [{"role": "assistant", "content": response.content}, *results]

print("".join(block.text for block in response.content if block.type == "text"))
