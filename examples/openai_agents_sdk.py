"""The OpenAI Agents SDK, with the fleet as an MCP server. It needs no toolfleet package."""

import asyncio
import os

from agents import Agent, Runner
from agents.mcp import MCPServerStreamableHttp


async def main() -> None:
    url = os.environ.get("TOOLFLEET_URL", "http://127.0.0.1:7700")
    headers = {"Authorization": f"Bearer {os.environ['TOOLFLEET_KEY']}"}
    # The SDK would give up on a call after 5 s, and a call may have to wait for its turn.
    fleet = MCPServerStreamableHttp({"url": f"{url}/mcp", "headers": headers}, client_session_timeout_seconds=360)
    async with fleet:
        agent = Agent(name="Assistant", model="gpt-5-mini", mcp_servers=[fleet])
        print((await Runner.run(agent, "What is 1234 plus 8765?")).final_output)


asyncio.run(main())
