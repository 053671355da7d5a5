// What a tool's own code says about when it may run.

import { split } from "./factories.mjs";

/** As the AI SDK, OpenAI Agents, Mastra and Google's ADK name it. */
const APPROVALS = ["needsApproval", "requireApproval", "requiresApproval", "requireConfirmation"];
const SWITCHES = ["isEnabled", "enabled"];
const BY_AGENT = "give the tool only to the agents that may use it";
const INSIDE = "make the check inside the tool";
/** @type {Record<string, string>} What only the tool's own framework could enforce, and what to do instead. */
const UNSUPPORTED = {
  isEnabled: BY_AGENT,
  enabled: BY_AGENT,
  canAccess: BY_AGENT,
  inputGuardrails: INSIDE,
  outputGuardrails: INSIDE,
  suspendSchema: "set `approval = true` in toolkit.toml",
};
/** Where an agent of LangChain or the AI SDK lists the tools that wait for a person. */
const AGENT_APPROVALS = /\b(?:interruptOn|toolApproval)\s*:\s*(\{)?/g;

/**
 * @typedef {object} Gates
 * @property {boolean} needsApproval A function counts as true, since approval is decided before any code runs.
 * @property {boolean} isDisabled
 * @property {string} [refusal] Why the tool cannot be served.
 */

/**
 * @param {any} tool
 * @returns {Gates}
 */
export function gatesOf(tool) {
  const isStated = (/** @type {string} */ name) => typeof tool[name] !== "boolean" && isSet(tool[name]);
  const name = Object.keys(UNSUPPORTED).find(isStated);
  return {
    needsApproval: APPROVALS.some((name) => isSet(tool[name])),
    isDisabled: SWITCHES.some((name) => tool[name] === false),
    refusal: name && `its \`${name}\` cannot be enforced here: remove it, and ${UNSUPPORTED[name]}`,
  };
}

/** @param {unknown} value */
function isSet(value) {
  return Array.isArray(value) ? value.length > 0 : Boolean(value);
}

/**
 * Whether an agent in a file's code asks before it uses this tool. Settings that are not written out count for all.
 * @param {string} code
 * @param {string} name
 */
export function agentAsksFor(code, name) {
  return [...code.matchAll(AGENT_APPROVALS)].some((found) => {
    if (!found[1]) return true;
    const settings = code.slice(found.index + found[0].length).replace(/\/\*.*?\*\/|(?<=\s)\/\/[^\n]*/gs, "");
    return split(settings).some((entry) => {
      const [, key, value = ""] = /^["']?([\w$-]+)["']?\s*:?\s*(.*)/s.exec(entry) ?? [];
      return key === undefined || (key === name && !/^(?:false|["'](?:approved|not-applicable)["'])$/.test(value));
    });
  });
}
