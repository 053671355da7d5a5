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
const AGENT_APPROVALS = /\b(interruptOn|toolApproval)["'\]]*\s*(?:[:=]\s*(\{)|([,}])|[:=(.[])/g;
const STRING_OR_COMMENT = /("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`[^`]*`)|\/\*[^]*?\*\/|(?<!\S)\/\/.*/g;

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
 * Tells whether an agent in the toolkit's files asks before it uses a tool. A setting that is not written out, or that
 * cannot be traced to a tool, counts for all.
 * @param {string[]} sources
 * @param {string[]} known Every name of every tool.
 * @returns {(names: string[]) => boolean}
 */
export function askedByAgents(sources, known) {
  const files = sources.map((code) => code.replace(STRING_OR_COMMENT, "$1"));
  const asked = files.flatMap(askedKeys).map((key) => {
    const meant = key === undefined ? [] : [key, ...files.flatMap((code) => wordsUnder(key, code))];
    return meant.filter((name) => known.includes(name));
  });
  return (names) => asked.some((meant) => !meant.length || meant.some((name) => names.includes(name)));
}

/**
 * @param {string} code
 * @returns {(string | undefined)[]} `undefined` for what is not written out.
 */
function askedKeys(code) {
  return [...code.matchAll(AGENT_APPROVALS)].flatMap(({ 0: text, 1: setting, 2: brace, 3: shorthand, index }) => {
    if (shorthand && new RegExp(`\\bconst\\s+${setting}\\s*=\\s*\\{`).test(code)) return [];
    if (!brace) return [undefined];
    return split(code.slice(index + text.length)).flatMap((entry) => {
      const [, key, value = ""] = /^["']?([\w$-]+)["']?\s*:?\s*(.*)/s.exec(entry) ?? [];
      return /^(?:false|["'](?:approved|not-applicable)["'])$/.test(value) ? [] : [key];
    });
  });
}

/**
 * An agent may know a tool by another name, as in `tools: { delete_file: remove }`.
 * @param {string} key
 * @param {string} code
 */
function wordsUnder(key, code) {
  const entries = code.matchAll(new RegExp(`(?<![\\w$-])${key.replaceAll("$", "\\$&")}["']?\\s*:\\s*([\\w$.(]+)`, "g"));
  return [...entries].flatMap(([, value]) => value.split(/[.(]/));
}
