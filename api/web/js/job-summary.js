// What a job is, how it stands and what it has used.

function jobSummary(view) {
  const element = h("div.summary");
  const update = () => {
    const { job, source } = view;
    const reason =
      job.detail ?? joinKnown([job.reason === "exit" || job.reason === "signal" ? "" : job.reason, formatExit(job)]);
    const title = h("div.title", h("h1", job.name), badge(job.state), h("span.reason", reason));
    patch(
      element,
      h("div.head", title, h("div.tools", source.isLive && jobActions(view))),
      h("code.command", formatCommand(job.command)),
      factList(jobFacts(job, source.isLive)),
      jobWarnings(job).map((text) => h("p.warning", text)),
      job.started && h("dl.tiles", jobTiles(job).map(tile)),
    );
  };
  return { element, update };
}

const tile = ([name, value, note]) => h("div.tile", h("dt", name), h("dd", h("strong", value), h("small", note)));

function jobFacts(job, withLinks) {
  const { tasks } = job;
  const counts = ["done", "running", "waiting", "failed", "cancelled"].filter((state) => tasks?.[state]);
  const facts = [
    ["Id", h("span.mono", job.id)],
    ["Owner", job.owner],
    ["Submitted", job.submitted && formatTime(job.submitted)],
    ["Started", job.started && formatTime(job.started)],
    ["Ended", job.ended && formatTime(job.ended)],
    ["Cluster", job.batch?.cluster],
    ["Batch job", job.batch?.id && [h("span.mono", job.batch.id), " ", h("span.muted", job.batch.state)]],
    ["Tasks", counts.map((state) => `${formatCount(tasks[state])} ${state}`).join(", ")],
    ["Failed tasks", tasks?.failed_tasks && shorten(tasks.failed_tasks, 200)],
    ["Units", !tasks && job.expected_units > 1 && formatCount(job.expected_units)],
    ["Tags", job.tags.length && (withLinks ? tagLinks(job) : chips(job.tags))],
  ];
  return facts.filter(([, value]) => value);
}

function jobWarnings(job) {
  return present([
    job.caveats,
    job.lost_events > 0 && `At least ${plural(job.lost_events, "record")} of this job went missing.`,
    job.idle_rules.map((rule) => `This rule's metric never had a value: ${rule}`),
    Object.entries(job.refused ?? {}).map(([cause, count]) => `${plural(count, "pushed value")} refused: ${cause}`),
  ]);
}

function jobTiles({ totals, now, tracking, request }) {
  const note = (value, format, words) => (value == null ? "" : `${format(value)} ${words}`);
  return [
    ["Time", formatDuration(totals.wall_s), note(request?.time_limit_s, formatDuration, "allowed")],
    ["CPU", formatDuration(totals.cpu_s), note(totals.system_s, formatDuration, "in the kernel")],
    ["Cores", formatCores(totals.cores), note(now?.cores, formatCores, "now") || "on average"],
    ["Peak memory", formatBytes(totals.peak_memory_bytes), note(now?.memory_bytes, formatBytes, "now")],
    ["Read", formatBytes(totals.read_bytes), note(totals.disk_read_bytes, formatBytes, "from disk")],
    ["Written", formatBytes(totals.written_bytes), note(totals.disk_written_bytes, formatBytes, "to disk")],
    [
      "Processes",
      formatCount(totals.processes),
      joinKnown([note(now?.live_processes, formatCount, "alive"), `${tracking} tracking`], ", "),
    ],
  ];
}

/** A card with a table of what `rowsOf` finds in the job, hidden while that is nothing. */
function jobTableCard(view, title, columns, rowsOf) {
  const body = h("div.short");
  const element = card(title, body);
  const update = () => {
    const rows = rowsOf(view.job);
    element.hidden = !rows.length;
    patch(body, table(columns, rows));
  };
  return { element, update };
}

function jobPrograms(view) {
  const columns = [
    ["Program", (program) => program.name, "name"],
    ["Processes", (program) => formatCount(program.processes), "number"],
    ["CPU", (program) => formatDuration(program.cpu_s), "number"],
    ["Peak memory", (program) => formatBytes(program.peak_memory_bytes), "number"],
  ];
  return jobTableCard(view, "Costliest programs", columns, (job) => job.programs);
}

function jobMetrics(view) {
  const value = (metric) => {
    if (metric.type !== "histogram") return joinKnown([formatValue(metric.value), metric.unit], " ");
    return joinKnown([`p50 ${formatValue(metric.p50)}, p99 ${formatValue(metric.p99)}`, metric.unit], " ");
  };
  const columns = [
    ["Metric", (metric) => metric.name, "name"],
    ["Value", value, "wrap"],
    ["Description", (metric) => metric.description || metric.type, "wrap.muted"],
  ];
  return jobTableCard(view, "Metrics", columns, (job) => Object.values(job.metrics ?? {}));
}
