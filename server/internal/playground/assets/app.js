// The connection to the server, and the wiring of the page.

import { describe, predict, settingsTable } from "./api.js";
import * as candidates from "./candidates.js";
import * as chat from "./chat.js";
import { byId } from "./dom.js";
import * as exporting from "./export.js";
import * as settings from "./settings.js";
import { load, save } from "./store.js";

const RECONNECT_MILLISECONDS = 1500;

let table; // the server's generation settings
let modelName; // set while the server is ready
let attempts = 0; // to connect, of which only the latest counts
let running = null; // the request in flight: {again, controller}
let owed = null; // the one that the server was away for: {again}

const apiKey = () => byId("api-key").value.trim();
const randomSeed = () => String(crypto.getRandomValues(new Uint32Array(1))[0]);

function show() {
  chat.show(settings.persona(), running);
  byId("send").disabled = !modelName || running !== null;
  byId("retry").disabled = byId("send").disabled || chat.isEmpty();
  byId("use").disabled = !modelName;
  byId("defaults").disabled = !settings.isShown();
  byId("stop").hidden = running === null && owed === null;
}

// showChat is show after a change to the messages. note stands in for missing candidates.
function showChat(note) {
  const { reply } = chat.shownReply() ?? {};
  if (reply && !note) candidates.rank(reply);
  else candidates.reset(note);
  show();
  byId("chat").scrollTop = byId("chat").scrollHeight;
}

function showError(message) {
  byId("error").textContent = message;
  byId("error").hidden = !message;
}

// showPane matters on a narrow screen, which has room for one.
function showPane(name) {
  document.body.dataset.pane = name;
  for (const tab of byId("tabs").children) tab.setAttribute("aria-pressed", tab.value === name);
  byId("chat").scrollTop = byId("chat").scrollHeight;
}

function pointAt(input) {
  if (!input) return false;
  showPane("settings");
  input.closest("details").open = true;
  input.focus();
  input.scrollIntoView({ block: "center" });
  return true;
}

function showAway(error) {
  modelName = undefined;
  byId("served").textContent = `Waiting for the server: ${error.message}.`;
  if (owed) showError(`Waiting for the server: ${error.message}. Your message is kept, and will be sent when it is back.`);
}

function showServed(info) {
  const adapter = settings.adapter();
  const obstacle = info.classifier_only ? "is a classifier" : !info.has_tokenizer && "has no tokenizer";
  if (obstacle) showError(`This model ${obstacle}, so it cannot chat.`);
  modelName = adapter || (info.model_names.find((name) => name !== "*") ?? info.architecture);
  byId("served").textContent = [modelName, info.profile, info.device_name, `${info.max_context}-token context`].join(" · ");
  settings.show(table, info);
}

// describeChosen falls back to the base model if the chosen adapter has gone.
async function describeChosen() {
  const base = await describe(apiKey());
  const adapter = settings.adapter();
  if (base.adapters.includes(adapter)) return describe(apiKey(), adapter);
  if (adapter) {
    owed = null;
    settings.set("model", "");
    showError(`The adapter ${adapter} is no longer served, so the base model is chosen.`);
  }
  return base;
}

async function connect() {
  const attempt = ++attempts;
  try {
    table ??= await settingsTable();
    const info = await describeChosen();
    if (attempt !== attempts) return;
    showServed(info);
    if (owed) ask(owed.again, false);
  } catch (error) {
    if (attempt !== attempts) return;
    showAway(error);
    if (error.status === 401) byId("served").textContent = apiKey() ? "That API key is wrong." : "Enter the server's API key.";
    else setTimeout(() => attempt === attempts && connect(), RECONNECT_MILLISECONDS);
  }
  show();
}

// ask gets the bot's next message or, with again, another version of its last. If the
// server is away, a patient request is made once more on its return.
async function ask(again, patient = true) {
  owed = null;
  showError("");
  if (pointAt(settings.firstFault())) return;
  const controller = new AbortController();
  const request = settings.request(chat.turns(again), randomSeed());
  running = { again, controller };
  showChat("Writing…");
  let note;
  try {
    const reply = await predict(request, apiKey(), controller.signal, candidates.grow);
    // The floors are kept with the reply, since the server's may change.
    chat.answer(request, { ...reply, scorers: settings.scorers() }, again);
  } catch (error) {
    note = controller.signal.aborted ? "Stopped." : "No reply came.";
    if (!controller.signal.aborted) fail(error, patient ? { again } : null);
  }
  running = null;
  showChat(note);
}

function fail(error, retry) {
  showError(error.away ? `The server did not reply: ${error.message}.` : error.message);
  if (pointAt(settings.blame(error.message))) return;
  if (error.away) {
    owed = retry;
    showAway(error);
  }
  connect();
}

function stop() {
  running?.controller.abort();
  owed = null;
  showError("");
}

function openExport() {
  if (pointAt(settings.firstFault())) return;
  const last = chat.shownReply();
  const request = settings.request(chat.turns(true), last?.seed ?? randomSeed());
  const repeats = JSON.stringify(request) === JSON.stringify(last?.request);
  exporting.open({ config: settings.whole(), request, model: modelName, withKey: apiKey() !== "", repeats });
}

// onClick also shows whatever the action has changed.
function onClick(id, action) {
  byId(id).addEventListener("click", () => {
    action();
    if (!running) showChat();
  });
}

onClick("retry", () => ask(true));
onClick("stop", stop);
onClick("clear", () => {
  stop();
  chat.clear();
});
onClick("restore", chat.restore);
onClick("earlier", () => chat.turnPage(-1));
onClick("later", () => chat.turnPage(1));
onClick("keep-seed", () => settings.isShown() && settings.set("seed", chat.shownReply().seed));
onClick("defaults", settings.reset);
onClick("use", openExport);

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  if (byId("send").disabled || pointAt(settings.firstFault())) return;
  const text = byId("message").value.trim();
  if (text) chat.say(text);
  byId("message").value = "";
  save("draft", "");
  ask(false);
});
byId("message").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("composer").requestSubmit();
});
byId("message").addEventListener("input", ({ target }) => save("draft", target.value));
byId("tabs").addEventListener("click", ({ target }) => target.value && showPane(target.value));
byId("api-key").addEventListener("change", connect);
settings.form.addEventListener("input", ({ target }) => (target.name === "model" ? connect() : show()));
// Adapters may have been loaded meanwhile.
addEventListener("focus", connect);

byId("message").value = load("draft", "");
showChat();
connect();
