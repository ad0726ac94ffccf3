// The buttons of a job's page.

const SIGNALS = ["TERM", "INT", "HUP", "USR1", "USR2", "QUIT", "KILL", "STOP", "CONT"];
const TRACE_FORMATS = {
  html: "Report (.html)",
  pftrace: "Perfetto (.pftrace)",
  paraver: "Paraver (.tar)",
  arrow: "Arrow (.arrow)",
  parquet: "Parquet (.parquet)",
};

const mayControl = ({ source, job }) => source.isLive && job.right !== "read";

async function steer(view, verb, body) {
  await send("POST", path`jobs/${view.job.id}/${verb}`, { body });
  view.reload();
}

function jobActions(view) {
  const { job } = view;
  const keyed = (label, onclick, attributes) => button(label, onclick, { "data-key": label, ...attributes });
  const isOpen = !hasEnded(job);
  return [
    mayControl(view) && [
      job.state === "running" &&
        keyed(
          "Suspend",
          action(() => steer(view, "suspend")),
        ),
      job.state === "suspended" &&
        keyed(
          "Resume",
          action(() => steer(view, "resume")),
        ),
      isOpen && job.started && keyed("Signal…", () => askToSignal(view)),
      isOpen && keyed("Cancel…", () => askToCancel(view), { class: "danger" }),
      !isOpen && job.request && keyed("Rerun…", () => askToRerun(view)),
    ],
    (job.right === "own" || session.me.admin) && !session.me.local && keyed("Share…", () => openGrants(job)),
    job.started && keyed("Download…", () => askForTrace(job)),
  ];
}

function askToCancel(view) {
  ask({
    title: `Cancel ${view.job.name}?`,
    content: h("p", "What is queued is dropped. Every process gets TERM, and KILL after 10 s."),
    verb: "Cancel the job",
    isDestructive: true,
    submit: () => steer(view, "cancel"),
  });
}

function askToRerun(view) {
  const onlyFailed = h("input", { type: "checkbox", name: "failed", checked: true });
  ask({
    title: `Rerun ${view.job.name}?`,
    content: [
      h("p", "The job is queued again, under its id."),
      view.job.state !== "done" && h("label.check", onlyFailed, "Only what did not succeed"),
    ],
    verb: "Rerun",
    submit: ({ failed }) => steer(view, "rerun", { failed: Boolean(failed) }),
  });
}

function askToSignal(view, process) {
  const number = (name, min, value) => h("input", { name, type: "number", min, value, placeholder: "all" });
  const numberOf = (text) => (text === "" ? undefined : Number(text));
  ask({
    title: `Signal ${process?.name ?? view.job.name}`,
    content: [
      field(
        "Signal",
        h("input", { name: "signal", list: "signals", required: true, placeholder: "USR1", autocomplete: "off" }),
      ),
      h(
        "datalist",
        { id: "signals" },
        SIGNALS.map((value) => h("option", { value })),
      ),
      field("Unit", number("unit", 0, process?.unit)),
      field("Pid", number("pid", 1, process?.pid)),
    ],
    verb: "Send",
    submit: async ({ signal, unit, pid }) => {
      await steer(view, "signal", { signal: signal.trim(), unit: numberOf(unit), pid: numberOf(pid) });
      announce(`Sent ${signal}.`);
    },
  });
}

function askForTrace(job) {
  ask({
    title: "Download a trace",
    content: field("Format", select({ name: "format" }, TRACE_FORMATS)),
    verb: "Download",
    submit: ({ format }) => download(path`jobs/${job.id}/trace`, { format }),
  });
}
