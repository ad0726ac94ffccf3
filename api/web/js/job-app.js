// What a job has from its application: the template's actions, the jobs beside it, and the files that it sent back.

const SHOWN_FILES = 500;

function jobApp(view) {
  const [body, tools] = [h("div.short"), h("div.tools")];
  const element = card("Application", body, tools);
  element.hidden = true;
  let template;
  const columns = [
    ["Step", (job) => (job.id === view.job.id ? h("strong", job.name) : jobLink(job.id, job.name)), "name"],
    JOB_COLUMNS.find(([title]) => title === "State"),
  ];
  const reload = poll(view.signal, async (signal) => {
    const { id, tags, owner } = view.job;
    if (!view.source.isLive || !tags.some((tag) => tag.startsWith("app:"))) return Infinity;
    template ??= await getJson(path`jobs/${id}/actions`, { signal });
    const tag = tags.find((tag) => tag.startsWith("run:"));
    const query = { tag, owner: session.me.local ? null : owner, limit: 100 };
    const steps = tag ? (await getJson("jobs", { query, signal })).jobs.reverse() : [];
    const offer = (own) =>
      button(`${own.label ?? own.name}…`, () => askToAct(view, template.app, own), { title: own.help });
    patch(
      tools,
      mayControl(view) && view.job.state === "running" && template.actions.map(offer),
      template.app && h("a", { href: path`#/apps/${template.app}` }, `Start another ${template.app}`),
    );
    patch(body, steps.length > 1 && table(columns, steps, (job) => job.id));
    element.hidden = !template.app && steps.length < 2;
    return steps.every(hasEnded) ? Infinity : POLL_MS;
  });
  return { element, reload };
}

function askToAct(view, app, { name, label, help, parameters }) {
  const fields = new ParameterFields(parameters);
  ask({
    title: label ?? name,
    content: [paragraphs(help), fields.elements],
    verb: "Do it",
    submit: async () => {
      await fields.check(app, name);
      await send("POST", path`jobs/${view.job.id}/actions/${name}`, { body: { values: fields.values } });
      announce(`Done: ${label ?? name}.`);
      view.reload();
    },
  });
}

function jobOutputs(view) {
  const body = h("div.stack.short");
  const element = card("Output files", body);
  element.hidden = true;
  const save = async (file) => {
    const response = await send("GET", path`jobs/${view.job.id}/output`, { query: { path: file.path } });
    saveFile(file.path.split("/").at(-1), await response.blob());
  };
  const columns = [
    ["File", (file) => file.path, "mono.wrap"],
    ["Size", (file) => formatBytes(file.bytes), "number"],
    ["", (file) => button("Save", action(() => save(file))), "actions"],
  ];
  const reload = poll(view.signal, async (signal) => {
    if (!view.source.isLive || !view.job.request || !view.job.started) return Infinity;
    const { files, problems } = await getJson(path`jobs/${view.job.id}/outputs`, { signal });
    const more = files.length - SHOWN_FILES;
    element.hidden = !files.length && !problems.length;
    patch(
      body,
      problems.map((text) => h("p.warning", text)),
      files.length > 0 && table(columns, files.slice(0, SHOWN_FILES), (file) => file.path),
      more > 0 && h("p.muted", `For ${plural(more, "more file")}, run `, h("code", `xjob fetch ${view.job.id}`)),
    );
    return hasEnded(view.job) ? Infinity : IDLE_POLL_MS;
  });
  return { element, reload };
}
