#!/usr/bin/env python3
"""Each kind of tool through each interface. usage: bench/interfaces.py [NAME]..."""

import json
import os
import shutil
import subprocess
import sys
import time

from fleet import BINARY, KEY, ROOT, Fleet, Headers, Node, percentile, run, wrk

TERMS = {"a": 1, "b": 2}
SLUGS = {"Rust": "add_two_numbers", "HTTP": "http", "Node": "node", "Python": "python", "command": "command"}
MCP = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-06-18"}
SUCCESS = '"successful":true'
CALLS_IN_TURN = 200

PYTHON_CLIENT = """
import sys, time
from toolfleet import Toolfleet
fleet = Toolfleet()
for _ in range(int(sys.argv[2])):
    start = time.perf_counter()
    assert fleet.call(sys.argv[1], {"a": 1, "b": 2})["successful"]
    print((time.perf_counter() - start) * 1000)
"""
TYPESCRIPT_CLIENT = """
const fleet = new (await import("./clients/typescript/dist/index.js")).Toolfleet();
for (let made = 0; made < Number(process.argv[2]); made++) {
  const start = performance.now();
  if (!(await fleet.call(process.argv[1], { a: 1, b: 2 })).successful) process.exit(1);
  console.log(performance.now() - start);
}
"""


async def up_with_every_kind(fleet: Fleet) -> Node:
    fleet.tool("http", f'effect = "read"\nhttp.url = "{await fleet.nginx()}/add"\nhttp.json = "{{{{ args }}}}"')
    fleet.tool("command", """effect = "read"\ncommand = ["echo", '{"sum":3}']\noutput = "json\"""")
    for language, script in (("node", "add.mjs"), ("python", "add.py")):
        fleet.write(
            f"tools/{language}/toolkit.toml",
            f'[[import]]\nmodule = "{script}"\nexport = "add"\nslug = "{language}"\n[defaults]\neffect = "read"\n',
        )
        shutil.copy(ROOT / "bench/tools" / language / "add" / script, fleet.folder / "tools" / language)
    return await fleet.start("up")


def requests(slug: str) -> dict[str, tuple[str, object, Headers, str]]:
    """For each interface: the path, body and headers of a call, and a text that a right answer has."""
    path, call = f"/v1/tools/{slug}/calls", {"arguments": TERMS}
    mcp = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": slug, **call}}
    turn = {"role": "assistant", "content": [{"type": "tool_use", "id": "toolu_1", "name": slug, "input": TERMS}]}
    return {
        "waiting": (path, call, {}, SUCCESS),
        "streaming": (path, call, {"Accept": "text/event-stream"}, SUCCESS),
        "detached": (path, call, {"Prefer": "respond-async, wait=30"}, SUCCESS),
        "MCP": ("/mcp", mcp, MCP, '\\"sum\\":3'),
        "turn": ("/v1/turns", turn, {}, SUCCESS),
    }


async def servers() -> None:
    """Calls a second from 128 callers, and the p50 of one caller."""
    with Fleet() as fleet:
        up = await up_with_every_kind(fleet)
        print(f"{'':8}", *(f"{name:>19}" for name in requests("")))
        for kind, slug in SLUGS.items():
            cells = []
            for path, body, headers, expect in requests(slug).values():
                many, one = [
                    await wrk(up.port, [path], json.dumps(body), expect, headers, *load) for load in ((128, 2), (1, 1))
                ]
                if many.wrong or one.wrong:
                    raise RuntimeError(f"wrong answers from {slug} at {path}")
                cells.append(f"{many.per_second:8,.0f}/s {one.p50_ms:5.2f} ms")
            print(f"{kind:8}", *cells, flush=True)


async def clients() -> None:
    """The p50 of calls made one after another. The CLI starts anew for each."""
    subprocess.run(["npx", "tsc", "-p", "clients/typescript"], cwd=ROOT, check=True)
    with Fleet() as fleet:
        url = f"http://127.0.0.1:{(await up_with_every_kind(fleet)).port}"
        env = {**os.environ, "TOOLFLEET_URL": url, "TOOLFLEET_KEY": KEY, "PYTHONPATH": "clients/python/src"}

        def output(*command: str) -> bytes:
            return subprocess.check_output(command, cwd=ROOT, env=env)

        def cli(slug: str) -> float:
            start = time.perf_counter()
            output(BINARY, "call", slug, "a=1", "b=2")
            return (time.perf_counter() - start) * 1000

        for kind, slug in SLUGS.items():
            times = {"CLI": [cli(slug) for _ in range(CALLS_IN_TURN // 4)]}
            for name, command in (
                ("Python", (".venv/bin/python", "-c", PYTHON_CLIENT)),
                ("TypeScript", ("node", "--input-type=module", "-e", TYPESCRIPT_CLIENT)),
            ):
                times[name] = [float(line) for line in output(*command, slug, str(CALLS_IN_TURN)).split()]
            print(f"{kind:8}", *(f"{name} {percentile(values, 0.5):5.2f} ms " for name, values in times.items()))


if __name__ == "__main__":
    run({benchmark.__name__: benchmark for benchmark in (servers, clients)}, sys.argv[1:])
