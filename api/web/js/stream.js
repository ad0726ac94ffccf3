// Server-sent events, read through fetch because EventSource cannot send a token.

const RECONNECT_MS = 2000;

/**
 * Passes a stream's items to `receive` in batches until it ends, resuming after breaks. A hidden tab lets go of its
 * streams, since a browser has only six connections to a server for all its tabs.
 */
async function follow(address, query, signal, receive) {
  let lastId;
  while (!signal.aborted) {
    await untilVisible();
    const hidden = new AbortController();
    document.addEventListener("visibilitychange", () => hidden.abort(), { signal: hidden.signal });
    try {
      const headers = lastId ? { "Last-Event-ID": lastId } : {};
      const response = await send("GET", address, { query, headers, signal: AbortSignal.any([signal, hidden.signal]) });
      for await (const events of readEvents(response.body)) {
        const items = events.filter(({ event, data }) => data && event !== "end" && event !== "error");
        if (items.length) receive(items.map(({ data }) => JSON.parse(data)));
        lastId = events.findLast(({ id }) => id)?.id ?? lastId;
        const last = events.at(-1);
        if (last?.event === "end") return;
        if (last?.event === "error") throw new Error(JSON.parse(last.data).error);
      }
    } catch (error) {
      if (!error.mayPass && error.name !== "AbortError") throw error;
    } finally {
      hidden.abort();
    }
    if (!document.hidden) await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS));
  }
}

/** Yields the events that each chunk completes. A broken connection ends them, like a closed one. */
async function* readEvents(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const blocks = (rest + value).split("\n\n");
    rest = blocks.pop();
    yield blocks.map(parseEvent).filter(({ id, event, data }) => id || event || data);
  }
}

function parseEvent(block) {
  const fields = block.split("\n").map((line) => line.match(/^(id|event|data): ?(.*)$/s)?.slice(1));
  return Object.fromEntries(fields.filter(Boolean));
}
