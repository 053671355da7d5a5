#!/usr/bin/env python3
"""What 10,000 agents and 100,000 connections cost a call, and a gateway's start. usage: bench/accounts.py"""

import asyncio
import statistics
import sys
import time

from fleet import Client, Fleet, Node, repeat, run, wrk

AGENTS, CONNECTIONS, ROUNDS = 10_000, 100_000, 4
CALLS = {
    "plain": ("add_two_numbers", '{"arguments":{"a":1,"b":2}}'),
    "with a connection": ("crm", '{"user_id":"user-0"}'),
}


async def populate(fleet: Fleet, agents: int, connections: int) -> tuple[Node, str]:
    """Starts a fleet with so many of each, and gives the first agent's key."""
    request = f'http.url = "{await fleet.nginx()}/add"\nhttp.headers.Key = "{{{{ connection.token }}}}"'
    fleet.tool("crm", f'effect = "read"\n{request}')
    up = await fleet.start("up")
    admin, keys = Client(up.port), {}

    async def add_agent(number: int) -> None:
        settings = {"tenant": f"tenant-{number % 100}", "tools": ["add_*", "crm"]}
        await admin.request("PUT", f"/v1/agents/agent-{number}", settings)
        keys[number] = (await admin.request("POST", f"/v1/agents/agent-{number}/keys"))["key"]

    async def add_connection(number: int) -> None:
        path, tenant = f"/v1/connections/user-{number}/crm", {"Toolfleet-Tenant": f"tenant-{number % 100}"}
        if "error" in (answer := await admin.request("PUT", path, {"token": f"token-{number:034}"}, tenant)):
            raise RuntimeError(answer)

    await repeat(agents, 64, add_agent)
    await repeat(connections, 64, add_connection)
    return up, keys[0]


async def start_time(fleet: Fleet, key: str) -> float:
    """From starting a gateway until it has answered an agent's call."""
    began = time.monotonic()
    gateway = await fleet.start("gateway")
    await Client(gateway.port, key).call("add_two_numbers", {"a": 1, "b": 2})
    took = time.monotonic() - began
    gateway.kill()
    return took


async def agents() -> None:
    with Fleet() as small, Fleet() as large:
        ups = await asyncio.gather(populate(small, 1, 1), populate(large, AGENTS, CONNECTIONS))
        for name, (slug, body) in CALLS.items():
            rates: tuple[list[float], list[float]] = ([], [])
            for _ in range(ROUNDS):
                for (up, key), seen in zip(ups, rates, strict=True):
                    headers = {"Authorization": f"Bearer {key}"}
                    load = await wrk(up.port, [f"/v1/tools/{slug}/calls"], body, '"sum":3', headers, seconds=2)
                    seen.append(load.per_second)
            one, many = map(statistics.median, rates)
            print(f"{name:18} {one:7.0f}/s with one of each, {many:7.0f}/s with many ({many / one - 1:+.1%})")
        print(
            f"a gateway starts in {await start_time(large, ups[1][1]):.2f} s; `up` takes {ups[1][0].memory_mb():.0f} MB"
        )


if __name__ == "__main__":
    run({"agents": agents}, sys.argv[1:])
