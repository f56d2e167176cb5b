// The key, requests and their faults, and whether the server is there. URLs are relative, so that
// a page also works behind a proxy that adds a path.

import { byId, focusChat, showError, showText } from "./dom.js";

export const SILENCE_SECONDS = 10;
const RECONNECT_SECONDS = 1.5;

// Fault is any failure of a request, as a sentence for the user. Its status is 0 if no answer came.
export class Fault extends Error {
  constructor(message, status = 0, answer = {}) {
    super(/[.?!]$/.test(message) ? message : `${message}.`);
    Object.assign(this, { status, answer });
  }

  // mayPass is true where the request may be fine, and the server is down or wants another key.
  get mayPass() {
    return [0, 401, 502, 503, 504].includes(this.status);
  }
}

export const key = () => byId("api-key").value.trim();

function keyFault() {
  if (!key()) return "Enter the server's API key.";
  const [stray] = key().match(/[^ -~]/u) ?? [];
  return stray ? `That API key is wrong. It has the character ${stray}, which may have slipped in when it was copied.` : "That API key is wrong.";
}

// inOurWords replaces the browser's errors, which differ between browsers and tell a user nothing.
export async function inOurWords(signal, work) {
  try {
    return await work();
  } catch (error) {
    if (error instanceof Fault) throw error;
    if (signal.reason instanceof Fault) throw signal.reason;
    throw new Fault(error instanceof SyntaxError ? "The server's answer cannot be read." : "The server cannot be reached.");
  }
}

// A page holds one chat at a time. By this, a proxy can keep it on the replica that has cached it.
const conversation = crypto.getRandomValues(new Uint32Array(2)).join("-");

// send posts body, which is JSON text, or without one gets. It returns only a response that is OK.
export async function send(path, body, signal) {
  const headers = { "Content-Type": "application/json", "X-Conversation-Id": conversation };
  // A header holds bytes, and fetch refuses any character that is not one.
  if (key()) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(key()))}`;
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body, signal });
  if (response.ok) return response;
  const answer = (await response.json().catch(() => null)) ?? {};
  const reason = typeof answer.error === "string" ? `The server says: ${answer.error}` : `The server answered with status ${response.status}.`;
  throw new Fault(response.status === 401 ? keyFault() : reason, response.status, answer);
}

// call returns the answer's JSON. Without a signal of the caller's, it gives up on a silent server.
export async function call(path, body, signal) {
  const patience = new AbortController();
  const timer = setTimeout(() => patience.abort(new Fault(`The server has not answered for ${SILENCE_SECONDS} seconds.`)), 1000 * SILENCE_SECONDS);
  signal ??= patience.signal;
  try {
    return await inOurWords(signal, async () => (await send(path, body, signal)).json());
  } finally {
    clearTimeout(timer);
  }
}

let watcher;
let latest; // the attempt to connect, which outdates those before it
let nextAttempt;
let connected = false;
let connection = Promise.withResolvers(); // resolved while connected

export const isConnected = () => connected;

// whenConnected also ends when signal does.
export function whenConnected(signal) {
  return Promise.race([connection.promise, new Promise((resolve) => signal.addEventListener("abort", resolve))]);
}

// askForKey leads to the key's field and back. A small screen shows that only while it is needed.
function askForKey(isWanted) {
  const { body, activeElement: focused } = document;
  if (body.classList.contains("wants-key") === isWanted) return;
  body.classList.toggle("wants-key");
  if (isWanted && focused.matches("body, #message:placeholder-shown")) byId("api-key").focus();
  if (!isWanted && focused === byId("api-key")) focusChat();
}

function showConnection(fault) {
  const retries = fault && (fault.status === 0 || fault.status >= 429);
  showText("trouble", fault && fault.message + (retries ? " The page keeps trying." : ""));
  if (fault) showText("served", "Not connected");
  askForKey(fault?.status === 401);
  const pause = retries ? RECONNECT_SECONDS : !fault && watcher.refreshSeconds;
  if (pause) nextAttempt = setTimeout(() => (fault || !document.hidden) && connect(), 1000 * pause);
}

function settle(found, fault) {
  const wasConnected = connected;
  connected = !fault;
  // An error from before the server came or went is no longer what the user needs to know.
  if (connected !== wasConnected) showError("");
  if (connected) watcher.onFound(found);
  showConnection(fault);
  if (connected !== wasConnected) {
    if (connected) connection.resolve();
    else connection = Promise.withResolvers();
    watcher.onChange();
  }
  return connected;
}

// connect asks whether the server is there, shows what it finds, and gives the answer.
export function connect() {
  clearTimeout(nextAttempt);
  const attempt = watcher.probe().then(
    (found) => (attempt === latest ? settle(found) : latest),
    (fault) => (attempt === latest ? settle(undefined, fault) : latest),
  );
  latest = attempt;
  return attempt;
}

// report shows why a call failed. A fault that may pass is shown as the state of the connection,
// so that it goes when its cause does.
export function report(fault) {
  if (!fault.mayPass) return showError(fault.message);
  clearTimeout(nextAttempt);
  latest = settle(undefined, fault);
}

// watch takes {probe, onFound, onChange, refreshSeconds}. onFound gets what probe gave, and onChange
// is called when the server comes or goes. Without refreshSeconds, one that is there is left alone.
export function watch(given) {
  watcher = given;
  byId("api-key").addEventListener("change", connect);
  // The same key again changes nothing here, but the server may have learnt it meanwhile.
  byId("api-key").addEventListener("keydown", (event) => event.key === "Enter" && connect());
  addEventListener("focus", connect);
  document.addEventListener("visibilitychange", () => document.hidden || connect());
  connect();
}
