// Talks to the server. Paths are relative, so that a proxy may serve the page under a prefix.

async function call(path, key, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The server cannot be reached. Is it still running?");
  });
  if (response.ok) return response;
  const reply = await response.json().catch(() => null);
  const cause = reply?.error?.message ?? `status ${response.status}`;
  throw Object.assign(new Error(`The server refused: ${cause}`), { status: response.status });
}

export async function getModels(key) {
  return (await (await call("v1/models", key)).json()).data;
}

export async function getProperties(model, key) {
  return (await call(`props?${new URLSearchParams({ model, autoload: false })}`, key)).json();
}

// It returns before the model is ready. Without a keep_alive, the model would stay for good.
export function loadModel(model, key) {
  return call("models/load", key, { method: "POST", body: JSON.stringify({ model, keep_alive: "5m" }) });
}

// Yields the events of an answer, and throws unless it comes to its end.
export async function* streamChat(body, key, signal) {
  const response = await call("v1/chat/completions", key, { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unfinished = ""; ; ) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("The connection was lost before the answer ended.");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Error(`The answer failed: ${event.error.message}`);
      yield event;
    }
  }
}
