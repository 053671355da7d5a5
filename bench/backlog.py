#!/usr/bin/env python3
"""Queues durable calls while no worker serves them, and then drains them. usage: bench/backlog.py [CALLS]..."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Sequence

from fleet import DETACH, Client, Fleet, family, memory_mb, run, wrk

SIZES = [int(size) for size in sys.argv[1:]] or [100_000, 1_000_000]
PATH, BODY = "/v1/tools/add_two_numbers/calls", '{"arguments":{"a":1,"b":2}}'


async def backlog(size: int) -> tuple[float, float]:
    """Gives the calls accepted and drained per second."""
    with Fleet() as fleet:
        up = await fleet.start("up", "--only", "current_date")
        nats = next(pid for pid in family(up.process.pid)[1:] if len(family(pid)) > 1)
        lister = await fleet.start("worker")
        lister.process.terminate()
        lister.process.wait()
        client = Client(up.port)

        async def unfinished() -> int:
            count: int = (await client.request("GET", "/v1/status"))["storage"]["unfinished_calls"]
            return count

        async def fill() -> None:
            rate = float(size)
            while (missing := size - await unfinished()) > 0:
                load = await wrk(up.port, [PATH], BODY, '"queued"', DETACH, seconds=max(1, int(0.9 * missing / rate)))
                if load.wrong:
                    raise SystemExit(f"{load.wrong} calls were not accepted")
                rate = load.per_second

        async def drain() -> None:
            while await unfinished():
                await asyncio.sleep(0.25)

        filling, (gateway_mb, nats_mb) = await measure(fill(), [up.process.pid, nats])
        count = await unfinished()
        print(f"{count} accepted at {count / filling:.0f}/s; peak MB: gateway {gateway_mb}, NATS {nats_mb}", flush=True)
        worker = await fleet.start("worker")
        draining, (gateway_mb, worker_mb, nats_mb) = await measure(drain(), [up.process.pid, worker.process.pid, nats])
        peaks = f"gateway {gateway_mb}, worker {worker_mb}, NATS {nats_mb}"
        print(f"{count} drained at {count / draining:.0f}/s; peak MB: {peaks}", flush=True)

        tools = (await client.request("GET", "/v1/status"))["tools"]
        succeeded = sum(tool["totals"]["succeeded"] for tool in tools)
        if succeeded != count:
            raise SystemExit(f"{succeeded} of {count} calls succeeded")
        return count / filling, count / draining


async def measure(work: Awaitable[None], pids: Sequence[int]) -> tuple[float, list[int]]:
    """Gives the seconds that `work` took, and the most memory that each process had meanwhile."""
    began, task, peaks = time.monotonic(), asyncio.ensure_future(work), [0] * len(pids)
    while not task.done():
        peaks = [max(peak, round(memory_mb(pid))) for peak, pid in zip(peaks, pids, strict=True)]
        await asyncio.wait([task], timeout=2)
    await task
    return time.monotonic() - began, peaks


async def compare() -> None:
    rates = [await backlog(size) for size in SIZES]
    accepted, drained = (last / first for first, last in zip(rates[0], rates[-1], strict=True))
    print(f"{SIZES[-1]} against {SIZES[0]}: accepted at {accepted:.0%} of the rate, drained at {drained:.0%}")


run({"backlog": compare}, [])
