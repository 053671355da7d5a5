"""OpenAI's SDK: one line gives the model the fleet's tools, and one runs the calls that it makes."""

from typing import Any

from openai import OpenAI
from toolfleet import Toolfleet

openai, fleet = OpenAI(), Toolfleet()
tools = fleet.tools_for("openai", strict=True)
messages: list[Any] = [{"role": "user", "content": "What is 1234 plus 8765?"}]

while True:
    response = openai.chat.completions.create(model="gpt-5-mini", messages=messages, tools=tools)
    results = fleet.run_turn(response)
    if not results:
        break
    messages += [response.choices[0].message, *results]

print(response.choices[0].message.content)
