// Calls Open Agents Builder's factories and registry with the context that they ask for by name.

import { streamingController } from "./styles.mjs";

/** @typedef {(context: Record<string, any>) => unknown[]} Binding Makes a factory's arguments from a call's context. */

/** Stands for a call while the tools are listed. */
export const NO_CALL = { agent: "", agent_name: "", tenant: "", session_id: "", options: {} };

/**
 * @param {Record<string, any>} call
 * @returns {Record<string, unknown>}
 */
export function registryContext(call) {
  return {
    agentId: call.agent,
    // Tools keep state under this, so calls without a session must not share one.
    sessionId: call.session_id ?? call.id,
    databaseIdHash: call.tenant,
    storageKey: null,
    saasContext: undefined,
    agent: { id: call.agent, displayName: call.agent_name, options: call.options },
    streamingController,
  };
}

/**
 * How to call a factory. `undefined` if it takes nothing of a call, so that it need be called only once.
 * @param {Function} factory
 * @returns {Binding | undefined}
 */
export function bind(factory) {
  const known = Object.keys(registryContext(NO_CALL));
  const parameters = parametersOf(factory).map((text) => {
    const fields = /^\{(.*)\}/s.exec(text)?.[1];
    const wanted = fields === undefined ? [text] : split(fields);
    const names = wanted.map((field) => /^[\w$]*/.exec(field)?.[0] ?? "");
    const isWhole = fields === undefined && /^(context|ctx)$/.test(names[0]);
    const hasDefault = /\}\s*=/.test(text);
    const unknown = names.find((name, at) => name && !known.includes(name) && !wanted[at].includes("="));
    if (unknown && !isWhole && !hasDefault) throw new Error(`its parameter \`${unknown}\` needs a value`);
    const isUsed = isWhole || names.some((name) => known.includes(name));
    return { isUsed, name: isWhole || fields !== undefined ? undefined : names[0], isLeftOut: hasDefault && !isUsed };
  });
  if (!factory.length && !parameters.some(({ isUsed }) => isUsed)) return undefined;
  return (call) => {
    const context = registryContext(call);
    return parameters.map(({ name, isLeftOut }) =>
      isLeftOut ? undefined : name === undefined ? context : context[name],
    );
  };
}

/**
 * @param {Function} factory
 * @returns {string[]}
 */
function parametersOf(factory) {
  const source = String(factory).replace(/\/\*.*?\*\/|(?<=\s)\/\/[^\n]*/gs, "");
  const bare = /^(?:async\s+)?([\w$]+)\s*=>/.exec(source);
  return bare ? [bare[1]] : split(source.slice(source.indexOf("(") + 1));
}

/**
 * Splits at the outermost commas, up to the first bracket that closes nothing.
 * @param {string} text
 */
export function split(text) {
  const parts = [""];
  let depth = 0;
  for (const [token] of text.matchAll(/"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|./gs)) {
    depth += Number(/^[([{]/.test(token)) - Number(/^[)\]}]/.test(token));
    if (depth < 0) break;
    if (token === "," && depth === 0) parts.push("");
    else parts[parts.length - 1] += token;
  }
  return parts.map((part) => part.trim()).filter(Boolean);
}
