/** Keeps the parts of a page that are marked `data-live` up to date, by fetching the page again. */

import { element, parse } from "./page.js";

const REST_MS = 2000;
const PATIENCE_MS = 15000;

let hasTyped = false;
document.addEventListener("input", () => (hasTyped = true));

export async function keepLive() {
  while (document.querySelector("[data-live]")) {
    await new Promise((resolve) => setTimeout(resolve, REST_MS));
    if (!document.hidden) element("stale", HTMLElement).hidden = await refresh().catch(() => false);
  }
}

/** @returns {Promise<boolean>} Whether the gateway gave the page. */
async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  // The session has ended. Leaving for the sign-in page would lose what was typed.
  if (response.redirected && !hasTyped) location.assign(response.url);
  if (response.redirected || !response.ok) return false;
  const page = parse(await response.text());
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh && !fresh.isEqualNode(part) && !isInUse(part)) replace(part, fresh);
  }
  return true;
}

/**
 * @param {Element} part
 * @returns {boolean}
 */
function isInUse(part) {
  const selection = getSelection();
  const isSelected = selection?.isCollapsed === false && selection.containsNode(part, true);
  return isSelected || part.querySelector("dialog[open], [aria-busy=true], :active") !== null;
}

/**
 * Keeps the keyboard's focus, and how far things are scrolled.
 * @param {Element} part
 * @param {Element} fresh
 */
function replace(part, fresh) {
  // A link is found by its address and a button by its form's, so that a key never lands on another action.
  const identity = (/** @type {Element} */ it) =>
    [it.tagName, it.getAttribute("href") ?? it.closest("form")?.action, it.getAttribute("data-opens")].join();
  const focused = document.activeElement && part.contains(document.activeElement) && identity(document.activeElement);
  const scrolled = [...part.querySelectorAll("pre, .scroll")].map((it) => [it.scrollLeft, it.scrollTop]);
  part.replaceWith(fresh);
  fresh
    .querySelectorAll("pre, .scroll")
    .forEach((it, index) => it.scrollTo(scrolled[index]?.[0] ?? 0, scrolled[index]?.[1] ?? 0));
  const controls = /** @type {NodeListOf<HTMLElement>} */ (fresh.querySelectorAll("a, button, pre"));
  [...controls].find((it) => identity(it) === focused)?.focus({ preventScroll: true });
}
