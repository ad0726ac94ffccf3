// The signed-in user, and anyone's tokens and certificates.

function showAccount({ root, signal }) {
  const { name, admin, groups, email, accounts } = session.me;
  const facts = [
    ["Name", name],
    ["Role", admin ? "administrator" : "user"],
    ["Groups", groups.length ? chips(groups) : DASH],
    ["E-mail", email ?? DASH],
    ["Runs as", Object.keys(accounts).length ? accountChips(accounts) : "no account yet"],
  ];
  root.append(pageHead("Account"), card("Profile", factList(facts)), card("Credentials", credentials(name, signal)));
}

function openCredentials(user, signal) {
  openDialog(`Credentials of ${user}`, h("div.stack", credentials(user, signal), h("div.buttons", closeButton())));
}

function credentials(user, signal) {
  const address = path`users/${user}/credentials`;
  const list = h("div");
  const fresh = h("div.secret");
  const askToRevoke = ({ id, kind, label }) =>
    ask({
      title: `Revoke the ${kind} ${label}?`,
      content: h("p", "Whoever uses it is signed out."),
      verb: "Revoke",
      isDestructive: true,
      submit: async () => {
        await send("DELETE", address + path`/${id}`);
        patch(fresh);
        await reload();
      },
    });
  const columns = [
    ["Label", (credential) => credential.label, "name"],
    ["Kind", (credential) => credential.kind],
    ["Created", (credential) => formatTime(credential.created), "muted.optional"],
    ["", (credential) => button("Revoke…", () => askToRevoke(credential), { class: "danger" }), "actions"],
  ];
  const reload = poll(signal, async (signal) => {
    const { credentials } = await getJson(address, { signal });
    patch(list, credentials.length ? table(columns, credentials, ({ id }) => id) : empty("No tokens or certificates."));
    return Infinity;
  });
  const inputs = [
    h("input", { name: "label", required: true, placeholder: "Label, such as laptop", "aria-label": "Label" }),
    select({ name: "kind", "aria-label": "Kind" }, { token: "Token", certificate: "Certificate" }),
    h("button.primary", "Create"),
  ];
  const create = form("form.row", inputs, async (body, element) => {
    const { kind, secret } = await (await send("POST", address, { body })).json();
    const save = () => saveFile(`${user}.pem`, new Blob([secret], { type: "application/x-pem-file" }));
    const shown = kind === "token" ? h("code.copyable", secret) : button("Save the certificate and key", save);
    patch(fresh, h("p", `Keep this ${kind} now. It is not shown again.`), shown);
    element.reset();
    await reload();
  });
  return h("div.stack", list, create, fresh);
}
