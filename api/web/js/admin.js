// Users, the accounts that their jobs run as, and the rules on nodes.

const accountChips = (accounts) => chips(Object.entries(accounts).map(([nodes, account]) => `${nodes} → ${account}`));

function showAdmin({ root, signal }) {
  const cards = [usersCard, clustersCard, templatesCard, nodeRulesCard].map((make) => make(signal));
  root.append(pageHead("Administration"), ...cards);
}

function usersCard(signal) {
  const list = h("div", empty("Loading…"));
  const pager = new Pager("Previous", "Next", () => reload());
  const buttons = (user) => [
    button("Edit…", () => askForUser(user, reload)),
    button("Credentials…", () => openCredentials(user.name, signal)),
    button("Remove…", () => askToRemoveUser(user, reload), { class: "danger" }),
  ];
  const columns = [
    ["User", (user) => h("strong", user.name), "name"],
    ["Role", (user) => (user.admin ? "administrator" : "user")],
    ["Groups", (user) => chips(user.groups), "wrap"],
    ["E-mail", (user) => user.email ?? DASH, "optional"],
    ["Runs as", (user) => accountChips(user.accounts), "wrap"],
    ["", buttons, "actions"],
  ];
  const reload = poll(signal, async (signal) => {
    const { users, next } = await getJson("users", { query: { cursor: pager.cursor }, signal });
    patch(
      list,
      table(columns, users, (user) => user.name),
    );
    pager.show(next);
    return IDLE_POLL_MS;
  });
  return card(
    "Users",
    [list, pager.element],
    button("Add a user…", () => askForUser(null, reload), { class: "primary" }),
  );
}

function parseAccounts(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  const pairs = lines.map((line) => {
    const pair = line.match(/^\s*([^\s=]+)\s*=\s*([^\s=]+)\s*$/);
    if (!pair) throw new Error(`Write each mapping as NODES = ACCOUNT, not: ${line}`);
    return pair.slice(1);
  });
  return Object.fromEntries(pairs);
}

/** The server's PUT would replace a user who is added a second time. */
async function refuseIfUserExists(name) {
  let cursor;
  do {
    const { users, next } = await getJson("users", { query: { cursor } });
    if (users.some((user) => user.name === name)) throw new Error(`There is already a user ${name}.`);
    cursor = next;
  } while (cursor != null);
}

function askForUser(user, reload) {
  const mappings = Object.entries(user?.accounts ?? {})
    .map((pair) => pair.join(" = "))
    .join("\n");
  ask({
    title: user ? `Edit ${user.name}` : "Add a user",
    content: [
      !user && field("Name", h("input", { name: "name", required: true, autocomplete: "off" })),
      field("E-mail", h("input", { name: "email", type: "email", value: user?.email })),
      field("Groups", h("input", { name: "groups", value: user?.groups.join(", ") }), "Separated by commas."),
      field(
        "Runs as",
        h("textarea.mono", { name: "accounts", rows: 3, placeholder: "* = account", spellcheck: "false" }, mappings),
        "NODES = ACCOUNT on each line. NODES is a node's name, a prefix such as gpu-*, or * for all.",
      ),
      h("label.check", h("input", { name: "admin", type: "checkbox", checked: user?.admin }), "Administrator"),
    ],
    verb: "Save",
    submit: async (values) => {
      const name = user?.name ?? values.name.trim();
      const body = {
        admin: Boolean(values.admin),
        groups: values.groups.split(/[\s,]+/).filter(Boolean),
        email: values.email || null,
        accounts: parseAccounts(values.accounts),
      };
      if (!user) await refuseIfUserExists(name);
      await send("PUT", path`users/${name}`, { body });
      await (name === session.me.name ? signIn(session.token) : reload());
    },
  });
}

function askToRemoveUser({ name }, reload) {
  ask({
    title: `Remove ${name}?`,
    content: h("p", "Their tokens and certificates stop working."),
    verb: "Remove",
    isDestructive: true,
    submit: () => send("DELETE", path`users/${name}`).then(reload),
  });
}

function nodeRulesCard(signal) {
  const list = h("div");
  const remove = (id) => send("DELETE", path`node-rules/${id}`).then(reload);
  const columns = [
    ["Rule", ({ rule }) => rule, "mono.wrap"],
    [
      "",
      ({ id }) =>
        button(
          "Remove",
          action(() => remove(id)),
        ),
      "actions",
    ],
  ];
  const reload = poll(signal, async (signal) => {
    const { rules } = await getJson("node-rules", { signal });
    patch(list, rules.length ? table(columns, rules, ({ id }) => id) : empty("No rules."));
    return IDLE_POLL_MS;
  });
  const placeholder = "silent => drain, or disk > 90% => notify";
  const input = h("input.mono", {
    name: "rule",
    required: true,
    placeholder,
    "aria-label": "New rule",
    autocomplete: "off",
  });
  const add = form("form.row", [input, h("button", "Add the rule")], async (body, element) => {
    await send("POST", "node-rules", { body });
    element.reset();
    await reload();
  });
  return card("Rules on nodes", h("div.stack", list, add));
}
