// The conversation after the greeting. A message is {fromBot, versions, shown}, and each
// Try again adds a version: {text, seed, cutOff, filtered}, and for the last message also the
// request and the reply that made it.

import { byId, element } from "./dom.js";
import { load, save } from "./store.js";

// cleared is the chat that New chat last put away.
let { messages, cleared } = load("chat", { messages: [], cleared: [] });

const changed = () => save("chat", { messages, cleared });
const shownOf = ({ versions, shown }) => versions[shown];
const lastReply = () => (messages.at(-1)?.fromBot ? messages.at(-1) : undefined);

// shownReply is the version that the last message shows, if that is the bot's.
export const shownReply = () => lastReply() && shownOf(lastReply());
export const isEmpty = () => messages.length === 0;

// turns returns what the bot is to answer: with again, all but its last reply. A filtered one was never said.
export function turns(again) {
  const said = messages.slice(0, again && lastReply() ? -1 : undefined).filter((message) => !shownOf(message).filtered);
  return said.map((message) => ({ fromBot: message.fromBot, text: shownOf(message).text }));
}

function append(fromBot) {
  for (const version of messages.at(-1)?.versions ?? []) {
    delete version.request;
    delete version.reply;
  }
  messages.push({ fromBot, versions: [], shown: 0 });
}

function addVersion(version) {
  messages.at(-1).shown = messages.at(-1).versions.push(version) - 1;
  changed();
}

export function say(text) {
  append(false);
  addVersion({ text });
}

export function answer(request, reply, again) {
  if (!again || !lastReply()) append(true);
  const ending = reply.candidates[0].finish_reason;
  const [cutOff, filtered] = [ending === "length", ending === "content_filter"];
  addVersion({ text: reply.text.trim(), seed: request.generation_params.seed, cutOff, filtered, request, reply });
}

export function turnPage(by) {
  lastReply().shown += by;
  changed();
}

export function clear() {
  if (!isEmpty()) [messages, cleared] = [[], messages];
  changed();
}

export function restore() {
  [messages, cleared] = [cleared, []];
  changed();
}

function truncation({ truncated, dropped_messages: dropped } = {}) {
  const lost = dropped ? `${dropped} ${dropped === 1 ? "message was" : "messages were"} left out, whole or in part` : "part of the persona was left out";
  return truncated || dropped ? `The model's input was too long: ${lost}.` : "";
}

// show takes the request in flight as {again}, or null.
export function show({ bot_name: bot, user_name: user, greeting }, running) {
  const bubble = (kind, text, ...notes) => element("li", kind,
    element("span", "name", kind === "user" ? user : bot), element("p", "text", text), ...notes.map((note) => element("p", "hint", note)));
  const bubbles = messages.map((message) => {
    const { text, cutOff, filtered } = shownOf(message);
    const notes = [cutOff && "Cut off before its end.", filtered && "Withheld: no candidate passed the scorers' floors."];
    return bubble(message.fromBot ? "bot" : "user", text, ...notes.filter(Boolean));
  });
  if (running?.again && lastReply()) bubbles.pop();
  if (running) bubbles.push(bubble("bot waiting", "…"));
  if (greeting.trim()) bubbles.unshift(bubble("bot", greeting.trim()));
  byId("chat").replaceChildren(...bubbles);

  const last = running ? undefined : lastReply();
  byId("truncation").textContent = last ? truncation(shownOf(last).reply) : "";
  byId("restore").hidden = !isEmpty() || cleared.length === 0 || running !== null;
  byId("versions").hidden = !last;
  if (!last) return;
  byId("pager").hidden = last.versions.length === 1;
  byId("page").textContent = `${last.shown + 1} of ${last.versions.length}`;
  byId("earlier").disabled = last.shown === 0;
  byId("later").disabled = last.shown === last.versions.length - 1;
  byId("seed").textContent = shownOf(last).seed;
}
