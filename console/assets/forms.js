/** Posts forms without leaving the page, so that a refusal shows beside what was typed. */

import { parse } from "./page.js";

/**
 * Gives the response if the gateway took the form.
 * @param {HTMLFormElement} form
 * @returns {Promise<Response | undefined>}
 */
export async function post(form) {
  if (form.ariaBusy === "true") return;
  const body = new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)]));
  form.ariaBusy = "true";
  document.getElementById("problem")?.remove();
  try {
    // A browser sends a request again by itself if a kept connection breaks before the answer.
    const headers = { "Toolfleet-Retry-Key": crypto.getRandomValues(new Uint32Array(4)).join("-") };
    const response = await fetch(form.action, { method: "POST", headers, body });
    if (response.ok) return response;
    const problem = parse(await response.text()).getElementById("problem");
    complain(form, problem?.textContent ?? `The gateway answered with status ${response.status}.`);
  } catch {
    complain(form, "The gateway did not answer. Check whether this took effect before you repeat it.");
  } finally {
    form.ariaBusy = "false";
  }
}

/** @param {HTMLFormElement} form */
export async function submit(form) {
  if (form.dataset.confirm && !confirm(form.dataset.confirm)) return;
  const response = await post(form);
  if (!response) return;
  form.ariaBusy = "true";
  if (response.redirected) return location.assign(response.url);
  // An answer with no address of its own, such as a new key, which a reload must not make again.
  document
    .querySelector("main")
    ?.replaceChildren(...(parse(await response.text()).querySelector("main")?.children ?? []));
  /** @type {HTMLElement | null} */ (document.querySelector("main [autofocus]"))?.focus();
}

/**
 * @param {HTMLFormElement} form
 * @param {string} message
 */
function complain(form, message) {
  const notice = Object.assign(document.createElement("p"), {
    id: "problem",
    className: "notice bad prose",
    role: "alert",
  });
  notice.textContent = message;
  const below = form.querySelector(".buttons");
  if (below) below.before(notice);
  else document.querySelector("main")?.prepend(notice);
  notice.scrollIntoView({ block: "nearest" });
}
