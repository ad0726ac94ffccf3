// Requested against used resources, and what to ask for next time.

function jobAdvice(view) {
  const body = h("div");
  const reload = poll(view.signal, async (signal) => {
    patch(body, adviceContent(await view.source.advice(signal)));
    return view.pause() * 3;
  });
  return { element: card("Requested and used", body), reload };
}

function adviceContent({ requested, used, suggested, note }) {
  const resources = [
    { name: "CPUs", key: "cpus", use: used?.cores, format: (cpus) => formatNumber(cpus && Number(cpus.toFixed(2))) },
    { name: "Memory", key: "memory_bytes", use: used?.peak_memory_bytes, format: formatBytes },
    { name: "Time", key: "time_limit_s", use: used?.wall_s, format: formatDuration },
  ];
  const share = ({ key, use }) => {
    const part = requested?.[key] && use != null ? use / requested[key] : null;
    return part == null ? DASH : meter(part, formatPercent(part), part > 1.05);
  };
  const columns = [
    ["For one unit", ({ name }) => name],
    requested && ["Requested", ({ key, format }) => format(requested[key]), "number"],
    ["Used", ({ use, format }) => format(use), "number"],
    requested && ["Share", share, "optional"],
    suggested && ["Suggested", ({ key, format }) => format(suggested[key]), "number"],
  ].filter(Boolean);
  return [
    table(columns, resources),
    suggested?.flags && h("p.suggestion", "Next time: ", h("code.copyable", suggested.flags)),
    note && h("p.muted", note),
  ];
}
