// The nodes, with what is taken of each.

const LINKED_JOBS = 3;
const FULL_DISK = 0.9;

function showNodes({ root, signal }) {
  const totals = h("span.muted");
  const list = h("div.card.flush.nodes", empty("Loading…"));
  root.append(pageHead("Nodes", totals), list);

  const taken = (used, all, format) => meter(used / all, `${format(used)} of ${format(all)}`);
  const slots = (used, free) => `${formatCount(used)} used, ${formatCount(free)} free`;
  const jobs = (node) => [
    node.jobs.slice(0, LINKED_JOBS).map((id) => [jobLink(id, id), " "]),
    node.jobs.length > LINKED_JOBS && `+${node.jobs.length - LINKED_JOBS}`,
  ];
  const drainButton = ({ name, drained }) => {
    const toggle = () => send("POST", path`nodes/${name}/${drained ? "resume" : "drain"}`).then(reload);
    return button(drained ? "Resume" : "Drain", action(toggle));
  };
  const columns = [
    ["Node", (node) => h("strong", node.name), "name"],
    ["State", (node) => h("span", { title: `Heard ${formatTime(node.heard)}` }, badge(node.state))],
    ["CPUs taken", (node) => taken(node.used_cpus, node.cpus, formatCount)],
    ["Reserved", (node) => formatCount(node.reserved_cpus), "number.optional"],
    ["Slots", (node) => slots(node.used_slots, node.free_slots), "optional"],
    ["Interactive", (node) => slots(node.interactive_slots, node.free_interactive_slots), "optional"],
    ["GPUs", ({ gpus, used_gpus: used }) => (gpus ? `${used} of ${gpus}` : DASH), "optional"],
    ["Memory taken", (node) => taken(node.used_memory_bytes, node.memory_bytes, formatBytes), "optional"],
    ["Available", (node) => formatBytes(node.available_memory_bytes), "number.optional"],
    ["Load", (node) => formatCores(node.load), "number.optional"],
    [
      "Disk",
      ({ disk_used: used }) => (used == null ? DASH : meter(used, formatPercent(used), used > FULL_DISK)),
      "optional",
    ],
    ["Spool", (node) => formatBytes(node.spool_bytes), "number.optional"],
    ["Jobs", jobs, "mono.wrap.optional"],
    ["Heard", (node) => formatTime(node.heard), "muted.wide"],
    (session.me.admin || session.me.local) && ["", drainButton, "actions"],
  ].filter(Boolean);

  const reload = poll(signal, async (signal) => {
    const { nodes } = await getJson("nodes", { signal });
    const up = nodes.filter((node) => node.state === "up");
    const free = up.reduce((sum, node) => sum + node.free_slots, 0);
    patch(totals, nodes.length > 0 && `${up.length} of ${nodes.length} up, ${plural(free, "CPU")} free`);
    const none = empty(["No node has joined. ", h("code", "xjob agent"), " adds one."]);
    patch(list, nodes.length ? table(columns, nodes, (node) => node.name) : none);
  });
}
