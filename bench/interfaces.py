#!/usr/bin/env python3
"""Each kind of tool through each interface. usage: bench/interfaces.py [NAME]..."""

import json
import os
import shutil
import subprocess
import sys
import time

from fleet import BINARY, KEY, ROOT, Client, Fleet, Headers, Node, percentile, run, wrk

TERMS = {"a": 1, "b": 2}
SLUGS = {"Rust": "add_two_numbers", "HTTP": "http", "Node": "node", "Python": "python", "command": "command"}
MCP = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-06-18"}
SUCCESS = '"successful":true'
CALLS_IN_TURN = 200
# With how many calls each is timed. Arguments may be 8 MiB at most.
SIZES = {100: 100, 100_000: 30, 800_000: 9, 8_000_000: 3}
ECHOES = {
    "node": ("echo.mjs", 'export const echo = { description: "Echoes.", inputSchema: {}, execute: (it) => it };'),
    "python": ("echo.py", 'def echo(a: int, b: int, sum: int, pad: str) -> dict:\n    "Echoes."\n    return locals()'),
}

PYTHON_CLIENT = """
import json, sys, time
from toolfleet import Toolfleet
fleet, arguments = Toolfleet(), json.load(sys.stdin)
for _ in range(int(sys.argv[2])):
    start = time.perf_counter()
    assert fleet.call(sys.argv[1], arguments)["successful"]
    print((time.perf_counter() - start) * 1000)
"""
TYPESCRIPT_CLIENT = """
const fleet = new (await import("./clients/typescript/dist/index.js")).Toolfleet();
const input = await (await import("node:stream/consumers")).json(process.stdin);
for (let made = 0; made < Number(process.argv[2]); made++) {
  const start = performance.now();
  if (!(await fleet.call(process.argv[1], input)).successful) process.exit(1);
  console.log(performance.now() - start);
}
"""


def manifest(slug: str, script: str, export: str) -> str:
    return f'[[import]]\nmodule = "{script}"\nexport = "{export}"\nslug = "{slug}"\n[defaults]\neffect = "read"\n'


async def up_with_every_kind(fleet: Fleet) -> Node:
    fleet.tool("http", f'effect = "read"\nhttp.url = "{await fleet.nginx()}/add"\nhttp.json = "{{{{ args }}}}"')
    fleet.tool("command", """effect = "read"\ncommand = ["echo", '{"sum":3}']\noutput = "json\"""")
    for language, script in (("node", "add.mjs"), ("python", "add.py")):
        fleet.write(f"tools/{language}/toolkit.toml", manifest(language, script, "add"))
        shutil.copy(ROOT / "bench/tools" / language / "add" / script, fleet.folder / "tools" / language)
    return await fleet.start("up")


def requests(slug: str, arguments: object = TERMS) -> dict[str, tuple[str, object, Headers, str]]:
    """For each interface: the path, body and headers of a call, and a text that a right answer has."""
    path, call = f"/v1/tools/{slug}/calls", {"arguments": arguments}
    mcp = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": slug, **call}}
    turn = {"role": "assistant", "content": [{"type": "tool_use", "id": "toolu_1", "name": slug, "input": arguments}]}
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


def client_times(port: int, slug: str, arguments: object, calls: int) -> dict[str, float]:
    """The p50 of calls made one after another. The CLI starts anew for each."""
    env = {**os.environ, "TOOLFLEET_URL": f"http://127.0.0.1:{port}", "TOOLFLEET_KEY": KEY}
    env["PYTHONPATH"], text = "clients/python/src", json.dumps(arguments).encode()

    def output(*command: str) -> bytes:
        return subprocess.check_output(command, input=text, cwd=ROOT, env=env)

    def cli() -> float:
        start = time.perf_counter()
        output(BINARY, "call", slug, "-")
        return (time.perf_counter() - start) * 1000

    times = {"CLI": [cli() for _ in range(min(calls, CALLS_IN_TURN // 4))]}
    for name, command in (
        ("Python", (".venv/bin/python", "-c", PYTHON_CLIENT)),
        ("TypeScript", ("node", "--input-type=module", "-e", TYPESCRIPT_CLIENT)),
    ):
        times[name] = [float(line) for line in output(*command, slug, str(calls)).split()]
    return {name: percentile(values, 0.5) for name, values in times.items()}


async def clients() -> None:
    with Fleet() as fleet:
        up = await up_with_every_kind(fleet)
        for kind, slug in SLUGS.items():
            times = client_times(up.port, slug, TERMS, CALLS_IN_TURN)
            print(f"{kind:8}", *(f"{name} {p50:5.2f} ms " for name, p50 in times.items()))


async def up_with_echoes(fleet: Fleet) -> Node:
    """Each tool gives back as much as it gets, but for the Rust one, which only takes it in."""
    for size in SIZES:
        fleet.write(f"www/{size}.json", json.dumps({"pad": "x" * size, "sum": 3}, separators=(",", ":")))
    fleet.tool("http", f'effect = "read"\nhttp.url = "{await fleet.nginx()}/{{{{ args.pad | length }}}}.json"')
    fleet.tool("command", 'effect = "read"\ncommand = ["cat"]\noutput = "json"')
    for language, (script, source) in ECHOES.items():
        fleet.write(f"tools/{language}/toolkit.toml", manifest(language, script, "echo"))
        fleet.write(f"tools/{language}/{script}", source)
    return await fleet.start("up")


async def sizes() -> None:
    """One caller's p50 in milliseconds, by the size of the arguments and of the result."""
    print(f"{'':20}", *(f"{name:>10}" for name in (*requests(""), "CLI", "Python", "TypeScript")))
    for kind, slug in SLUGS.items():
        with Fleet() as fleet:
            client = Client((await up_with_echoes(fleet)).port)
            for size, calls in SIZES.items():
                arguments, cells = {**TERMS, "sum": 3, "pad": "x" * size}, []
                for path, body, headers, expect in requests(slug, arguments).values():
                    text, times = json.dumps(body).encode(), []
                    for _ in range(calls):
                        start = time.perf_counter()
                        answer = b"".join([piece async for piece in client.pieces("POST", path, text, headers)])
                        times.append((time.perf_counter() - start) * 1000)
                        if expect.encode() not in answer:
                            raise RuntimeError(answer[:500])
                    cells.append(percentile(times, 0.5))
                cells += client_times(client.port, slug, arguments, calls).values()
                print(f"{kind:8}{size:10,} B", *(f"{cell:10.2f}" for cell in cells), flush=True)


if __name__ == "__main__":
    subprocess.run(["npx", "tsc", "-p", "clients/typescript"], cwd=ROOT, check=True)
    run({benchmark.__name__: benchmark for benchmark in (servers, clients, sizes)}, sys.argv[1:])
