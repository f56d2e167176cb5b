// The settings form. Its generation settings come from the server's table, and it keeps
// only what the user has typed, so that the rest follows the server's defaults.

import { conversation } from "./shared/chats.js";
import { byId, element } from "./shared/dom.js";
import * as store from "./shared/store.js";
import { kinds } from "./values.js";

export const form = byId("settings");
const inputs = form.elements;

const template = (name, label) => ({ name, label, kind: "template" });
const formatterFields = [
  template("memory_template", "Memory"),
  template("prompt_template", "Prompt"),
  template("bot_template", "Bot's message"),
  template("user_template", "Your message"),
  template("response_template", "Response"),
  { name: "truncate_step", label: "Truncation step", kind: "whole", range: "0 or more", low: 0, high: Infinity },
  { name: "truncate_by_message", label: "Drop whole messages", kind: "switch" },
].map((field) => ({ ...field, group: "Formatter", part: "formatter" }));

// Where the operator has set nothing, the page asks for eight candidates of one line each, until
// the user goes back to the server's settings.
const suggestions = { best_of: "8", stopping_words: "\\n" };

let fields = [];
let served; // the DescribeResponse
let typed; // the stored values by their inputs' names, and suggestionsOff
let beforeReset; // what undo brings back

const property = (input) => (input.type === "checkbox" ? "checked" : "value");
const defaultOf = ({ part, name }) => served[part]?.[name];
const isSuggested = ({ name }) => name in suggestions && !typed.suggestionsOff && !served.configured_settings.includes(name);

function control({ name, kind, label, help = "" }) {
  const input = element(kind === "texts" ? "textarea" : "input", kinds[kind].write ? "code" : "");
  Object.assign(input, { name, autocomplete: "off", spellcheck: false });
  input.setAttribute("aria-describedby", `${name}-fault`);
  const fault = Object.assign(element("span", "fault"), { id: `${name}-fault` });
  if (kind === "switch") input.type = "checkbox";
  const caption = kind === "switch" ? element("label", "inline", input, label) : element("label", "", label, input);
  caption.title = help;
  return element("div", kinds[kind].write ? "wide" : "", caption, fault);
}

// A list that adds to the server's comes with a switch that drops those.
function fieldsOf(row) {
  const field = { ...row, part: "generation_params" };
  const label = `Drop the server's ${row.label.toLowerCase()}`;
  return row.adds ? [field, { name: `clear_${row.name}`, kind: "switch", label, group: row.group, part: field.part, clears: row.name }] : [field];
}

function build(table) {
  fields = [...table.filter(({ group }) => group).flatMap(fieldsOf), ...formatterFields];
  const sections = [...Map.groupBy(fields, ({ group }) => group)].map(([group, members]) =>
    element("details", "", element("summary", "", group), element("div", "grid", ...members.map(control))));
  sections[0].open = true;
  byId("groups").replaceChildren(...sections);
}

export function fill() {
  typed = store.load("typed") ?? {};
  form.reset();
  for (const field of fields) {
    const { write, hint } = kinds[field.kind];
    const input = inputs[field.name];
    if (field.adds) {
      const own = write(defaultOf(field));
      input.placeholder = own ? `${hint}, besides the server's:\n${own}` : hint;
      continue;
    }
    input.placeholder = write ? hint ?? "" : defaultOf(field) ?? field.unset ?? "none";
    input[property(input)] = isSuggested(field) ? suggestions[field.name] : write?.(defaultOf(field)) ?? "";
  }
  for (const [name, value] of Object.entries(typed)) {
    if (inputs[name]) inputs[name][property(inputs[name])] = value;
  }
  fields.forEach(check);
}

// show takes the server's table of settings, and its description of the chosen model.
export function show(table, info) {
  if (JSON.stringify(info) === JSON.stringify(served)) return;
  if (!served) build(table);
  served = info;
  const base = info.model_names.find((name) => name !== "*") ?? "the base model";
  inputs.model.replaceChildren(new Option(base, ""), ...info.adapters.map((name) => new Option(name)));
  byId("adapter").hidden = info.adapters.length === 0;
  fill();
}

export const isShown = () => served !== undefined;
export const scorers = () => served.scorers;
export const adapter = () => typed.model ?? "";

export const canUndo = () => beforeReset !== undefined;

export function set(values) {
  store.merge("typed", values);
  fill();
}

