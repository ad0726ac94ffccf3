// What each user's jobs have used.

const USAGE_PERIODS = { 1: "Last 24 hours", 7: "Last 7 days", 30: "Last 30 days", 365: "Last year" };

function showUsage({ root, signal, query }) {
  const period = select({ "aria-label": "Period" }, USAGE_PERIODS, query.get("days") ?? "30");
  const list = h("div.card.flush", empty("Loading…"));
  const note =
    "Of the jobs created in the period, what their ended units used. Efficiency is CPU time used over CPU time requested.";
  root.append(pageHead("Usage", period), list, h("p.muted", note));

  const reload = poll(signal, async (signal) => {
    const since = new Date(Date.now() - period.value * 86_400_000).toISOString();
    const { users } = await getJson("usage", { query: { since }, signal });
    patch(list, users.length ? usageTable(users) : empty("No jobs in this period."));
    return IDLE_POLL_MS;
  });
  period.onchange = () => {
    history.replaceState(null, "", withQuery("#/usage", { days: period.value }));
    reload();
  };
}

function usageTable(users) {
  const allCpu = users.reduce((sum, row) => sum + row.cpu_s, 0);
  const cpuTime = (seconds) =>
    seconds >= 3600 ? `${formatCount(Math.round(seconds / 360) / 10)}h` : formatDuration(seconds);
  const columns = [
    ["User", ({ user }) => jobsLink({ owner: user }, user), "name"],
    ["Jobs", (row) => formatCount(row.jobs), "number"],
    ["Open", (row) => formatCount(row.open_jobs), "number.optional"],
    ["Failed", (row) => formatCount(row.failed_jobs), "number"],
    ["Running time", (row) => cpuTime(row.wall_s), "number.optional"],
    ["CPU requested", (row) => cpuTime(row.requested_cpu_s), "number.optional"],
    ["CPU used", (row) => cpuTime(row.cpu_s), "number"],
    [
      "Efficiency",
      (row) => formatPercent(row.requested_cpu_s ? row.cpu_s / row.requested_cpu_s : null),
      "number.optional",
    ],
    [
      "Share of CPU used",
      (row) => (allCpu ? meter(row.cpu_s / allCpu, formatPercent(row.cpu_s / allCpu)) : DASH),
      "optional",
    ],
  ];
  return table(
    columns,
    users.toSorted((one, other) => other.cpu_s - one.cpu_s),
    (row) => row.user,
  );
}
