// The parts that pages are made of.

const NOTICE_MS = 6000;

const button = (label, onclick, attributes = {}) => h("button", { type: "button", onclick, ...attributes }, label);
const badge = (state) => h("span.badge", { "data-state": state }, state);
const chips = (words) => words.map((word) => h("span.chip", word));
const empty = (text) => h("p.empty", text);
const field = (label, input, hint) => h("div.field", h("label", h("span", label), input), hint && h("small", hint));
const factList = (facts) =>
  h(
    "dl.facts",
    facts.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
const pageHead = (title, ...tools) => h("div.head", h("h1", title), h("div.tools", tools));

function card(title, body, ...tools) {
  return h("section.card", { "aria-label": title }, h("div.head", h("h2", title), h("div.tools", tools)), body);
}

/** `options` maps values to their labels. */
function select(attributes, options, chosen) {
  const option = ([value, label]) => h("option", { value, selected: value === chosen }, label);
  return h("select", attributes, Object.entries(options).map(option));
}

function meter(share, text, isAlarming = false) {
  const width = `width: ${Math.min(100, 100 * (share || 0)).toFixed(1)}%`;
  return h("span.meter", h("span.track", h(isAlarming ? "span.fill.bad" : "span.fill", { style: width })), text);
}

/** A column is `[title, cell(row), classes]`. */
function table(columns, rows, keyOf) {
  const cell = (tag, classes, ...content) => h(classes ? `${tag}.${classes}` : tag, ...content);
  const head = columns.map(([title, , classes]) => cell("th", classes, { scope: "col" }, title));
  const line = (row) => {
    const cells = columns.map(([, content, classes]) => cell("td", classes, content(row)));
    return h("tr", { "data-key": keyOf?.(row) }, cells);
  };
  return h("div.scroll", h("table", h("thead", h("tr", head)), h("tbody", rows.map(line))));
}

/** Shows a message until it is dismissed or removed. */
function notice(text, kind) {
  const dismiss = button("×", () => element.remove(), { "aria-label": "Dismiss", class: "plain" });
  const element = h(`div.notice.${kind}`, { role: kind === "bad" ? "alert" : "status" }, h("span", text), dismiss);
  document.getElementById("notices").append(element);
  return element;
}

function announce(text) {
  const element = notice(text, "good");
  setTimeout(() => element.remove(), NOTICE_MS);
}

/** A click handler that runs `work` once at a time, and shows why if it fails. */
function action(work) {
  return async ({ currentTarget: control }) => {
    if (control.busy) return;
    control.busy = true;
    control.setAttribute("aria-busy", "true");
    try {
      await work();
    } catch (error) {
      if (deservesNotice(error)) notice(error.message, "bad");
    } finally {
      control.busy = false;
      control.removeAttribute("aria-busy");
    }
  };
}

/** A form that passes its values to `submit`, and shows why if that fails. */
function form(selector, content, submit) {
  const problem = h("p.problem", { role: "alert" });
  const element = h(selector, content, problem);
  const send = action(async () => {
    problem.textContent = "";
    try {
      await submit(Object.fromEntries(new FormData(element)), element);
    } catch (error) {
      problem.textContent = error.message;
    }
  });
  element.onsubmit = (event) => {
    event.preventDefault();
    send(event);
  };
  return element;
}

function openDialog(title, content) {
  const dialog = h("dialog", { "aria-label": title }, h("h2", title), content);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

const closeButton = (label = "Close") => button(label, ({ target }) => target.closest("dialog").close());

/** Asks before `submit` is run. The dialog stays open if that fails. */
function ask({ title, content, verb, isDestructive = false, submit }) {
  const buttons = h("div.buttons", closeButton(), h(isDestructive ? "button.danger" : "button.primary", verb));
  const finish = async (values) => {
    await submit(values);
    dialog.close();
  };
  const dialog = openDialog(title, form("form.stack", [content, buttons], finish));
}

function saveFile(name, blob) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Steps through a list that the server pages by cursor. */
class Pager {
  constructor(backLabel, onLabel, reload) {
    this.cursors = [];
    this.back = button(backLabel, () => (this.cursors.pop(), reload()));
    this.on = button(onLabel, () => (this.advance(), reload()));
    this.number = h("span.muted");
    this.element = h("div.pager", { hidden: true }, this.back, this.number, this.on);
  }

  get cursor() {
    return this.cursors.at(-1);
  }

  advance() {
    if (this.next != null) this.cursors.push(this.next);
    this.next = null;
  }

  rewind() {
    this.cursors = [];
    this.next = null;
  }

  show(next) {
    this.next = next;
    this.back.disabled = !this.cursors.length;
    this.on.disabled = next == null;
    this.element.hidden = this.back.disabled && this.on.disabled;
    patch(this.number, `Page ${this.cursors.length + 1}`);
  }
}
