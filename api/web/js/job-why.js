// What keeps a waiting job from each node.

const NAMED_NODES = 8;

function jobWhy(view) {
  const body = h("div.stack");
  const element = card("Why it waits", body);
  element.hidden = true;
  const reload = poll(view.signal, async (signal) => {
    const waits = view.source.isLive && (view.job.state === "submitted" || view.job.tasks?.waiting > 0);
    const content = waits ? whyContent(await view.source.why(signal)) : [];
    element.hidden = !content.length;
    patch(body, content);
    return view.pause();
  });
  return { element, reload };
}

function whyContent({ expected_start: start, parts }) {
  const names = ({ count, nodes }) =>
    nodes.slice(0, NAMED_NODES).join(" ") + (count > NAMED_NODES ? ` +${formatCount(count - NAMED_NODES)}` : "");
  const columns = [
    ["Ruled out by", ({ clause, cause }) => (clause ? [h("code", clause), ` is ${cause}`] : cause), "wrap"],
    ["Count", ({ count }) => formatCount(count), "number"],
    ["Nodes", names, "wrap"],
  ];
  const part = ({ needs, ruled_out: ruledOut, open }, index) => {
    const rows = [...ruledOut, { cause: "nothing", ...open }].filter(({ count }) => count > 0);
    const subject = parts.length > 1 ? `Part ${index + 1}` : "It";
    return [h("h3", `${subject} needs ${needs}`), rows.length > 0 && table(columns, rows)];
  };
  return present([
    start && h("p", `It is first in line, and by the time limits of others starts at about ${formatTime(start)}.`),
    parts.map(part),
  ]);
}
