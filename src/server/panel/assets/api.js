// Talking to the server. Tokens live in this tab's session storage, and never in a URL.

import { ask, field } from "./dialog.js";
import { h } from "./dom.js";

/** @import { RunEvent } from "./types.js" */

const CLIENT = "PETASOS_TOKEN";
const APPROVER = "PETASOS_APPROVER_TOKEN";
/** By the code of the refusal. @type {Record<string, string>} */
const TOKEN_NEEDED = { token_needed: CLIENT, approver_token_needed: APPROVER };

/** Shared by the requests that are refused together. @type {Promise<boolean> | undefined} */
let asking;

/** @param {string} name @param {string | null} refused */
function askForToken(name, refused) {
  const input = h("input", { type: "password", required: true, pattern: "[ -~]+", autocomplete: "off" });
  asking ??= ask({
    title: name === CLIENT ? "This server needs its token" : "Decisions need the approver's token",
    action: "Continue",
    fields: [field(name, input), refused && h("p", "problem", "The server refused that token.")],
    submit: () => sessionStorage.setItem(name, input.value),
  }).finally(() => (asking = undefined));
  return asking;
}

/** @param {string} path @param {RequestInit} options @returns {Promise<Response>} */
async function request(path, options) {
  const isDecision = path.startsWith("pending/");
  const token = (isDecision ? sessionStorage.getItem(APPROVER) : null) ?? sessionStorage.getItem(CLIENT);
  const headers = new Headers(options.headers);
  if (token) headers.set("authorization", `Bearer ${token}`);
  const response = await fetch(`v1/${path}`, { ...options, headers });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  const needed = TOKEN_NEEDED[error?.code];
  if (needed) {
    const stored = sessionStorage.getItem(needed);
    const isAlreadyGiven = stored !== null && stored !== token;
    if (isAlreadyGiven || (await askForToken(needed, stored))) return request(path, options);
  }
  throw new Error(error?.message ?? `The server answered ${response.status}.`);
}

/** @param {string} path */
export async function get(path) {
  return (await request(path, {})).json();
}

/** @param {string} path @param {unknown} [body] @param {Record<string, string>} [headers] */
export async function post(path, body = {}, headers = {}) {
  const options = {
    method: "POST",
    body: JSON.stringify(body),
    headers: { "content-type": "application/json", ...headers },
  };
  const answer = await (await request(path, options)).json();
  window.dispatchEvent(new Event("changed"));
  return answer;
}

/**
 * Reads a run's events after the one numbered `after`, until the stream ends. `EventSource` is of
 * no use here, because it cannot send a token.
 * @param {string} run @param {number} after @param {AbortSignal} signal
 * @param {(event: RunEvent, id: number | undefined) => void} receive
 */
export async function readEvents(run, after, signal, receive) {
  const options = { signal, headers: { "last-event-id": `${after}` } };
  const { body } = await request(`runs/${encodeURIComponent(run)}/events`, options);
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader?.read(); read && !read.done; read = await reader?.read()) {
    rest += read.value;
    if (!read.value.includes("\n")) continue;
    const frames = rest.split("\n\n");
    rest = frames.pop() ?? "";
    for (const lines of frames.map((frame) => frame.split("\n"))) {
      const [id, data] = ["id:", "data:"].map((name) => lines.find((it) => it.startsWith(name))?.slice(name.length));
      if (data) receive(JSON.parse(data), id ? Number(id) : undefined);
    }
  }
}
