import { setTimeout as sleep } from "node:timers/promises";

const inputSchema = { type: "object", properties: { count: { type: "integer" }, pause: { type: "number" } } };

export const flood = {
  description: "Streams so many chunks, as fast as it may.",
  inputSchema,
  async *execute(/** @type {{count: number}} */ { count }) {
    for (let sent = 0; sent < count; sent++) yield "a word or two ";
  },
};

export const clock = {
  description: "Streams the monotonic clock, in nanoseconds, after each pause.",
  inputSchema,
  async *execute(/** @type {{count: number, pause: number}} */ { count, pause }) {
    for (let sent = 0; sent < count; sent++) {
      await sleep(pause);
      yield `at ${process.hrtime.bigint()}`;
    }
  },
};
