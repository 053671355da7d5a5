#!/usr/bin/env python3
"""Times a page of the tool list and a search, over REST and MCP, in a catalog of 10,000 tools."""

import asyncio
import json
import random
import time
from typing import Any

from fleet import Client, Fleet, Headers, percentile

TOOLS, TRIES = 10_000, 50
VERBS = ["list", "get", "create", "update", "delete", "search", "send", "export"]
MCP = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}


def toolkit(numbers: range, chance: random.Random) -> str:
    """Every description has the query's commonest words, so that a search must rank the whole catalog."""
    words = [f"word{number}" for number in range(3000)]
    fields = ", ".join(f'field{n} = {{ type = "string", description = "One of the fields." }}' for n in range(5))
    return "".join(
        f"[tools.{chance.choice(VERBS)}_{chance.choice(words)}_{number}]\n"
        f'description = "Works on the records of a customer: {" ".join(chance.choices(words, k=25))}"\n'
        f'command = ["true"]\ninput = {{ type = "object", properties = {{ {fields} }} }}\n'
        for number in numbers
    )


async def measure(name: str, client: Client, method: str, path: str, body: Any = None, headers: Headers = {}) -> None:
    times = []
    for _ in range(TRIES):
        start = time.perf_counter()
        pieces = [
            piece async for piece in client.pieces(method, path, json.dumps(body).encode() if body else b"", headers)
        ]
        times.append(1000 * (time.perf_counter() - start))
    answer = json.loads(b"".join(pieces))
    result = answer.get("result", answer)
    count = len(result.get("structuredContent", result)["tools"])
    print(
        f"{name:26} {count:4} tools  first {times[0]:6.1f} ms  p50 {percentile(times, 0.5):6.1f}  max {max(times):6.1f}"
    )


async def main() -> None:
    with Fleet() as fleet:
        chance = random.Random(1)
        for start in range(0, TOOLS, 500):
            fleet.write(f"tools/kit{start}/toolkit.toml", toolkit(range(start, start + 500), chance))
        port = (await fleet.start("up")).port
        admin, agents = Client(port), []
        for name, search_only in [("lister", False), ("searcher", True)]:
            await admin.request("PUT", f"/v1/agents/{name}", {"tools": ["*"], "search_only": search_only})
            agents.append(Client(port, (await admin.request("POST", f"/v1/agents/{name}/keys", {}))["key"]))
        lister, searcher = agents
        await asyncio.sleep(2)

        query = "send the records of a customer word7"
        search = {"name": "toolfleet_search_tools", "arguments": {"query": query}}
        rpc = {"jsonrpc": "2.0", "id": 1}
        await measure("REST page", lister, "GET", "/v1/tools?limit=500&cursor=get_")
        await measure("REST page, OpenAI strict", lister, "GET", "/v1/tools?limit=128&format=openai&strict=true")
        await measure("REST search", lister, "GET", f"/v1/tools?q={query.replace(' ', '+')}")
        await measure("MCP page", lister, "POST", "/mcp", {**rpc, "method": "tools/list"}, MCP)
        await measure("MCP search", searcher, "POST", "/mcp", {**rpc, "method": "tools/call", "params": search}, MCP)


if __name__ == "__main__":
    asyncio.run(main())
