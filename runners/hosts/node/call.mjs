// One call of a tool, from its arguments to its last line.

import { AsyncLocalStorage } from "node:async_hooks";

import { describe, Failure } from "./failure.mjs";
import { parse, stringify } from "./json.mjs";
import { flush, send, settled } from "./wire.mjs";

/** @typedef {{skippedCall: boolean}} Loading */

/** @type {AsyncLocalStorage<Call | Loading>} What the running code was started by. */
export const origin = new AsyncLocalStorage();

/** @returns {Call | undefined} */
export function runningCall() {
  const started = origin.getStore();
  return started instanceof Call ? started : undefined;
}

/** Whether a tool is being called by a file's own demo code, in which case it must not run. */
export function isDemo() {
  const started = origin.getStore();
  if (!started || started instanceof Call) return false;
  if (!started.skippedCall) console.error("a tool call that the file makes while it is loading was not performed");
  return (started.skippedCall = true);
}

export class Call {
  #id;
  #contextText;
  /** @type {Record<string, any> | undefined} */
  #context;
  /** @type {AbortController | undefined} */
  #controller;
  #isCancelled = false;
  /** @type {Promise<unknown>[]} Work that a framework stops waiting for once the call is cancelled. */
  work = [];
  /** @type {string | undefined} The service that the call's token is for. */
  service;

  /**
   * @param {string} id
   * @param {string} context
   */
  constructor(id, context) {
    this.#id = id;
    this.#contextText = context;
  }

  get signal() {
    return (this.#controller ??= new AbortController()).signal;
  }

  /** What a tool sees of its call. */
  get context() {
    return (this.#context ??= Object.defineProperties(parse(this.#contextText), {
      signal: { get: () => this.signal },
      emit: { value: (/** @type {unknown} */ chunk) => this.emit(chunk) },
      progress: { value: this.#progress.bind(this) },
    }));
  }

  cancel() {
    this.#isCancelled = true;
    origin.run(this, () => (this.#controller ??= new AbortController()).abort());
  }

  /**
   * Never rejects.
   * @param {import("./styles.mjs").Tool | undefined} tool
   * @param {string} input
   */
  async perform(tool, input) {
    try {
      if (!tool) throw new Failure("rejected", "the tool did not load when its host was started again");
      send("done", this.#id, stringify(await origin.run(this, () => this.#run(tool, parse(input)))));
    } catch (error) {
      await Promise.allSettled(this.work);
      if (!this.#isCancelled && !(error instanceof Failure)) logPlace(tool?.name, error);
      send("failed", this.#id, failureText(error));
    }
  }

  /**
   * @param {import("./styles.mjs").Tool} tool
   * @param {any} input
   */
  async #run(tool, input) {
    this.service = tool.connection;
    const checked = await tool.schema.check(input);
    if (this.#isCancelled) return null;
    const result = await tool.run(checked, this, input);
    const isStream = result?.[Symbol.asyncIterator] || result?.[Symbol.toStringTag] === "Generator";
    if (!isStream) return result;
    let last;
    for await (last of result) {
      await this.emit(last);
      if (this.#isCancelled) break;
    }
    return last;
  }

  /**
   * @param {unknown} chunk
   * @returns {Promise<void>}
   */
  emit(chunk) {
    if (typeof chunk === "string") send("text", this.#id, JSON.stringify(Buffer.from(chunk).toString()));
    else if (chunk instanceof Uint8Array) send("bytes", this.#id, `"${Buffer.from(chunk).toString("base64")}"`);
    else send("data", this.#id, stringify(chunk));
    return settled();
  }

  /**
   * @param {number} progress
   * @param {number} [total]
   * @param {string} [message]
   */
  #progress(progress, total, message) {
    send("progress", this.#id, JSON.stringify({ progress, total, message }));
    flush();
  }
}

/** @param {unknown} error */
function failureText(error) {
  try {
    const { kind, message, data, retryAfter } = Failure.from(error);
    return stringify({ kind, message: Buffer.from(message).toString(), data, retry_after: retryAfter });
  } catch (unwritable) {
    return JSON.stringify({ kind: "failed", message: describe(unwritable) });
  }
}

/**
 * The message may quote arguments, so only the place is logged.
 * @param {string | undefined} tool
 * @param {any} error
 */
function logPlace(tool, error) {
  const frames = String(error?.stack).match(/^ +at .*/gm) ?? [];
  const own = frames.filter((frame) => !/node:|toolfleet-host-/.test(frame)).slice(0, 5);
  if (own.length) console.error(`${tool} threw`, own.map((frame) => frame.trim()).join(", "));
}
