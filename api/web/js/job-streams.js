// The parts of a job's page that grow as it runs: firings, output and events. Each keeps only its latest.

const KEPT_FIRINGS = 2000;
const LISTED_FIRINGS = 100;
const KEPT_EVENTS = 200;
const KEPT_LOG_CHARACTERS = 400_000;
const KEPT_LOG_PIECES = 2000;
const TERMINAL_CODES = /\x1b\[[0-?]*[ -/]*[@-~]/g;

/** Hands `render` the latest `kept` items of a stream and how many there were, at most once a frame. */
function followLatest(view, stream, kept, render) {
  let items = [];
  let total = 0;
  const draw = oncePerFrame(() => view.signal.aborted || render(items, total));
  const receive = (batch) => {
    items = items.concat(batch).slice(-kept);
    total += batch.length;
    draw();
  };
  view.source[stream](view.signal, receive).catch(noticeFor(stream));
}

const noticeFor = (stream) => (error) =>
  deservesNotice(error) && notice(`Cannot read the ${stream}: ${error.message}`, "bad");
const latestOf = (shown, total) => total > shown && h("p.muted", `The latest ${shown} of ${formatCount(total)}.`);

function jobFirings(view, mark) {
  const body = h("div.short");
  const element = card("Firings", body);
  element.hidden = true;
  const columns = [
    ["At", ({ time }) => formatOffset(secondsBetween(view.job.started ?? time, time))],
    ["Rule", (firing) => firing.rule, "mono.wrap"],
    ["Value", formatFiredValue, "number"],
    ["Unit", (firing) => firing.unit, "number"],
  ];
  followLatest(view, "firings", KEPT_FIRINGS, (firings, total) => {
    element.hidden = !total;
    patch(
      body,
      table(columns, firings.slice(-LISTED_FIRINGS).reverse(), (firing) => firing.position),
      latestOf(LISTED_FIRINGS, total),
    );
    mark(firings);
  });
  return { element };
}

/** An array has several events for each task, so they are read only when asked for. */
function jobEvents(view) {
  const describe = ({ time, job, unit, kind, ...fields }) => {
    const isBrief = ([, value]) => value != null && value !== "" && typeof value !== "object";
    return joinKnown(
      Object.entries(fields)
        .filter(isBrief)
        .map(([name, value]) => `${name}: ${formatValue(value)}`),
    );
  };
  const columns = [
    ["Time", (event) => formatTime(event.time), "muted"],
    ["Unit", (event) => event.unit, "number"],
    ["Event", (event) => event.kind],
    ["Details", describe, "wrap.muted"],
  ];
  const body = h("div.tall", empty("Loading…"));
  const element = h("details.card", h("summary", h("h2", "Events")), body);
  const render = (events, total) => patch(body, latestOf(KEPT_EVENTS, total), table(columns, events));
  element.addEventListener("toggle", () => followLatest(view, "events", KEPT_EVENTS, render), { once: true });
  return element;
}

function jobLogs(view) {
  const output = h("pre.log", { tabindex: 0, "aria-label": "Output of the job" });
  const note = h("span.muted");
  let pending = [];
  let characters = 0;
  let lastUnit;

  const append = (selector, text) => {
    output.append(h(selector, text));
    characters += text.length;
  };
  const draw = oncePerFrame(() => {
    const isAtEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 8;
    for (const { unit, task, stream, dropped_bytes, text } of pending.splice(0)) {
      const isLabelled = view.job.tasks || view.job.expected_units > 1 || unit > 0;
      if (isLabelled && unit !== lastUnit) append("span.aside", task == null ? `unit ${unit}` : `task ${task}`);
      if (dropped_bytes) append("span.aside", `${formatBytes(dropped_bytes)} left out`);
      const plain = text.replace(TERMINAL_CODES, "").replace(/\r\n?/g, "\n");
      append(stream === "stderr" ? "span.stderr" : "span", plain.slice(-KEPT_LOG_CHARACTERS));
      lastUnit = unit;
    }
    while (characters > KEPT_LOG_CHARACTERS || output.childElementCount > KEPT_LOG_PIECES) {
      characters -= output.firstChild.textContent.length;
      output.firstChild.remove();
      patch(note, "Only the end is shown; ", h("code", "xjob logs"), " prints all of it.");
    }
    if (isAtEnd) output.scrollTop = output.scrollHeight;
  });
  const receive = (pieces) => {
    pending = pending.concat(pieces).slice(-KEPT_LOG_PIECES);
    draw();
  };
  view.source.logs(view.signal, receive).catch(noticeFor("output"));
  return card("Output", output, note);
}
