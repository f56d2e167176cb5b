// What the browser keeps between visits. The API key never comes here.
//
// Every read goes to the storage, so a change starts from what another tab last wrote. A value
// that the storage refuses stays in memory, and is offered again with each later one.

import { showText } from "./dom.js";

// Servers behind one proxy differ only in their paths.
const prefix = `bora-${document.body.dataset.page}-1:${location.pathname}:`;

const unsaved = new Map(); // JSON by name, or null for a removal

// attempt gives undefined if the action throws, as even naming a storage does where it is off.
function attempt(action) {
  try {
    return action();
  } catch {
    return undefined;
  }
}

const parse = (json) => attempt(() => JSON.parse(json)) ?? undefined;

export const load = (name) => parse(unsaved.has(name) ? unsaved.get(name) : attempt(() => localStorage.getItem(prefix + name)));

// names lists those that begin with start.
export function names(start) {
  const stored = (attempt(() => Object.keys(localStorage)) ?? []).filter((key) => key.startsWith(prefix));
  return [...new Set([...stored.map((key) => key.slice(prefix.length)), ...unsaved.keys()])].filter((name) => name.startsWith(start));
}

function flush() {
  for (const [name, json] of unsaved) {
    attempt(() => {
      if (json === null) localStorage.removeItem(prefix + name);
      else localStorage.setItem(prefix + name, json);
      unsaved.delete(name);
    });
  }
  showText("unsaved", unsaved.size > 0 && "The browser's storage is full or off, so a reload would lose your latest work. If it is full, delete some chats.");
}

// save says whether the value is safe. Saving undefined removes it.
export function save(name, value) {
  unsaved.set(name, JSON.stringify(value) ?? null);
  flush();
  // A removal makes room for what came before it.
  if (value === undefined) flush();
  return !unsaved.has(name);
}

// merge changes some fields of an object. One that is given as undefined goes.
export const merge = (name, fields) => save(name, { ...load(name), ...fields });

// ownValue is one that each tab has for itself, also after a reload. A new tab begins with the latest.
export function ownValue(name, fallback) {
  const keep = (value) => {
    attempt(() => sessionStorage.setItem(prefix + name, JSON.stringify(value)));
    return value;
  };
  let own = keep(parse(attempt(() => sessionStorage.getItem(prefix + name))) ?? load(name) ?? fallback);
  return {
    get: () => own,
    set(value) {
      own = keep(value);
      save(name, value);
    },
  };
}

const listeners = [];

// onOtherTab has listener called when another tab may have changed something. If that takes the
// place of a value that this tab could not save, it also gets the name and that value.
export const onOtherTab = (listener) => listeners.push(listener);

// follow has listener called when another tab may have changed the object that is merged under name.
export function follow(name, listener) {
  onOtherTab((changed, displaced) => {
    if (changed === name && displaced) merge(name, displaced);
    if (!changed || changed === name) listener();
  });
}

addEventListener("storage", ({ key }) => {
  if (key && !key.startsWith(prefix)) return;
  const name = key?.slice(prefix.length);
  const displaced = parse(unsaved.get(name));
  unsaved.delete(name);
  for (const listener of listeners) listener(name, displaced);
  flush();
});
// A page that Back brings out of the browser's cache has missed those events.
addEventListener("pageshow", ({ persisted }) => persisted && listeners.forEach((listener) => listener()));
addEventListener("beforeunload", (event) => {
  flush();
  if (unsaved.size > 0) event.preventDefault();
});
