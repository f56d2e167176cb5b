// The dialog that turns the page's settings into a --config file and a curl line.

import { byId } from "./shared/dom.js";
import * as server from "./shared/server.js";
import * as settings from "./settings.js";

// Only a key has quotes with no backslash before them, so no user's text matches.
const toJSON = (value, indent) => JSON.stringify(value, null, indent).replace(/("seed": ?)"(-?\d+)"/, "$1$2");

const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

// publicRequest is the path and body with which a product would make the page's request.
function publicRequest({ conversation, chat, generation_params: params, formatter }, model) {
  // Left to itself, OpenAI's chat route goes on to the end of the context.
  if (chat) return ["v1/chat/completions", { model, ...chat, max_output_tokens: settings.outputLimit(), ...params, formatter }];
  // A name may be a path such as ./model, which a URL would shorten.
  return [`models/${encodeURIComponent(model)}/chat`, { ...conversation, generation_params: params, formatter }];
}

function curlLine(request, model) {
  const [path, body] = publicRequest(request, model);
  // The shell fills in the key, so that the line is safe to share.
  const key = server.key() ? ' -H "Authorization: Bearer $BORA_API_KEY"' : "";
  return `curl -g ${shellWord(new URL(path, location.href).href)}${key} -H 'Content-Type: application/json' -d ${shellWord(toJSON(body))}`;
}

// open throws the server's fault instead if a server would not start with the file.
export async function open({ request, model, repeats }) {
  const file = `${toJSON(settings.whole(), 2)}\n`;
  await server.call("playground/config", file);
  byId("config").textContent = file;
  URL.revokeObjectURL(byId("download").href);
  byId("download").href = URL.createObjectURL(new Blob([file], { type: "application/json" }));
  byId("curl").textContent = curlLine(request, model);
  byId("repeats").textContent = repeats
    ? "This asks for the last reply again, with its seed. On the CPU it gives the same text."
    : "This asks for a reply with the settings as they are now, which no reply in the chat has used.";
  byId("export").showModal();
}

for (const button of document.querySelectorAll("[data-copies]")) {
  button.addEventListener("click", () => {
    // Plain HTTP has no clipboard, and there the selection is left for the user to copy.
    const source = byId(button.dataset.copies);
    getSelection().selectAllChildren(source);
    navigator.clipboard?.writeText(source.textContent);
  });
}
