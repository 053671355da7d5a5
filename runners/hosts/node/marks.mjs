// Marks the objects and classes in a file's code that have an `execute` or a `_call`, for `demo.mjs` to guard.
// Node offers no parser, so this goes by tokens. Lines keep their numbers.

/**
 * @typedef {object} Token
 * @property {string} text
 * @property {number} at
 * @property {Token} [before] The neighbours inside the same brackets.
 * @property {Token} [after]
 * @property {Token} [outer] The bracket that it is in.
 * @property {number} [closedAt] Where a bracket's other half is.
 */

export const GUARD_KEY = "toolfleet.guard";
export const METHODS = ["execute", "_call"];

/** A function's text may be sent to run elsewhere, such as in a browser, where there is no guard. */
const GUARD = `(globalThis[Symbol.for("${GUARD_KEY}")] ?? Object)`;

const SPACE = /(?:\s+|\/\/.*|\/\*[^]*?\*\/|^#!.*)*/y;
const TOKEN = /"(?:[^"\\\n]|\\[^]\n?)*"|'(?:[^'\\\n]|\\[^]\n?)*'|[#$\p{ID_Continue}]+|=>|\+\+|--|\.\.\.|[=!]==?|[^]/uy;
const REGEX = /\/(?:[^/\\[\n]|\\.|\[(?:[^\]\\\n]|\\.)*\])+\//y;
/** From a backtick or the end of a substitution, to the next of either. */
const TEMPLATE = /[`}](?:[^`\\$]|\\[^]|\$(?!\{))*(?:`|\$\{)/y;
const BEFORE_VALUE = /^(?:[=,:?|&]|\.\.\.|return|default|yield|await)$/;
const BEFORE_REGEX = /^(?:[-+*/%^~!<>=,:;?|&{]+|\.\.\.|return|default|yield|await|case|do|else|in|of|typeof|void)$/;

/** @param {string} code */
export function marked(code) {
  if (!METHODS.some((name) => code.includes(name))) return code;
  const owners = new Set(tokens(code).flatMap((token) => (isMethodName(token) && token.outer) || []));
  /** @type {[number, string][]} */
  const insertions = [];
  for (const owner of owners) {
    if (owner.text !== "{" || !owner.closedAt) continue;
    if (isClassBody(owner)) insertions.push([owner.closedAt, `;#toolfleetGuard = ${GUARD}(this);`]);
    else if (isObject(owner)) insertions.push([owner.at, ` ${GUARD}(`], [owner.closedAt + 1, ")"]);
  }
  insertions.sort(([one], [other]) => other - one);
  return insertions.reduce((code, [at, text]) => code.slice(0, at) + text + code.slice(at), code);
}

/** @param {Token} token */
function isMethodName({ text, before, after, outer }) {
  if (!METHODS.includes(text.replace(/^["'](.*)["']$/, "$1"))) return false;
  if (after?.text === "(") return after.after?.text === "{" && /^(?:|[,;*{]|async)$/.test(before?.text ?? "");
  if (outer && isClassBody(outer)) return after?.text === "=" && before?.text !== ".";
  return (!before || before.text === ",") && (!after || [":", ","].includes(after.text));
}

/** @param {Token} brace */
function isClassBody(brace) {
  let token = brace.before;
  while (token && token.text !== "class" && /^[$\p{ID_Continue}.([]/u.test(token.text)) token = token.before;
  return token?.text === "class" && token.before?.text !== "." && token.after?.text !== "(";
}

/**
 * Whether braces make an object, and are not a block, an import or a pattern.
 * @param {Token} brace
 */
function isObject(brace) {
  const { before, outer } = brace;
  const isValue = before ? BEFORE_VALUE.test(before.text) : Boolean(outer && outer.text !== "{");
  return isValue && !isPattern(brace);
}

/**
 * @param {Token} bracket
 * @returns {boolean}
 */
function isPattern({ text, before, after, outer }) {
  if (text === "(") return after?.text === "=>" || after?.text === "{";
  if (["=", "of", "in", "from"].includes(after?.text ?? "")) return true;
  const isPart = before ? [",", ":", "..."].includes(before.text) : true;
  return isPart && outer !== undefined && isPattern(outer);
}

/**
 * All but closing brackets, so that a bracket stands for all that is in it.
 * @param {string} code
 */
function tokens(code) {
  /** @type {Token[]} */
  const all = [];
  /** @type {Token | undefined} */
  let outer;
  /** @type {Token | undefined} */
  let before;
  let at = 0;
  const read = (/** @type {RegExp} */ pattern) => ((pattern.lastIndex = at), pattern.exec(code)?.[0] ?? "");
  while ((at += read(SPACE).length) < code.length) {
    const resumesTemplate = code[at] === "}" && outer?.text === "${";
    const template = code[at] === "`" || resumesTemplate ? read(TEMPLATE) : "";
    const text = template || (code[at] === "/" && mayPrecedeRegex(before) && read(REGEX)) || read(TOKEN);
    if (outer && ")]}".includes(code[at])) {
      outer.closedAt = at;
      [before, outer] = [outer, outer.outer];
    }
    if (![")", "]", "}"].includes(text)) {
      /** @type {Token} */
      const token = { text: template.endsWith("${") ? "${" : text, at, before, outer };
      all.push(token);
      if (before) before.after = token;
      [before, outer] = ["(", "[", "{", "${"].includes(token.text) ? [undefined, token] : [token, outer];
    }
    at += text.length;
  }
  return all;
}

/**
 * Elsewhere a slash divides.
 * @param {Token | undefined} token
 */
function mayPrecedeRegex(token) {
  if (token?.text === "(") return ["if", "for", "while"].includes(token.before?.text ?? "");
  return !token || (BEFORE_REGEX.test(token.text) && !["++", "--"].includes(token.text) && token.before?.text !== ".");
}
