// The two calls to the server. Their URLs are relative, so that the page also
// works behind a proxy that adds a path.

export class ServerError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

async function call(path, key, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  const response = await fetch(`playground/${path}`, { ...options, headers });
  if (!response.ok) {
    const body = await response.json().catch(() => ({}));
    throw new ServerError(body.error ?? `The server answered ${response.status}.`, response.status);
  }
  return response;
}

export async function describe(key) {
  return (await call("info", key)).json();
}

// predict passes each delta to onDelta, and returns the ranked reply.
export async function predict(request, key, signal, onDelta) {
  const response = await call("chat", key, { method: "POST", body: JSON.stringify(request), signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read();
    if (done) throw new ServerError("The connection closed before the reply was complete.");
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
