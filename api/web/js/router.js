// Shows the page that the address names. A page gets `{root, signal, query}`, and the signal aborts when it is left.

const PAGES = [
  { name: "jobs", title: "Jobs", show: showJobs },
  { name: "apps", title: "Applications", show: showApps },
  { name: "nodes", title: "Nodes", show: showNodes },
  { name: "usage", title: "Usage", show: showUsage },
  { name: "admin", title: "Admin", show: showAdmin, isFor: (me) => me.admin && !me.local },
  { name: "account", title: "Account", show: showAccount, isFor: (me) => !me.local },
];

let currentPage = new AbortController();

const offeredPages = () => PAGES.filter(({ isFor }) => session.me && (isFor?.(session.me) ?? true));

function setTitle(title) {
  document.title = `${title} · xjob`;
}

function openPage(title, section) {
  currentPage.abort();
  currentPage = new AbortController();
  const root = document.getElementById("page");
  root.replaceChildren();
  for (const leftover of document.querySelectorAll("dialog, .notice.bad")) leftover.remove();
  setTitle(title);

  const link = ({ name, title }) => h("a", { href: `#/${name}`, "aria-current": name === section && "page" }, title);
  patch(document.getElementById("nav"), offeredPages().map(link));
  const leave = session.token && button("Sign out", () => signOut(), { class: "plain" });
  patch(document.getElementById("who"), session.me && h("span.muted", session.me.name), leave);
  return { root, signal: currentPage.signal };
}

function showRoute() {
  const [, name, id, query] = location.hash.match(/^#\/(\w+)(?:\/([\w-]+))?(?:\?(.*))?$/) ?? [];
  const entry = offeredPages().find((page) => page.name === name);
  const page = { ...openPage(entry?.title ?? "Not found", name), query: new URLSearchParams(query) };
  if (name === "jobs" && id) showJob(page, serverSource(id));
  else if (name === "apps" && id) showApp(page, id);
  else if (entry && !id) entry.show(page);
  else page.root.append(pageHead("Not found"), empty("There is no such page."));
}

function start() {
  const report = document.getElementById("report");
  if (report) return showJob(openPage("Report"), reportSource(JSON.parse(report.textContent)));
  addEventListener("hashchange", () => {
    const token = takeLinkedToken();
    if (token) return resumeSession(token);
    if (!session.me) return;
    showRoute();
    scrollTo(0, 0);
    document.getElementById("page").focus({ preventScroll: true });
  });
  addEventListener("storage", ({ key }) => key === TOKEN_KEY && resumeSession(null));
  resumeSession(takeLinkedToken());
}

document.addEventListener("DOMContentLoaded", start);
