// The playground's own calls to the server.

import { call, Fault, inOurWords, send } from "./shared/server.js";

export const settingsTable = () => call("playground/settings");

export const describe = (model = "") => call(`playground/info?model=${encodeURIComponent(model)}`);

async function* events(response, signal) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await inOurWords(signal, () => reader.read());
    if (done) throw new Fault("The server broke off its reply.");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    const data = lines.filter((line) => line.startsWith("data:")).map((line) => line.slice("data:".length));
    yield* await inOurWords(signal, () => data.map((json) => JSON.parse(json)));
  }
}

// predict passes each delta to onDelta, and returns the ranked reply.
export async function predict(request, signal, onDelta) {
  // Protobuf takes an empty list for an unset one. Bans come with their own clear_ field.
  const params = { ...request.generation_params };
  for (const [name, value] of Object.entries(params)) {
    if (Array.isArray(value)) params[`clear_${name}`] ??= value.length === 0;
  }
  const body = JSON.stringify({ ...request, generation_params: params });
  for await (const event of events(await inOurWords(signal, () => send("playground/chat", body, signal)), signal)) {
    signal.throwIfAborted();
    // An error within a stream has no status, and may be that of a server that is shutting down.
    if (event.error) throw new Fault(`The server says: ${event.error}`, 503, event);
    if (event.reply) return event.reply;
    onDelta(event.delta);
  }
}
