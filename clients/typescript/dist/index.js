// Calls the tools of a toolfleet gateway.
import { Exchange, callPath } from "./exchange.js";
import { ToolfleetError } from "./types.js";
export * from "./types.js";
export class Toolfleet {
  #connection;
  constructor({ url, key, patienceMs = 60_000 } = {}) {
    const env = globalThis.process?.env ?? {};
    key = (key ?? env.TOOLFLEET_KEY)?.trim();
    if (!key) {
      throw new ToolfleetError({ code: "unauthorized", message: "pass a key, or set TOOLFLEET_KEY", retryable: false });
    }
    this.#connection = { url: url || env.TOOLFLEET_URL || "http://127.0.0.1:7700", key, patienceMs };
  }
  /** Calls a tool, and gives the finished call whether or not the tool succeeded. */
  call(tool, args, options) {
    return ending(this.stream(tool, args, options));
  }
  /** Calls a tool, and gives each of its events once, up to `finished`. */
  stream(tool, args, options) {
    return this.#exchange(askCall(tool, args, options)).events();
  }
  /** Starts a call, and gives it as soon as it is on disk. */
  detach(tool, args, options) {
    return this.#exchange(askCall(tool, args, options, { Prefer: "respond-async" })).json();
  }
  /** A call as it stands. */
  get(id, { signal } = {}) {
    return this.#exchange({ method: "GET", path: callPath(id), signal }).json();
  }
  /** A call once it has finished. */
  wait(id, options) {
    return ending(this.events(id, options));
  }
  /** A call's events, from the first. */
  events(id, { signal } = {}) {
    return this.#exchange({ method: "GET", path: callPath(id, "/events"), signal }).events();
  }
  /** Gives the call's ending, which is not a cancellation if it had ended before. */
  cancel(id, { signal } = {}) {
    return this.#exchange({ method: "POST", path: callPath(id, "/cancel"), signal }).json();
  }
  /** The calls that match the filters of `GET /v1/calls`, newest first. */
  async *calls(filters = {}, { signal } = {}) {
    let cursor;
    do {
      const exchange = this.#exchange({ method: "GET", path: "/v1/calls", query: { ...filters, cursor }, signal });
      const page = await exchange.json();
      yield* page.calls;
      cursor = page.next ?? undefined;
    } while (cursor);
  }
  /** The tools that this key may call, or those that best match a query. */
  tools(options = {}) {
    return this.#tools(options);
  }
  /** The same, as a provider's `tools` parameter. */
  toolsFor(format, options = {}) {
    return this.#tools(options, { format, strict: options.strict });
  }
  /** Runs the tool calls in a provider's response, and gives the messages that answer them. */
  async runTurn(response, options = {}) {
    // It gets no key from us: the gateway knows a turn by its own ids, even when another process sends it again.
    const { idempotencyKey: key, signal } = options;
    const headers = key ? { "Idempotency-Key": key } : undefined;
    const ask = { method: "POST", path: "/v1/turns", query: labels(options), body: response, headers, key, signal };
    return (await this.#exchange(ask).json()).messages;
  }
  async #tools({ query: q, limit, signal }, form) {
    const exchange = this.#exchange({ method: "GET", path: "/v1/tools", query: { q, limit, ...form }, signal });
    return (await exchange.json()).tools;
  }
  #exchange(ask) {
    return new Exchange(this.#connection, ask);
  }
}
function askCall(tool, args = {}, options = {}, headers = {}) {
  const key = options.idempotencyKey || crypto.randomUUID();
  // The gateway ignores a retry key for a quick call, which is harmless to repeat and so stays off the disk.
  headers[options.idempotencyKey ? "Idempotency-Key" : "Toolfleet-Retry-Key"] = key;
  const body = { arguments: args, ...labels(options) };
  return {
    method: "POST",
    path: `/v1/tools/${encodeURIComponent(tool)}/calls`,
    body,
    headers,
    key,
    signal: options.signal,
  };
}
function labels({ userId, sessionId, deadline }) {
  return { user_id: userId, session_id: sessionId, deadline };
}
async function ending(events) {
  let last = {};
  for await (last of events);
  delete last.type;
  return last;
}
