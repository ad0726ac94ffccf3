// The process tree. Only the rows that are unfolded exist, and a large family is shown a part at a time.

const ROWS_AT_FIRST = 150;
const CHILDREN_AT_A_TIME = 100;
const DEEPEST_INDENT = 24;

function jobTree(view) {
  let processes;
  const isOpen = new Map();
  const shownChildren = new Map();
  const search = h("input", {
    type: "search",
    placeholder: "Find by name, command or pid",
    "aria-label": "Find a process",
  });
  const count = h("span.muted");
  const body = h("div.tall.tree");

  const draw = () => {
    if (!processes) return;
    const text = search.value.trim().toLowerCase();
    const matches = ({ name, command, pid }) =>
      `${pid}` === text || `${name} ${command ?? ""}`.toLowerCase().includes(text);
    const found = text ? processes.list.filter(matches).map((process) => ({ ...process, children: [] })) : null;
    const rows = unfold({ key: `top ${text}`, children: found ?? processes.roots }, isOpen, shownChildren);
    const listed = processes.list.length;
    const total = plural(processes.total, "process", "processes");
    patch(
      count,
      found && `${formatCount(found.length)} found in `,
      listed < processes.total && `the first ${formatCount(listed)} of `,
      total,
    );
    patch(
      body,
      rows.length ? table(columns, rows, (row) => row.key) : empty(text ? "No process matches." : "None has started."),
    );
  };
  const change = (map, key, value) => () => {
    map.set(key, value);
    draw();
  };

  const branch = ({ node, depth, parent, hidden }) => {
    const indented = (...content) =>
      h("div.branch", { style: `padding-left: ${Math.min(depth, DEEPEST_INDENT)}rem` }, content);
    if (!node) {
      const showMore = change(shownChildren, parent.key, parent.children.length - hidden + CHILDREN_AT_A_TIME);
      return indented(h("span.fold"), button(`${formatCount(hidden)} more`, showMore, { class: "link" }));
    }
    const name = node.isUnit ? unitName(node) : node.name;
    const open = isOpen.get(node.key);
    const attributes = { class: "plain fold", "aria-expanded": String(open), "aria-label": `Children of ${name}` };
    const fold = node.children.length
      ? button(open ? "▾" : "▸", change(isOpen, node.key, !open), attributes)
      : h("span.fold");
    return indented(fold, h("strong", name), h("span.mono.muted", { title: node.command }, node.command));
  };
  const zoomTo = ({ start, end }) => {
    view.zoom.choose([start - (end - start) / 10, end + (end - start) / 10]);
    document.querySelector(".timeline").scrollIntoView({ block: "center" });
  };
  const outcome = (process) => {
    if (!process.isAlive)
      return h(process.exit_code || process.signal ? "span.problem" : "span.muted", formatExit(process) || "ended");
    return ["alive ", mayControl(view) && button("Signal…", () => askToSignal(view, process), { class: "link" })];
  };
  const ofProcess =
    (cell) =>
    ({ node }) =>
      node && !node.isUnit && cell(node);
  const startButton = (process) =>
    button(formatOffset(process.start), () => zoomTo(process), { class: "link", title: "Show it on the timeline" });
  const columns = [
    ["Process", branch, "grow"],
    ["Pid", ofProcess(({ pid }) => pid), "number.muted.optional"],
    ["Start", ofProcess(startButton), "number.optional"],
    ["Time", ofProcess(({ start, end }) => formatDuration(end - start)), "number.optional"],
    ["CPU", ofProcess(({ cpu_s }) => formatDuration(cpu_s)), "number"],
    ["Peak memory", ofProcess((process) => formatBytes(process.peak_memory_bytes)), "number.optional"],
    ["Outcome", ofProcess(outcome)],
  ];

  search.oninput = oncePerFrame(draw);
  const show = (latest) => {
    processes = latest;
    draw();
  };
  return { element: card("Process tree", body, count, search), show };
}

function unitName({ unit, node, rank, task }) {
  return joinKnown([`unit ${unit}`, task != null && `task ${task}`, rank != null && `rank ${rank}`, node]);
}

/** The rows under `top`. A node that is met for the first time starts open if the rows are still few. */
function unfold(top, isOpen, shownChildren) {
  const rows = [];
  const stack = [];
  const pushChildren = (parent, depth) => {
    const shown = parent.children.slice(0, shownChildren.get(parent.key) ?? CHILDREN_AT_A_TIME);
    const hidden = parent.children.length - shown.length;
    if (hidden) stack.push({ key: `${parent.key} more`, parent, depth, hidden });
    for (const node of shown.reverse()) stack.push({ key: node.key, node, depth });
  };
  pushChildren(top, 0);
  while (stack.length) {
    const row = stack.pop();
    rows.push(row);
    if (!row.node?.children.length) continue;
    if (!isOpen.has(row.key)) isOpen.set(row.key, rows.length + stack.length < ROWS_AT_FIRST);
    if (isOpen.get(row.key)) pushChildren(row.node, row.depth + 1);
  }
  return rows;
}
