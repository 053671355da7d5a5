import { type Event } from "./types.js";
export interface Connection {
  url: string;
  key: string;
  patienceMs: number;
}
/** Each request that is made here is safe to send twice. */
export interface Ask {
  method: "GET" | "POST";
  path: string;
  query?: Record<string, string | number | boolean | undefined>;
  body?: unknown;
  headers?: Record<string, string>;
  key?: string;
  signal?: AbortSignal;
}
export declare function callPath(id: string, rest?: string): string;
export declare class Exchange {
  #private;
  constructor(connection: Connection, ask: Ask);
  json<T>(): Promise<T>;
  events<Data>(): AsyncGenerator<Event<Data>>;
}
