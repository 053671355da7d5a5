#!/usr/bin/env python3
"""Streamed chunks of a Node tool, read as SSE. usage: bench/streams.py [NAME]..."""

import asyncio
import json
import re
import sys
import time
from collections.abc import AsyncIterator

from fleet import ROOT, Client, Fleet, cpu_seconds, percentile, repeat, run

TOOLS = ("--tools", str(ROOT / "bench/tools/streams"))
CHUNK = b"event: chunk\n"


def stream(client: Client, slug: str, **arguments: float) -> AsyncIterator[bytes]:
    body = json.dumps({"arguments": arguments}).encode()
    return client.pieces("POST", f"/v1/tools/{slug}/calls", body, {"Accept": "text/event-stream"})


async def chunks() -> None:
    with Fleet() as fleet:
        client = Client((await fleet.start("up", *TOOLS)).port)
        for streams in (1, 1, 100):

            async def read(_: int, count: int = 1_000_000 // streams) -> None:
                seen = sum([piece.count(CHUNK) async for piece in stream(client, "flood", count=count)])
                if seen != count:
                    raise RuntimeError(f"{seen} of {count} chunks came")

            start = time.monotonic()
            await repeat(streams, streams, read)
            print(f"{streams:3} streams: {1_000_000 / (time.monotonic() - start):,.0f} chunks/s in all")


async def delay() -> None:
    """From the tool's `yield` to the reader."""
    with Fleet() as fleet:
        client = Client((await fleet.start("up", *TOOLS)).port)
        for streams in (1, 100):
            delays: list[float] = []

            async def read(_: int, delays: list[float] = delays) -> None:
                async for piece in stream(client, "clock", count=150, pause=20):
                    delays += [(time.monotonic_ns() - int(at)) / 1e6 for at in re.findall(rb"at (\d+)", piece)]

            await repeat(streams, streams, read)
            p50, p99 = percentile(delays, 0.5), percentile(delays, 0.99)
            print(f"{streams:3} streams of 50 chunks/s: p50 {p50:.2f} ms, p99 {p99:.2f} ms")


async def crowd() -> None:
    """10,000 calls run at once, each with a chunk every 5 s, and each has its reader."""
    with Fleet() as fleet:
        await fleet.start("up", *TOOLS, "--slots", "12000")  # One tool gets seven eighths.
        gateway = await fleet.start("gateway")
        client, reading = Client(gateway.port), set()

        async def read(number: int) -> None:
            await asyncio.sleep(number / 2000)
            async for piece in stream(client, "clock", count=50, pause=5000):
                if CHUNK in piece:
                    reading.add(number)

        readers = asyncio.create_task(repeat(10_000, 10_000, read))
        while len(reading) < 10_000 and not readers.done():
            await asyncio.sleep(0.1)
        before = cpu_seconds(gateway.process.pid)
        await asyncio.sleep(5)
        busy = (cpu_seconds(gateway.process.pid) - before) / 5
        print(f"{len(reading):,} open streams: the gateway takes {gateway.memory_mb():.0f} MB and {busy:.0%} of a core")
        readers.cancel()


if __name__ == "__main__":
    run({benchmark.__name__: benchmark for benchmark in (chunks, delay, crowd)}, sys.argv[1:])
