// What the playground adds to the shared chat: settings, versions of a reply, and its candidates.
//
// The bot's version of a message is {text, thought, seed, cutOff, filtered}, and in the last
// message also has the request and the reply that made it.

import { describe, predict, settingsTable } from "./api.js";
import * as candidates from "./candidates.js";
import * as exporting from "./export.js";
import * as settings from "./settings.js";
import * as pane from "./shared/chat.js";
import * as chats from "./shared/chats.js";
import { allow, byId, onClick, showError, showPane, showText } from "./shared/dom.js";
import * as server from "./shared/server.js";
import * as store from "./shared/store.js";

let table; // the server's generation settings
let modelName;

const shownReply = (chat) => chats.lastReply(chat) && chats.shownOf(chats.lastReply(chat));

// requestFor answers all that was said: with again, all but the last reply. A filtered one was never said.
function requestFor(chat, again, seed = chats.randomNumber()) {
  const messages = again && chats.lastReply(chat) ? chat.messages.slice(0, -1) : chat.messages;
  return settings.request(chats.turnsOf(messages).filter(({ filtered }) => !filtered), seed);
}

async function answer(chat, { again, signal, heard }) {
  // The settings may have changed while the server was away.
  if (pointAt(settings.firstFault())) throw new Error("A setting needs to be corrected.");
  const request = requestFor(chat, again);
  candidates.reset("Writing…");
  const reply = await predict(request, signal, (delta) => {
    heard();
    candidates.grow(delta);
  });
  const ending = reply.candidates[0].finish_reason;
  const version = {
    text: reply.text.trim(), thought: reply.reasoning.trim(), seed: request.generation_params.seed,
    cutOff: ending === "length", filtered: ending === "content_filter",
    // The floors are kept with the reply, since the server's may change.
    request, reply: { ...reply, scorers: settings.scorers() },
  };
  const last = again && chats.lastReply(chat);
  if (last) last.shown = last.versions.push(version) - 1;
  else chats.append(chat, true, version);
}

function truncation({ request, reply }) {
  const { truncated, dropped_messages: dropped, model_input: input } = reply;
  if (!truncated && !dropped) return "";
  const persona = ["memory", "prompt"].filter((part) => !input.includes(request.conversation?.[part] ?? "")).map((part) => `the ${part}`);
  const lost = dropped ? [...persona, `${dropped} message${dropped === 1 ? "" : "s"}`] : persona;
  return `The model's input was too long, so it lacks all or part of ${new Intl.ListFormat("en").format(lost) || "the persona"}.`;
}

function show(chat, isWaiting) {
  allow("use", server.isConnected());
  allow("defaults", settings.isShown());
  allow("undo", settings.canUndo());
  const last = isWaiting ? undefined : chats.lastReply(chat);
  const version = last && chats.shownOf(last);
  if (version?.reply) candidates.rank(version.reply);
  else if (!isWaiting) candidates.reset();
  showText("truncation", version?.reply && truncation(version));
  byId("versions").hidden = !last;
  if (!last) return;
  byId("pager").hidden = last.versions.length === 1;
  showText("page", `${last.shown + 1} of ${last.versions.length}`);
  showText("seed", version.seed);
  allow("earlier", last.shown > 0);
  allow("later", last.shown < last.versions.length - 1);
  allow("keep-seed", settings.isShown());
}

function pointAt(input) {
  if (!input) return false;
  showPane("settings");
  input.closest("details").open = true;
  input.focus();
  input.scrollIntoView({ block: "center" });
  return true;
}

function onFault(fault) {
  showError(fault.message);
  if (!pointAt(settings.blame(fault.answer?.error) ?? settings.firstFault())) showPane("chat");
}

// probe describes the chosen adapter, or the base model if that has gone.
async function probe() {
  table ??= await settingsTable();
  const base = await describe();
  const obstacle = base.classifier_only ? "is a classifier" : !base.has_tokenizer && "has no tokenizer";
  if (obstacle) throw new server.Fault(`This model ${obstacle}, so it cannot chat.`, 400);
  return base.adapters.includes(settings.adapter()) ? describe(settings.adapter()) : base;
}

function onFound(info) {
  const chosen = settings.adapter();
  if (chosen && !info.adapters.includes(chosen)) {
    pane.stop();
    settings.set({ model: "" });
    showError(`The adapter ${chosen} is no longer served, so the base model is chosen.`);
  }
  modelName = settings.adapter() || (info.model_names.find((name) => name !== "*") ?? info.architecture);
  showText("served", [modelName, info.profile, info.device_name, `${info.max_context}-token context`].join(" · "));
  settings.show(table, info);
}

async function openExport() {
  if (pointAt(settings.firstFault())) return;
  showError("");
  const chat = chats.current();
  const last = shownReply(chat);
  const request = requestFor(chat, true, last?.seed);
  try {
    await exporting.open({ request, model: modelName, repeats: JSON.stringify(request) === JSON.stringify(last?.request) });
  } catch (fault) {
    if (fault.mayPass) server.report(fault);
    else onFault(fault);
  }
}

function turnPage(by) {
  const chat = chats.current();
  chats.lastReply(chat).shown += by;
  chats.save(chat);
  pane.showEnd();
}

function onSettingsClick(id, action) {
  onClick(id, () => {
    action();
    showError("");
    pane.show();
  });
}

onClick("earlier", () => turnPage(-1));
onClick("later", () => turnPage(1));
onClick("use", openExport);
onSettingsClick("keep-seed", () => settings.set({ seed: shownReply(chats.current()).seed }));
onSettingsClick("defaults", settings.reset);
onSettingsClick("undo", settings.undo);
settings.form.addEventListener("input", ({ target }) => target.name === "model" && server.connect());
store.follow("typed", () => {
  const adapter = settings.adapter();
  settings.fill();
  if (settings.adapter() !== adapter) server.connect();
});

pane.start({
  persona: settings.persona,
  notes: ({ cutOff, filtered }) => [cutOff && "Cut off before its end.", filtered && "Withheld: no candidate passed the scorers' floors."],
  maySend: () => !pointAt(settings.firstFault()),
  hasVersions: true,
  show, answer, onFault, probe, onFound,
});
