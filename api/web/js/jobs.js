// The list of jobs.

const JOB_STATES = ["submitted", "running", "suspended", "done", "failed", "cancelled"];
const JOBS_PER_PAGE = 50;
const TYPING_PAUSE_MS = 200;

const hasEnded = (job) => ["done", "failed", "cancelled"].includes(job.state);
const jobLink = (id, text) => h("a", { href: path`#/jobs/${id}`, title: text }, text);
const jobsLink = (query, text, selector = "a") => h(selector, { href: withQuery("#/jobs", query) }, text);
const tagLinks = (job) => job.tags.map((tag) => jobsLink({ tag }, tag, "a.chip"));

function briefReason(job) {
  if (job.tasks) return `${formatCount(job.tasks.done)} of ${plural(job.tasks.total, "task")}`;
  return job.reason === "exit" || job.reason === "signal" ? formatExit(job) : job.reason;
}

const JOB_COLUMNS = [
  ["Name", (job) => jobLink(job.id, job.name), "name"],
  ["State", (job) => [badge(job.state), " ", h("span.muted", { title: job.detail }, briefReason(job))]],
  ["Id", (job) => job.id, "mono.muted.optional"],
  ["Owner", (job) => job.owner, "optional"],
  ["Tags", tagLinks, "tags.optional"],
  ["Created", (job) => formatTime(job.submitted ?? job.started), "muted.optional"],
  ["Time", (job) => formatDuration(job.started && job.totals.wall_s), "number"],
  ["CPU", (job) => formatDuration(job.totals.cpu_s), "number.optional"],
  ["Cores", (job) => formatCores(job.now ? job.now.cores : job.totals.cores), "number.optional"],
  ["Peak memory", (job) => formatBytes(job.totals.peak_memory_bytes), "number.optional"],
  ["Processes", (job) => formatCount(job.totals.processes), "number.optional"],
];

function showJobs({ root, signal, query }) {
  const input = (name, label, placeholder = label) =>
    h("input", { name, type: "search", value: query.get(name), placeholder, "aria-label": label, autocomplete: "off" });
  const states = { "": "Any state", ...Object.fromEntries(JOB_STATES.map((state) => [state, state])) };
  const filters = h(
    "form.filters",
    { role: "search", onsubmit: (event) => event.preventDefault() },
    input("q", "Search", "Search by id, name, owner or tag"),
    select({ name: "state", "aria-label": "State" }, states, query.get("state")),
    !session.me.local && input("owner", "Owner"),
    input("tag", "Tag"),
  );
  const readFilters = () => Object.fromEntries([...new FormData(filters)].map(([name, text]) => [name, text.trim()]));
  const list = h("div.card.flush", empty("Loading…"));
  const pager = new Pager("Newer", "Older", () => reload());
  root.append(pageHead("Jobs", filters), list, pager.element);

  let chosen = readFilters();
  const reload = poll(signal, async (signal) => {
    const query = { ...chosen, limit: JOBS_PER_PAGE, cursor: pager.cursor };
    const { jobs, next } = await getJson("jobs", { query, signal });
    const isFiltered = Object.values(chosen).some(Boolean) || pager.cursor;
    const none = isFiltered
      ? "No job matches."
      : ["No jobs yet. Start one with ", h("code", "xjob run -- COMMAND"), "."];
    patch(list, jobs.length ? table(JOB_COLUMNS, jobs, (job) => job.id) : empty(none));
    pager.show(next);
  });

  let typing;
  signal.addEventListener("abort", () => clearTimeout(typing));
  filters.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(() => {
      chosen = readFilters();
      history.replaceState(null, "", withQuery("#/jobs", chosen));
      pager.rewind();
      reload();
    }, TYPING_PAUSE_MS);
  };
}
