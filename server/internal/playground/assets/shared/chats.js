// The stored chats, of which each tab has one open. Only the user deletes one.
//
// A chat is {id, revision, time, messages}, and in the arena may have a ballot. A message is
// {fromBot, versions, shown}, and a version has its text and whatever the page adds.

import * as store from "./store.js";

const PREFIX = "chat:";

export const randomNumber = () => String(crypto.getRandomValues(new Uint32Array(1))[0]);
const newId = () => `${Date.now()}-${randomNumber()}`;

const opened = store.ownValue("open", newId());

// read gives a copy, for the caller to change and save.
export const read = (id) => store.load(PREFIX + id) ?? { id, revision: 0, messages: [] };
export const current = () => read(opened.get());
export const open = (id = newId()) => opened.set(id);
export const remove = (id) => store.save(PREFIX + id, undefined);

// all has the latest first.
export const all = () => store.names(PREFIX).map(store.load).filter((chat) => chat?.messages.length).sort((a, b) => b.time - a.time);

function write(chat) {
  Object.assign(chat, { revision: chat.revision + 1, time: Date.now() });
  return store.save(PREFIX + chat.id, chat);
}

// fork keeps both this tab's chat and what another tab has made of it.
function fork(chat) {
  const wasOpen = chat.id === opened.get();
  chat.id = newId();
  write(chat);
  if (wasOpen) open(chat.id);
}

// save never overwrites a change that came after the chat was read.
export function save(chat) {
  if (read(chat.id).revision !== chat.revision) return fork(chat);
  write(chat);
  // A new tab opens the chat that was last used.
  if (chat.id === opened.get()) open(chat.id);
}

export const shownOf = ({ versions, shown }) => versions[shown];
export const lastReply = ({ messages }) => (messages.at(-1)?.fromBot ? messages.at(-1) : undefined);
export const turnsOf = (messages) => messages.map((message) => ({ fromBot: message.fromBot, ...shownOf(message) }));

export function append({ messages }, fromBot, version) {
  // Only the last message can be inspected, and what made it is many times its size.
  for (const former of messages.at(-1)?.versions ?? []) {
    delete former.request;
    delete former.reply;
  }
  messages.push({ fromBot, versions: [version], shown: 0 });
}

// conversation is a persona and turns as the server takes them.
export function conversation({ bot_name, user_name, memory, prompt }, turns) {
  return { bot_name, user_name, memory, prompt, chat_history: turns.map(({ fromBot, text }) => ({ sender: fromBot ? bot_name : user_name, message: text })) };
}

// The first release kept its chat, and the one that New chat had last put away, under one name.
// That stays until both are safe under their own.
function migrate({ messages, cleared }) {
  const chats = [cleared, messages].map((former) => ({ id: newId(), revision: 0, messages: former }));
  if (chats.filter((chat) => chat.messages.length > 0).map(write).every(Boolean)) store.save("chat", undefined);
  open(chats[1].id);
}

if (store.load("chat")) migrate(store.load("chat"));
store.onOtherTab((name, displaced) => displaced && name.startsWith(PREFIX) && fork(displaced));
