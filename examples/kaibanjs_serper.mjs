// A KaibanJS researcher that searches through the fleet's Serper toolkit: `toolfleet tools add serper`.
// The Serper key stays with the workers, and all agents share one rate limit and one cache.

import { tool } from "@langchain/core/tools";
import { Agent, Task, Team } from "kaibanjs";
import { Toolfleet } from "toolfleet";
import { z } from "zod/v3";

const fleet = new Toolfleet();

const search = tool(
  async ({ query }) => {
    const call = await fleet.call("serper_search", { query });
    return JSON.stringify(call.error ?? call.data);
  },
  { name: "search", description: "Searches the web.", schema: z.object({ query: z.string() }) },
);

const llmConfig = /** @type {const} */ ({
  provider: "openai",
  model: "gpt-4o-mini",
  apiBaseUrl: process.env.OPENAI_BASE_URL,
});

const researcher = new Agent({
  name: "Researcher",
  role: "Research assistant",
  goal: "Answer questions from current sources.",
  background: "Searches the web before answering.",
  // KaibanJS has its types from an older LangChain than this one.
  tools: [/** @type {any} */ (search)],
  llmConfig,
});

const team = new Team({
  name: "Research",
  agents: [researcher],
  tasks: [new Task({ description: "Find out what NATS is.", expectedOutput: "One sentence.", agent: researcher })],
  env: { OPENAI_API_KEY: process.env.OPENAI_API_KEY ?? "" },
  logLevel: "error",
});
console.log((await team.start()).result);