// reset leaves the persona and the adapter as they are.
export function reset() {
  const names = [...fields.map(({ name }) => name), "suggestionsOff"];
  beforeReset ??= Object.fromEntries(names.map((name) => [name, typed[name]]));
  set({ ...Object.fromEntries(names.map((name) => [name, undefined])), suggestionsOff: true });
}

export function undo() {
  set(beforeReset);
  beforeReset = undefined;
}

function mark(name, message) {
  byId(`${name}-fault`).textContent = message;
  inputs[name].setAttribute("aria-invalid", message !== "");
}

const read = (field) => kinds[field.kind].read(inputs[field.name][property(inputs[field.name])], field);

function check(field) {
  try {
    read(field);
    mark(field.name, "");
    return true;
  } catch (error) {
    mark(field.name, error.message);
    return false;
  }
}

// firstFault returns the input of a value that cannot be sent, if there is one.
export const firstFault = () => inputs[fields.find((field) => !check(field))?.name];

// blame puts an error of the server's at the field that it names, and returns its input.
export function blame(message = "") {
  const [, name, reason] = message.match(/^(?:formatter\.|generation_params\.)?(\w+)\S*: (.*)/s) ?? [];
  if (!fields.some((field) => field.name === name)) return undefined;
  mark(name, reason[0].toUpperCase() + reason.slice(1));
  return inputs[name];
}

export function persona() {
  const names = ["bot_name", "user_name", "memory", "prompt"];
  return { ...Object.fromEntries(names.map((name) => [name, inputs[name].value])), greeting: inputs.greeting.value.trim() };
}

// changes returns the generation_params and formatter that are not left to the server.
export function changes() {
  const parts = { generation_params: {}, formatter: {} };
  for (const field of fields) {
    const value = read(field);
    if (value !== undefined && (field.name in typed || isSuggested(field))) parts[field.part][field.name] = value;
    // A list of bans takes its switch along, since the two mean nothing apart.
    if (field.clears && field.clears in typed) parts[field.part][field.name] = value;
  }
  return parts;
}

// whole returns the same with all that the server was configured with, as a --config file has them.
export function whole() {
  const { generation_params: params, formatter } = changes();
  const configured = Object.fromEntries(served.configured_settings.map((name) => [name, served.generation_params[name]]));
  // Protobuf shows an unset list as empty, and a file refuses a choice of nothing.
  if (configured.structured_outputs?.choice?.length === 0) configured.structured_outputs = { ...configured.structured_outputs, choice: undefined };
  // A file has one list, which is all that its server bans.
  for (const { name, clears } of fields.filter((field) => field.clears && field.name in params)) {
    params[clears] = [...(params[name] ? [] : served.generation_params[clears]), ...(params[clears] ?? [])];
    delete params[name];
  }
  return {
    generation_params: { ...configured, ...params },
    formatter: { ...served.formatter, ...formatter },
  };
}

// asChat has the messages that the server makes of a conversation for a reward model.
function asChat({ memory, prompt }, turns) {
  const system = [memory, prompt].filter(Boolean).join("\n\n");
  const messages = turns.map(({ fromBot, text }) => ({ role: fromBot ? "assistant" : "user", content: text }));
  return { messages: system ? [{ role: "system", content: system }, ...messages] : messages };
}

// request takes turns of the form {fromBot, text}. A seed of the user's or the server's
// wins over the one that is offered.
export function request(turns, offeredSeed) {
  const { greeting, ...rest } = persona();
  const said = greeting ? [{ fromBot: true, text: greeting }, ...turns] : turns;
  const input = inputs.as_chat.checked ? { chat: asChat(rest, said) } : { conversation: conversation(rest, said) };
  const { generation_params: params, formatter } = changes();
  const fixed = params.seed ?? served.generation_params.seed ?? "-1";
  return { model: adapter(), ...input, generation_params: { ...params, seed: fixed === "-1" ? offeredSeed : fixed }, formatter };
}

// outputLimit is the reply's length where a request sets none.
export const outputLimit = () => Number(inputs.max_output_tokens.placeholder);

// This leaves the form as it is, since writing a value that is being typed would move the caret.
form.addEventListener("input", ({ target }) => {
  typed[target.name] = target[property(target)];
  store.merge("typed", { [target.name]: typed[target.name] });
  beforeReset = undefined;
  fields.forEach(check);
});
fill();
