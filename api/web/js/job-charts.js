// Charts of CPU, memory, I/O and a job's own metrics. A column of time is drawn from its lowest to its highest value.

const CHARTS_AT_A_TIME = 9;
const CHART_HEIGHT = 150;
const BUILT_IN_CHARTS = [
  { title: "CPU", unit: "cores", lines: { cpu: "CPU" }, colours: [0] },
  { title: "Memory", unit: "bytes", lines: { memory: "memory" }, colours: [1] },
  { title: "I/O so far", unit: "bytes", lines: { read_bytes: "read", written_bytes: "written" }, colours: [2, 3] },
];

function chartsOf(series) {
  const isBuiltIn = ({ name }) => BUILT_IN_CHARTS.some(({ lines }) => Object.hasOwn(lines, name));
  const own = ({ name, unit }) => ({ title: name, unit, lines: { [name]: name }, colours: [4], isOwn: true });
  return series.length ? [...BUILT_IN_CHARTS, ...series.filter((one) => !isBuiltIn(one)).map(own)] : [];
}

function jobCharts(view) {
  const state = { reply: null, firings: [] };
  const plots = new Map();
  let limit = CHARTS_AT_A_TIME;
  const grid = h("div.charts");
  const more = h("div");
  const drawAll = () => plots.forEach((plot) => plot.draw());

  const layOut = () => {
    const charts = chartsOf(state.reply.series);
    for (const chart of charts.slice(0, limit)) {
      const key = Object.keys(chart.lines).join();
      if (plots.has(key)) continue;
      const plot = new Plot(view, `Chart of ${chart.title}`, (range) => chartFigure(chart, state, range));
      plots.set(key, plot);
      grid.append(h("figure", chartCaption(chart, plot), plot.element));
    }
    const showMore = () => ((limit += CHARTS_AT_A_TIME), layOut());
    patch(more, charts.length > limit && button(`More charts (${charts.length - limit})`, showMore));
    drawAll();
  };
  const reload = poll(view.signal, async (signal) => {
    const { range } = view.zoom;
    state.reply = await view.source.charts(signal, range);
    if (!range && state.reply.start) view.zoom.reach(state.reply.to_s);
    layOut();
    return view.pause();
  });
  view.zoom.listen((isChosen) => isChosen && reload());

  const mark = (firings) => {
    state.firings = firings;
    drawAll();
  };
  return { element: h("div", grid, more), reload, mark };
}

const legendEntry = (label, colour) => h("span.legend", h("i", { style: `background: var(--${colour})` }), label);

function chartCaption(chart, plot) {
  const labels = Object.values(chart.lines);
  const toggleScale = ({ target }) => {
    chart.isLogarithmic = target.checked;
    plot.draw();
  };
  return h(
    "figcaption",
    h("h3", chart.title),
    chart.unit !== "bytes" && h("span.muted", chart.unit),
    labels.length > 1 && labels.map((label, index) => legendEntry(label, `series-${chart.colours[index]}`)),
    chart.isOwn && h("label.check.muted", h("input", { type: "checkbox", onchange: toggleScale }), "log scale"),
  );
}

function chartFigure(chart, { reply, firings }, range) {
  if (!reply.start) return null;
  const lines = Object.entries(chart.lines).flatMap(([name, label], index) => {
    const series = reply.series.find((one) => one.name === name);
    const colour = themeColour(`series-${chart.colours[index]}`);
    return series ? [{ label, colour, ...visibleColumns(series, reply, range) }] : [];
  });
  const isSize = chart.unit === "bytes";
  const power = isSize ? sizePower(Math.max(0, ...lines.flatMap((line) => line.high))) : 0;
  const format = isSize ? formatBytes : formatNumber;
  const traces = lines.flatMap((line) => bandTraces(line, 1024 ** power, format, range, !chart.isOwn));
  const yaxis = {
    type: chart.isLogarithmic ? "log" : "linear",
    rangemode: chart.isOwn ? "normal" : "tozero",
    ticksuffix: isSize ? ` ${SIZE_UNITS[power]}` : "",
    ticklabelstandoff: 4,
    nticks: 5,
    fixedrange: true,
    zeroline: false,
    gridcolor: themeColour("grid"),
  };
  return {
    data: [...traces, firingTrace(firings, reply.start, range)],
    layout: {
      height: CHART_HEIGHT,
      hovermode: "closest",
      hoverdistance: CHART_HEIGHT,
      yaxis,
      yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
    },
  };
}

/** The columns in `range` and one to each side, so that the value axis fits what is shown. */
function visibleColumns({ low, high }, { from_s, to_s }, [from, to]) {
  const step = (to_s - from_s) / high.length || 1;
  const first = Math.max(0, Math.floor((from - from_s) / step) - 1);
  const end = Math.max(0, Math.ceil((to - from_s) / step) + 1);
  const highs = high.slice(first, end);
  return { x: highs.map((_, index) => from_s + (first + index + 0.5) * step), low: low.slice(first, end), high: highs };
}

function bandTraces({ label, colour, x, low, high }, scale, format, [from, to], fillsToZero) {
  const scaled = (values) => values.map((value) => (value == null ? null : value / scale));
  const hovertext = x.map((seconds, index) => {
    const values = [...new Set([format(low[index]), format(high[index])])].join(" to ");
    return hoverLines(`${label}: ${values}`, `at ${formatOffset(seconds, (to - from) / 500)}`);
  });
  const isLone = high.filter((value) => value != null).length === 1;
  const common = { type: "scatter", mode: isLone ? "markers" : "lines", x, marker: { color: colour } };
  const line = (width) => ({ color: colour, width });
  return [
    {
      ...common,
      y: scaled(low),
      line: line(1),
      hoverinfo: "skip",
      fill: fillsToZero ? "tozeroy" : "none",
      fillcolor: `${colour}1f`,
    },
    {
      ...common,
      y: scaled(high),
      line: line(1.5),
      hoverinfo: "text",
      hovertext,
      fill: "tonexty",
      fillcolor: `${colour}66`,
    },
  ];
}

/** A dotted line for each firing; those that would fall on each other share one. */
function firingTrace(firings, start, [from, to]) {
  const marks = new Map();
  for (const firing of firings) {
    // A rule on the job's state fires just after the last sample.
    const at = secondsBetween(start, firing.time);
    if (at < from || at > to + (to - from) / 100) continue;
    const place = Math.round((100 * (at - from)) / (to - from));
    if (marks.has(place)) marks.get(place).others += 1;
    else marks.set(place, { at: Math.min(at, to), firing, others: 0 });
  }
  const describe = ({ at, firing, others }) =>
    hoverLines(
      firing.rule,
      `fired at ${formatOffset(at)} on ${formatFiredValue(firing)}`,
      others && `and ${others} more`,
    );
  const each = (values) => [...marks.values()].flatMap(values);
  const color = themeColour("firing");
  return {
    type: "scatter",
    name: "firings",
    mode: "lines+markers",
    yaxis: "y2",
    cliponaxis: false,
    x: each(({ at }) => [at, at, null]),
    y: each(() => [0, 1, null]),
    line: { color, width: 1, dash: "dot" },
    marker: { color, symbol: "triangle-down", size: each(() => [0, 10, 0]), opacity: 1, line: { width: 0 } },
    hoverinfo: "text",
    hovertext: each((mark) => [describe(mark), describe(mark), ""]),
  };
}
