import { type Ask } from "./exchange.js";
import type { Abortable, Arguments, Call, CallOptions, Event, Format, Tool, ToolQuery } from "./types.js";
export * from "./types.js";
export interface Settings {
  /** Unset, `TOOLFLEET_URL`, or else `http://127.0.0.1:7700`. */
  url?: string;
  /** Unset, `TOOLFLEET_KEY`. */
  key?: string;
  /** How long a gateway may be away or overloaded before a method gives up. Unset, a minute. */
  patienceMs?: number;
}
export declare class Toolfleet {
  #private;
  constructor({ url, key, patienceMs }?: Settings);
  /** Calls a tool, and gives the finished call whether or not the tool succeeded. */
  call<Data = unknown>(tool: string, args?: Arguments, options?: CallOptions): Promise<Call<Data>>;
  /** Calls a tool, and gives each of its events once, up to `finished`. */
  stream<Data = unknown>(tool: string, args?: Arguments, options?: CallOptions): AsyncGenerator<Event<Data>>;
  /** Starts a call, and gives it as soon as it is on disk. */
  detach(tool: string, args?: Arguments, options?: CallOptions): Promise<Call>;
  /** A call as it stands. */
  get<Data = unknown>(id: string, { signal }?: Abortable): Promise<Call<Data>>;
  /** A call once it has finished. */
  wait<Data = unknown>(id: string, options?: Abortable): Promise<Call<Data>>;
  /** A call's events, from the first. */
  events<Data = unknown>(id: string, { signal }?: Abortable): AsyncGenerator<Event<Data>>;
  /** Gives the call's ending, which is not a cancellation if it had ended before. */
  cancel(id: string, { signal }?: Abortable): Promise<Call>;
  /** The calls that match the filters of `GET /v1/calls`, newest first. */
  calls(filters?: Ask["query"], { signal }?: Abortable): AsyncGenerator<Call>;
  /** The tools that this key may call, or those that best match a query. */
  tools(options?: ToolQuery): Promise<Tool[]>;
  /** The same, as a provider's `tools` parameter. */
  toolsFor<ProviderTool = unknown>(
    format: Format,
    options?: ToolQuery & {
      strict?: boolean;
    },
  ): Promise<ProviderTool[]>;
  /** Runs the tool calls in a provider's response, and gives the messages that answer them. */
  runTurn<Message = unknown>(response: object, options?: CallOptions): Promise<Message[]>;
}
