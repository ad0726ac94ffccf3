// The applications, and the form that a template makes.

const UPLOAD_SLICE_BYTES = 1 << 20;
const UPLOAD_TRIES = 5;

const appTitle = (app) => app.title || app.name;
const appLink = (app) => h("a", { href: path`#/apps/${app.name}` }, appTitle(app));
const appVersion = ({ version }) => version && h("span.muted", `version ${version}`);
const paragraphs = (text) => (text?.trim() ? text.trim().split(/\n\s*\n/) : []).map((part) => h("p", part));

function showApps({ root, signal }) {
  const list = h("div.apps", empty("Loading…"));
  root.append(pageHead("Applications"), list);
  const entry = (app) =>
    h("article.card", h("div.title", h("h2", appLink(app)), appVersion(app)), h("p", app.summary));
  poll(signal, async (signal) => {
    const { apps } = await getJson("apps", { signal });
    const where = session.me.local ? [h("code", "xjob app import"), " adds one."] : "An administrator can import one.";
    patch(list, apps.length ? apps.map(entry) : empty(["There are no applications yet. ", where]));
    return IDLE_POLL_MS;
  });
}

function showApp({ root, signal }, name) {
  root.append(empty("Loading…"));
  poll(signal, async (signal) => {
    try {
      layOutApp(root, await getJson(path`apps/${name}`, { signal }), signal);
    } catch (error) {
      if (error.status !== 404) throw error;
      root.replaceChildren(pageHead("No such application"), empty(error.message));
    }
    return Infinity;
  });
}

function layOutApp(root, app, signal) {
  setTitle(appTitle(app));
  const picture = ({ url, caption }) =>
    h("figure", h("img", { src: url, alt: caption ?? "" }), caption && h("figcaption.muted", caption));
  const about = [...paragraphs(app.help), ...app.pictures.map(picture)];
  const fields = new ParameterFields(app.parameters);
  const clusters = Object.keys(app.clusters).map((name) => [name, name]);
  const where = select({}, Object.fromEntries([["", "xjob's own nodes"], ...clusters]));
  const submit = h("div", h("button.primary", "Submit"));
  const content = [fields.elements, clusters.length > 0 && field("Run on", where), submit];
  const element = form("form.stack", content, async () => {
    await fields.check(app.name);
    const body = { values: await fields.upload(signal), cluster: where.value || null };
    const { ids } = await (await send("POST", path`apps/${app.name}/jobs`, { body, signal })).json();
    location.hash = path`#/jobs/${ids.at(-1)}`;
  });
  element.noValidate = true;
  root.replaceChildren(
    h("div.title", h("h1", appTitle(app)), appVersion(app)),
    h("div.columns.app", card("Parameters", element), about.length > 0 && card("About", h("div.stack", about))),
  );
}

function parameterInput({ type, choices, multiline, required, default: usual }) {
  if (type === "file") return h("input", { type: "file" });
  if (type === "boolean") return h("input", { type: "checkbox", checked: /^(true|yes|on|1)$/i.test(usual) });
  if (type === "choice") {
    const option = (value) => h("option", { value, selected: value === usual }, value);
    const none = usual == null && h("option", { value: "" }, required ? "Choose…" : "None");
    return h("select", none, choices.map(option));
  }
  if (multiline) return h("textarea.mono", { rows: 5, spellcheck: "false" }, usual);
  // A field of type number would send nothing for what it cannot read, and the default would hold unseen.
  return h("input", { value: usual, placeholder: usual, autocomplete: "off" });
}

function parameterHint({ type, help, min, max }) {
  const range = joinKnown([min != null && `from ${min}`, max != null && `${min == null ? "up " : ""}to ${max}`], " ");
  const kind = { integer: "A whole number", number: "A number" }[type];
  return joinKnown([help, kind && `${joinKnown([kind, range], " ")}.`], " ");
}

/** A field for each parameter. Only the server judges values, and what it finds is shown beside them. */
class ParameterFields {
  constructor(parameters) {
    this.uploaded = new WeakMap();
    this.fields = parameters.map((parameter) => {
      const input = parameterInput(parameter);
      const problem = h("p.problem", { id: `problem-${parameter.name}`, role: "alert" });
      const own = { parameter, input, problem, progress: h("div") };
      input.setAttribute("aria-describedby", problem.id);
      input.setAttribute("aria-required", parameter.required);
      input.oninput = () => this.show(own);
      return own;
    });
    this.elements = this.fields.map(({ parameter, input, problem, progress }) => {
      const { label, name, type, required } = parameter;
      const title = h(required ? "span.required" : "span", label ?? name);
      const labelled = type === "boolean" ? h("label.check", input, title) : h("label", title, input);
      const hint = parameterHint(parameter);
      return h("div.field", labelled, progress, problem, hint && h("small", hint));
    });
  }

  show({ input, problem }, cause) {
    problem.textContent = cause ? `This ${cause}.` : "";
    input.setAttribute("aria-invalid", Boolean(cause));
  }

  /** A file's is only its name. */
  get values() {
    const value = (input) => (input.type === "checkbox" ? String(input.checked) : input.value);
    return Object.fromEntries(this.fields.map(({ parameter, input }) => [parameter.name, value(input)]));
  }

  async check(app, action) {
    const body = { values: this.values, action };
    const { problems } = await (await send("POST", path`apps/${app}/check`, { body })).json();
    const causes = new Map(Object.entries(problems));
    for (const own of this.fields) this.show(own, causes.get(own.parameter.name));
    const wrong = this.fields.filter(({ parameter }) => causes.has(parameter.name));
    wrong[0]?.input.focus();
    if (wrong.length) throw new Error(`Please correct ${plural(wrong.length, "field")} above.`);
  }

  /** The values, with each file's as the server knows it. No file is sent twice. */
  async upload(signal) {
    const { values } = this;
    for (const { parameter, input, progress } of this.fields) {
      const file = input.files?.[0];
      if (!file) continue;
      const show = (bytes) =>
        patch(progress, meter(bytes / file.size, `${formatBytes(bytes)} of ${formatBytes(file.size)}`));
      if (!this.uploaded.has(file)) this.uploaded.set(file, await uploadFile(file, signal, show));
      values[parameter.name] = `upload:${this.uploaded.get(file)}/${file.name}`;
    }
    return values;
  }
}

async function uploadFile(file, signal, show) {
  let after;
  for (let start = 0, failures = 0; after == null || start < file.size; ) {
    const slice = await file.slice(start, start + UPLOAD_SLICE_BYTES).arrayBuffer();
    try {
      ({ id: after } = await (await send("POST", "uploads", { query: { after }, bytes: slice, signal })).json());
      failures = 0;
      show((start += slice.byteLength));
    } catch (error) {
      if (!error.mayPass || ++failures === UPLOAD_TRIES) throw error;
      await new Promise((resolve) => setTimeout(resolve, 1000 * failures));
    }
  }
  return after;
}
