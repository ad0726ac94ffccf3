// The administration of applications' templates.

const TEMPLATE_BYTES = 768 << 10;

function templatesCard(signal) {
  const list = h("div", empty("Loading…"));
  const save = async ({ name }) =>
    saveFile(`${name}.toml`, new Blob([(await getJson(path`apps/${name}/template`)).source]));
  const buttons = (app) => [
    button("Export", action(() => save(app))),
    button("Remove…", () => askToRemoveApp(app, reload), { class: "danger" }),
  ];
  const columns = [
    ["Application", (app) => h("strong", app.name), "name"],
    ["Version", (app) => app.version ?? DASH, "name"],
    ["Title", appLink, "wrap"],
    ["", buttons, "actions"],
  ];
  const reload = poll(signal, async (signal) => {
    const { apps } = await getJson("apps", { signal });
    patch(list, apps.length ? table(columns, apps, (app) => app.name) : empty("No applications."));
    return IDLE_POLL_MS;
  });
  return card("Applications", list, button("Import a template…", () => askForTemplate(reload), { class: "primary" }));
}

/** With its byte-order mark, so that it is exported as it came. */
async function templateText(file) {
  if (file.size > TEMPLATE_BYTES) throw new Error("A template can have at most 768 KiB.");
  const bytes = await file.arrayBuffer();
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes);
  } catch {
    throw new Error("The file is not UTF-8; save it as that.");
  }
}

function askForTemplate(reload) {
  const input = h("input", { name: "file", type: "file", required: true });
  ask({
    title: "Import a template",
    content: field("Template", input, "It replaces the one of its name. Its commands run as whoever submits it."),
    verb: "Import",
    submit: async ({ file }) => {
      const app = await (await send("POST", "apps", { body: { source: await templateText(file) } })).json();
      announce(`Imported ${app.name}.`);
      await reload();
    },
  });
}

function askToRemoveApp({ name }, reload) {
  ask({
    title: `Remove ${name}?`,
    content: h("p", "Its jobs go on, without its actions."),
    verb: "Remove",
    isDestructive: true,
    submit: () => send("DELETE", path`apps/${name}`).then(reload),
  });
}
