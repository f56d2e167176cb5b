// The chat pane: the messages, the box to write in, and the wait for the bot's turn.

import { offerChats } from "./chatlist.js";
import * as chats from "./chats.js";
import { allow, byId, element, focusChat, onClick, patch, showError, showPane } from "./dom.js";
import * as server from "./server.js";
import * as store from "./store.js";

const draft = store.ownValue("draft", "");

let page;
let pending = null; // the turn that is awaited: {again, controller, sent, silent}

export const thoughtOf = (text) => element("details", "thought", element("summary", "", "Thought"), element("p", "", text));

function bubble(kind, name, { text, thought, notes = [] }) {
  return element("li", kind,
    element("span", "name", name), thought && thoughtOf(thought), element("p", "text", text), ...notes.map((note) => element("p", "hint", note)));
}

function waitingNotes() {
  if (!pending.sent && !server.isConnected()) return ["Your message is kept, and will be sent once the page is connected."];
  return pending.silent ? [`Nothing has come for ${server.SILENCE_SECONDS} seconds. You can wait, or stop and try again.`] : [];
}

export function show() {
  const chat = chats.current();
  const { bot_name: bot, user_name: user, greeting } = page.persona();
  const bubbles = chats.turnsOf(chat.messages).map((turn) =>
    bubble(turn.fromBot ? "bot" : "user", turn.fromBot ? bot : user, { ...turn, notes: page.notes(turn).filter(Boolean) }));
  if (pending?.again && chats.lastReply(chat)) bubbles.pop();
  if (pending) bubbles.push(bubble("bot waiting", bot, { text: "…", notes: waitingNotes() }));
  if (greeting) bubbles.unshift(bubble("bot", bot, { text: greeting }));
  patch(byId("chat"), bubbles);

  const mayAsk = !pending && !chat.ballot;
  const unanswered = mayAsk && chat.messages.at(-1)?.fromBot === false;
  byId("unanswered").hidden = !unanswered;
  allow("send", mayAsk);
  allow("retry", unanswered || (mayAsk && page.hasVersions && chat.messages.length > 0));
  allow("stop", pending !== null);
  page.show(chat, pending !== null);
}

// showEnd is show after something that the user wants to see.
export function showEnd() {
  // The scroller's order is reversed, so that it holds on to its end.
  byId("scroller").scrollTop = 0;
  show();
}

// answer has the page add the bot's turn to the chat. A slow server may yet answer, so its
// silence is told to the user, and does not end the request.
async function answer(chat, turn) {
  let timer;
  const setSilent = (silent) => {
    if (turn.silent === silent) return;
    turn.silent = silent;
    show();
    if (silent) server.connect();
  };
  const heard = () => {
    clearTimeout(timer);
    timer = setTimeout(setSilent, 1000 * server.SILENCE_SECONDS, true);
    setSilent(false);
  };
  turn.sent = true;
  heard();
  show();
  try {
    await page.answer(chat, { again: turn.again, signal: turn.controller.signal, heard });
  } finally {
    clearTimeout(timer);
    Object.assign(turn, { sent: false, silent: false });
  }
}

// answerPatiently asks a server that went away once more on its return. It does not ask a
// third time, since the request may be what brings the server down.
async function answerPatiently(chat, turn) {
  const { signal } = turn.controller;
  for (const isLastTry of [false, true]) {
    if (!server.isConnected()) server.connect();
    await server.whenConnected(signal);
    signal.throwIfAborted();
    try {
      return await answer(chat, turn);
    } catch (fault) {
      if (signal.aborted) throw fault;
      const isThere = server.connect();
      if (isLastTry || !fault.mayPass || (await isThere)) throw fault;
      show();
    }
  }
}

// ask gets the bot's next message or, with again, another version of its last.
async function ask(again) {
  const chat = chats.current();
  const turn = { again, controller: new AbortController(), sent: false, silent: false };
  pending = turn;
  showError("");
  showEnd();
  try {
    await answerPatiently(chat, turn);
    chats.save(chat);
  } catch (fault) {
    if (pending === turn) page.onFault(fault);
  }
  if (pending !== turn) return;
  pending = null;
  show();
}

export function stop() {
  pending?.controller.abort();
  pending = null;
  showError("");
  showEnd();
}

function setDraft(text) {
  byId("message").value = text;
  draft.set(text);
}

function send() {
  const [chat, text] = [chats.current(), byId("message").value.trim()];
  if (pending || !page.maySend(chat, text)) return;
  if (text) {
    chats.append(chat, false, { text });
    chats.save(chat);
  }
  setDraft("");
  focusChat();
  ask(false);
}

// takeBack lets the user change a message that the server may refuse for as long as it is in the chat.
function takeBack() {
  const chat = chats.current();
  setDraft([chats.shownOf(chat.messages.pop()).text, byId("message").value].filter(Boolean).join("\n"));
  chats.save(chat);
  stop();
  byId("message").focus();
}

function switchTo(id) {
  chats.open(id);
  showPane("chat");
  stop();
  focusChat();
}

// start takes what the two pages do in their own ways, and what server.watch does:
//   persona() gives {bot_name, user_name}, and perhaps a greeting.
//   notes(turn) lists what to say under a message.
//   show(chat, isWaiting) shows the rest of the page.
//   maySend(chat, text) says whether the bot may be asked, and otherwise shows the user why not.
//   answer(chat, {again, signal, heard}) adds the bot's turn, and calls heard at each sign of life.
//   onFault(fault) shows why it could not.
//   hasVersions lets Try again replace a reply.
export function start(given) {
  page = given;
  onClick("retry", () => page.maySend(chats.current()) && ask(true));
  onClick("stop", () => {
    stop();
    focusChat();
  });
  onClick("take-back", takeBack);
  onClick("clear", () => switchTo());
  offerChats(switchTo);
  byId("composer").addEventListener("submit", (event) => {
    event.preventDefault();
    send();
  });
  byId("message").addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!event.repeat) send();
  });
  byId("message").addEventListener("input", ({ target }) => draft.set(target.value));
  byId("settings").addEventListener("submit", (event) => event.preventDefault());
  byId("settings").addEventListener("input", () => {
    showError("");
    show();
  });
  store.onOtherTab((name) => name !== "draft" && show());

  byId("message").value = draft.get();
  show();
  server.watch({ ...page, onChange: show });
}
