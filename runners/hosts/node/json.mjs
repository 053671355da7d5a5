// JSON in which a whole number that a double cannot hold is a BigInt.

import { randomUUID } from "node:crypto";

const MARK = randomUUID();
const MARKED = new RegExp(`"${MARK}(-?\\d+)"`, "g");
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/**
 * @param {string} text
 * @returns {any}
 */
export function parse(text) {
  if (!/[:,[]-?\d{16}/.test(text)) return JSON.parse(text);
  const marked = text.replace(STRING_OR_NUMBER, (token) =>
    /^-?\d{16,}$/.test(token) && String(Number(token)) !== token ? `"${MARK}${token}"` : token,
  );
  return JSON.parse(marked, (_, value) =>
    typeof value === "string" && value.startsWith(MARK) ? BigInt(value.slice(MARK.length)) : value,
  );
}

/**
 * @param {unknown} value
 * @returns {string}
 */
export function stringify(value) {
  let hasBigInt = false;
  /**
   * @this {Record<string, unknown>}
   * @param {string} key
   * @param {unknown} item
   */
  function replace(key, item) {
    if (typeof item === "bigint") {
      hasBigInt = true;
      return MARK + item;
    }
    if (typeof item !== "object") return item;
    const original = this[key];
    if (original instanceof Uint8Array) {
      return { media_type: "application/octet-stream", base64: Buffer.from(original).toString("base64") };
    }
    if (item instanceof Map) return Object.fromEntries(item);
    if (item instanceof Set) return [...item];
    return item instanceof Error ? { name: item.name, message: item.message } : item;
  }
  const text = JSON.stringify(value, replace) ?? "null";
  return hasBigInt ? text.replace(MARKED, "$1") : text;
}
