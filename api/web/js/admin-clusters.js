// The administration of clusters that other batch systems run.

const DRIVERS = ["slurm", "gridengine", "pbs", "torque", "lsf", "htcondor", "loadleveler", "yarn", "fork"];

const filledLines = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);
const writePairs = (pairs) => pairs.map((pair) => pair.join(" = ")).join("\n");

function readPairs(text) {
  return filledLines(text).map((line) => {
    const pair = line.match(/^([^\s=]+)\s*=\s*(.*)$/);
    if (!pair) throw new Error(`write each line as NAME = VALUE, not: ${line}`);
    return pair.slice(1);
  });
}

function readNumber(text) {
  if (Number.isNaN(Number(text))) throw new Error(`${text} is not a number`);
  return text.trim() ? Number(text) : undefined;
}

/** What is not JSON is a text. */
function readAttribute(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

function writeSiteValues(apps) {
  const pairs = ([app, all]) => Object.entries(all).map(([name, value]) => [`${app}.${name}`, value]);
  return writePairs(Object.entries(apps).flatMap(pairs));
}

function readSiteValues(text) {
  const apps = new Map();
  for (const [key, value] of readPairs(text)) {
    const [, app, name] = key.match(/^([^.]+)\.(.+)$/) ?? [];
    if (!app) throw new Error(`write each line as APPLICATION.NAME = VALUE, not: ${key} = ${value}`);
    apps.set(app, { ...apps.get(app), [name]: value });
  }
  return Object.fromEntries(apps);
}

/** How a setting is typed: `write` makes its text, and `read` takes that back. Left empty, it has its default. */
const SETTING_KINDS = {
  text: { read: (text) => text.trim() || undefined },
  number: { read: readNumber },
  mebibytes: { write: (bytes) => bytes / 2 ** 20, read: (text) => readNumber(text) && Math.round(text * 2 ** 20) },
  script: { rows: 3, read: (text) => text || undefined },
  lines: { rows: 2, write: (lines) => lines.join("\n"), read: filledLines },
  pairs: {
    rows: 2,
    write: (all) => writePairs(Object.entries(all)),
    read: (text) => Object.fromEntries(readPairs(text)),
  },
  attributes: {
    rows: 2,
    write: (all) => writePairs(Object.entries(all).map(([name, value]) => [name, JSON.stringify(value)])),
    read: (text) => Object.fromEntries(readPairs(text).map(([name, value]) => [name, readAttribute(value)])),
  },
  site: { rows: 3, write: writeSiteValues, read: readSiteValues },
};

/** A setting is `[key, label, kind, hint]`. */
const CLUSTER_SETTINGS = {
  main: [
    ["driver", "Driver", "text"],
    ["ssh", "Login host", "text", "Reached over ssh. With none, its commands run where its gateway does."],
    ["queue", "Queue", "text"],
    ["account", "Account to charge", "text"],
    ["apps", "Applications' paths and versions", "site", "APPLICATION.NAME = VALUE on each line."],
    ["open", "It also takes jobs that name no cluster", "flag"],
  ],
  pilots: [
    ["most", "Pilots for each user", "number", "Leave it empty for none."],
    ["cpus", "CPUs of a pilot", "number"],
    ["memory_bytes", "Memory of a pilot, in MiB", "mebibytes"],
    ["time_limit_s", "Seconds that a pilot may run", "number"],
    ["idle_s", "Seconds that it may idle", "number"],
  ],
  more: [
    ["cpus", "Most CPUs", "number", "Queued or running."],
    ["gpus", "Most GPUs", "number"],
    ["submissions_per_s", "Submissions a second", "number"],
    ["poll_s", "Seconds between polls", "number"],
    ["folder", "Shared folder", "text", "A relative one is in each account's home."],
    ["program", "Path of xjob there", "text"],
    ["gateway", "Host of its gateway", "text"],
    ["allow_root", "Jobs may run as root", "flag"],
    ["flags", "Flags for each submission", "lines", "One on each line."],
    ["ssh_flags", "Flags for ssh", "lines", "One word on each line."],
    ["env", "Variables of its commands", "pairs", "NAME = VALUE on each line."],
    ["attributes", "Attributes", "attributes", "NAME = VALUE on each line."],
    ["before", "Shell commands before each job", "script"],
    ["after", "Shell commands after each job", "script"],
    ["driver_source", "A driver of your own, in TOML", "script"],
  ],
};

/** The fields of some settings, and a function that reads them. */
function settingFields(settings, values) {
  const each = settings.map(([key, label, kind, hint]) => {
    if (kind === "flag") {
      const input = h("input", { type: "checkbox", checked: values[key] });
      return { element: h("label.check", input, label), read: () => [key, input.checked] };
    }
    const { rows, read, write = String } = SETTING_KINDS[kind];
    const text = values[key] == null ? "" : String(write(values[key]));
    const input = rows
      ? h("textarea.mono", { rows, spellcheck: "false" }, text)
      : h("input", { value: text, autocomplete: "off", list: key === "driver" && "drivers" });
    const readChanged = () => {
      try {
        return [key, input.value === text ? (values[key] ?? undefined) : read(input.value)];
      } catch (error) {
        throw new Error(`${label}: ${error.message}`);
      }
    };
    return { element: field(label, input, hint), read: readChanged };
  });
  return {
    element: h("div.pairs", each.map((own) => own.element)),
    read: () => Object.fromEntries(each.map((own) => own.read())),
  };
}

function askForCluster(cluster, reload) {
  const settings = cluster?.settings ?? {};
  const [main, more] = [CLUSTER_SETTINGS.main, CLUSTER_SETTINGS.more].map((some) => settingFields(some, settings));
  const pilots = settingFields(CLUSTER_SETTINGS.pilots, settings.pilots ?? {});
  ask({
    title: cluster ? `Edit ${cluster.name}` : "Add a cluster",
    content: [
      !cluster && field("Name", h("input", { name: "name", required: true, autocomplete: "off" })),
      main.element,
      h("datalist", { id: "drivers" }, DRIVERS.map((value) => h("option", { value }))),
      h("details", { open: Boolean(settings.pilots) }, h("summary", "Pilots"), pilots.element),
      h("details", h("summary", "More settings"), more.element),
    ],
    verb: "Save",
    submit: async (values) => {
      const name = cluster?.name ?? values.name.trim();
      const size = pilots.read();
      const body = { ...settings, ...main.read(), ...more.read(), pilots: size.most ? size : null };
      if (!cluster && (await getJson("clusters")).clusters.some((other) => other.name === name)) {
        throw new Error(`There is already a cluster ${name}.`);
      }
      await send("PUT", path`clusters/${name}`, { body });
      await reload();
    },
  });
}

function askToRemoveCluster({ name }, reload) {
  ask({
    title: `Remove ${name}?`,
    content: h("p", "What was sent there runs to its end."),
    verb: "Remove",
    isDestructive: true,
    submit: () => send("DELETE", path`clusters/${name}`).then(reload),
  });
}

function clustersCard(signal) {
  const list = h("div", empty("Loading…"));
  const buttons = (cluster) => [
    button("Edit…", () => askForCluster(cluster, reload)),
    button("Remove…", () => askToRemoveCluster(cluster, reload), { class: "danger" }),
  ];
  const columns = [
    ["Cluster", (cluster) => h("strong", cluster.name), "name"],
    ["State", (cluster) => [badge(cluster.state), " ", h("span.muted", cluster.trouble)], "wrap"],
    ["Driver", ({ settings }) => settings.driver],
    ["Login host", ({ settings }) => settings.ssh ?? DASH, "name.optional"],
    ["Queued", (cluster) => formatCount(cluster.queued), "number.optional"],
    ["Running", (cluster) => formatCount(cluster.running), "number.optional"],
    ["", buttons, "actions"],
  ];
  const reload = poll(signal, async (signal) => {
    const { clusters } = await getJson("clusters", { signal });
    patch(list, clusters.length ? table(columns, clusters, (cluster) => cluster.name) : empty("No clusters."));
  });
  return card("Clusters", list, button("Add a cluster…", () => askForCluster(null, reload), { class: "primary" }));
}
