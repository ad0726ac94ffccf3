// Who else may read or control a job.

function openGrants(job) {
  const address = (to) => path`jobs/${job.id}/grants/${to}`;
  const list = h("div");
  const revoke = (to) => send("DELETE", address(to)).then(reload);
  const columns = [
    ["Shared with", (grant) => grant.to, "name"],
    ["May", (grant) => grant.right],
    [
      "",
      ({ to }) =>
        button(
          "Remove",
          action(() => revoke(to)),
        ),
      "actions",
    ],
  ];
  const reload = poll(currentPage.signal, async (signal) => {
    const { grants } = await getJson(path`jobs/${job.id}/grants`, { signal });
    patch(list, grants.length ? table(columns, grants, (grant) => grant.to) : empty("It is shared with nobody."));
    return Infinity;
  });
  const inputs = [
    select({ name: "kind", "aria-label": "User or group" }, { user: "User", group: "Group" }),
    h("input", { name: "name", required: true, placeholder: "Name", "aria-label": "Name" }),
    select({ name: "right", "aria-label": "Right" }, { read: "may read", control: "may control" }),
    h("button.primary", "Share"),
  ];
  const add = form("form.row", inputs, async ({ kind, name, right }, element) => {
    await send("PUT", address(`${kind}:${name.trim()}`), { body: { right } });
    element.reset();
    await reload();
  });
  openDialog(`Share ${job.name}`, h("div.stack", list, add, h("div.buttons", closeButton())));
}
