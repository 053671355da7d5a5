#!/usr/bin/env python3
"""A burst takes one tool's pool from 0 to 8 workers and back, by the figure and the rule that KEDA uses.

Beside it, a rate-limited tool with a backlog stays at one worker, and a third tool is timed throughout.
"""

import asyncio
import math
import sys
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from fleet import BINARY, DETACH, Client, Fleet, Node, Upstream, percentile, repeat, run

CALLS, SECONDS_PER_CALL = 4500, 0.2
SLOTS, MOST_WORKERS = 10, 8
# Kubernetes looks every 15 s, and waits minutes before it scales down.
PERIOD = 4
SETTLING = 0.5


@dataclass
class Pool:
    fleet: Fleet
    client: Client
    tools: str
    workers: list[Node] = field(default_factory=list)
    # When the pool had which size, from and until.
    periods: list[tuple[float, float, int]] = field(default_factory=list)

    async def scale(self) -> int:
        """One step of the autoscaler. Gives the demand."""
        demand: int = (await self.client.request("GET", f"/v1/demand?tools={self.tools}"))["demand"]
        # KEDA wakes a pool with one worker, and leaves the rest to the next step.
        wanted = min(math.ceil(demand / SLOTS), MOST_WORKERS if self.workers else 1)
        while len(self.workers) > wanted:
            self.workers.pop().process.terminate()
        flags = ("worker", "--only", self.tools, "--slots", str(SLOTS))
        self.workers += await asyncio.gather(*(self.fleet.start(*flags) for _ in range(wanted - len(self.workers))))
        self.periods.append((time.monotonic() + SETTLING, time.monotonic() + PERIOD, wanted))
        return demand

    def calls_per_second(self, size: int, starts: list[float]) -> float:
        """Over the periods at this size in which calls did not run out."""
        full = [(begin, end) for begin, end, workers in self.periods if workers == size and end < starts[-1]]
        # Slots fill in step, so only whole rounds of calls are counted.
        rounds = ([at for at in starts if begin <= at < end] for begin, end in full)
        spans = [(times, (len(times) - 1) // (size * SLOTS) * size * SLOTS) for times in rounds]
        return sum(count for _, count in spans) / sum(times[count] - times[0] for times, count in spans)


async def time_calls(client: Client, into: list[float]) -> None:
    while True:
        began = time.monotonic()
        await client.call("add_two_numbers", {"a": 1, "b": 2})
        into.append((time.monotonic() - began) * 1000)
        await asyncio.sleep(0.01)


async def burst() -> None:
    with Fleet() as fleet:
        upstream = await Upstream(SECONDS_PER_CALL).start()
        fleet.tool("fetch", f'http.url = "http://127.0.0.1:{upstream.port}/{{{{ args.n }}}}"')
        fleet.tool("paced", 'rate = "2/s"\ncommand = ["true"]')
        client = Client((await fleet.start("up", "--only", "add_two_numbers")).port)
        await asyncio.to_thread(fleet.spawn(BINARY, "publish")[0].wait)
        pool, paced = Pool(fleet, client, "fetch"), Pool(fleet, client, "paced")

        latencies: list[float] = []
        timing = asyncio.create_task(time_calls(client, latencies))
        await asyncio.sleep(3)
        quiet = latencies[:]
        calls: list[Any] = []

        async def send(number: int) -> None:
            calls.append(await client.call("fetch", {"n": number}, DETACH))

        await repeat(CALLS, 8, send)
        await repeat(2000, 8, lambda _: client.call("paced", {}, DETACH))
        latencies.clear()
        began = time.monotonic()
        while not pool.periods or pool.workers:
            await asyncio.sleep(PERIOD if pool.periods else 0)
            demands = await pool.scale(), await paced.scale()
            print(
                f"{time.monotonic() - began:4.0f} s  fetch: demand {demands[0]:4}, {len(pool.workers)} workers, "
                f"{len(upstream.arrivals):4} started   paced: demand {demands[1]}, {len(paced.workers)} workers"
            )
        timing.cancel()

        one, most = (pool.calls_per_second(size, [at for at, _ in upstream.arrivals]) for size in (1, MOST_WORKERS))
        print(f"{one:.1f} calls/s with 1 worker, {most:.1f} with {MOST_WORKERS}: {most / one:.2f} times")
        succeeded = sum([(await client.request("GET", f"/v1/calls/{call['id']}"))["successful"] for call in calls])
        once = Counter(Counter(path for _, path in upstream.arrivals).values())[1]
        print(f"of {CALLS} calls, {succeeded} succeeded and {once} reached the upstream exactly once")
        for name, times in (("before", quiet), ("during", latencies)):
            print(f"another tool {name}: p50 {percentile(times, 0.5):.2f} ms, p99 {percentile(times, 0.99):.2f} ms")
        if succeeded != CALLS or once != CALLS or max(workers for _, _, workers in paced.periods) != 1:
            raise SystemExit("a call was lost or repeated, or the rate-limited pool grew")


if __name__ == "__main__":
    run({"burst": burst}, sys.argv[1:])
