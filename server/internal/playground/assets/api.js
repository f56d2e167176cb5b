// The calls to the server. Their URLs are relative, so that the page also works
// behind a proxy that adds a path.

export class ServerError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }

  // A server that is away may come back: it is down, loading or draining.
  get away() {
    return [0, 502, 503, 504].includes(this.status);
  }
}

function unreachable() {
  throw new ServerError("it is unreachable", 0);
}

async function call(path, key, options = {}) {
  const headers = new Headers({ "Content-Type": "application/json" });
  if (key) headers.set("Authorization", `Bearer ${key}`);
  const response = await fetch(`playground/${path}`, { ...options, headers }).catch(unreachable);
  if (!response.ok) {
    const body = await response.json().catch(() => ({}));
    throw new ServerError(body.error ?? `it answered ${response.status}`, response.status);
  }
  return response;
}

const get = async (path, key) => (await call(path, key)).json().catch(unreachable);

export const settingsTable = () => get("settings");

export const describe = (key, model = "") => get(`info?model=${encodeURIComponent(model)}`, key);

// predict passes each delta to onDelta, and returns the ranked reply.
export async function predict(request, key, signal, onDelta) {
  // Protobuf takes an empty list for an unset one. Bans come with their own clear_ field.
  const params = { ...request.generation_params };
  for (const [name, value] of Object.entries(params)) {
    if (Array.isArray(value)) params[`clear_${name}`] ??= value.length === 0;
  }
  const body = JSON.stringify({ ...request, generation_params: params });
  const response = await call("chat", key, { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read().catch(unreachable);
    if (done) unreachable();
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((text) => text.startsWith("data:"))) {
      const event = JSON.parse(line.slice("data:".length));
      if (event.error) throw new ServerError(event.error);
      if (event.reply) return event.reply;
      onDelta(event.delta);
    }
  }
}
