// Where a job's page gets its data: from the server, or from within a report.

const CHART_COLUMNS = 600;
const LOG_TAIL_BYTES = 256 * 1024;

function serverSource(id) {
  const address = path`jobs/${id}`;
  return {
    isLive: true,
    job: (signal) => getJson(address, { signal }),
    timeline: (signal) => getJson(`${address}/timeline`, { signal }),
    advice: (signal) => getJson(`${address}/advice`, { signal }),
    why: (signal) => getJson(`${address}/why`, { signal }),
    charts: (signal, range) => {
      const query = { width: CHART_COLUMNS, from_s: range?.[0], to_s: range?.[1] };
      return getJson(`${address}/charts`, { query, signal });
    },
    firings: (signal, receive) => follow(`${address}/firings`, {}, signal, receive),
    events: (signal, receive) => follow(`${address}/events`, {}, signal, receive),
    logs: (signal, receive) => follow(`${address}/logs`, { tail_bytes: LOG_TAIL_BYTES }, signal, receive),
  };
}

function reportSource(report) {
  return {
    isLive: false,
    job: async () => report.job,
    timeline: async () => report.timeline,
    advice: async () => report.advice,
    charts: async () => report.charts,
    firings: async (_, receive) => receive(report.firings ?? []),
    logs: async (_, receive) => receive(report.logs ?? []),
  };
}
