// A bar for each process. Where they are too many to tell apart, neighbours share a bar until the user zooms in.

const MOST_BARS = 1000;
const MOST_ROWS = 48;
const NAMED_PROGRAMS = 6;
const CHARACTER_PIXELS = 6.8;

function jobTimeline(view) {
  let processes;
  let lanes = null;
  /** A program keeps its colour while the job runs. */
  const colours = new Map();
  const figure = (range, pixels) =>
    processes?.list.length
      ? timelineFigure(processes, colours, range, lanes ?? [0, processes.laneCount], pixels)
      : null;
  const plot = new Plot(view, "Timeline of processes", figure, ([bottom, top]) => {
    const first = Math.min(processes.laneCount - 1, Math.max(0, Math.floor(top)));
    lanes = [first, Math.max(first + 1, Math.min(processes.laneCount, Math.ceil(bottom)))];
    plot.draw();
  });
  view.zoom.listen((isChosen) => {
    if (isChosen && !view.zoom.range) lanes = null;
  });
  const caption = h("figcaption", h("span.muted", "Loading…"));

  const show = (latest) => {
    processes = latest;
    const programs = programsByTime(processes.list);
    const leading = programs.slice(0, NAMED_PROGRAMS);
    for (const name of colours.keys()) if (!leading.includes(name)) colours.delete(name);
    const free = leading
      .map((_, index) => `series-${index}`)
      .filter((colour) => ![...colours.values()].includes(colour));
    for (const name of leading) if (!colours.has(name)) colours.set(name, free.shift());
    patch(
      caption,
      h("h3", "Processes"),
      !programs.length && h("span.muted", "None has started."),
      leading.map((name) => legendEntry(name, colours.get(name))),
      programs.length > leading.length && legendEntry("others", "series-other"),
    );
    view.zoom.reach(processes.end);
    plot.draw();
  };
  return { element: h("figure.timeline", caption, plot.element), show };
}

function programsByTime(processes) {
  const seconds = new Map();
  for (const { name, start, end } of processes) seconds.set(name, (seconds.get(name) ?? 0) + end - start);
  return [...seconds.keys()].sort((one, other) => seconds.get(other) - seconds.get(one));
}

/** Joins the processes of a row that overlap, and those shorter than `grain` that lie within it of each other. */
function joinBars(processes, rowOf, grain) {
  const bars = [];
  const lastOfRow = [];
  for (const process of processes) {
    const row = rowOf(process);
    const last = lastOfRow[row];
    if (last && (process.start < last.end || process.end - last.start < grain)) {
      last.end = Math.max(last.end, process.end);
      last.count += 1;
      if (process.end - process.start > last.longest.end - last.longest.start) last.longest = process;
    } else {
      bars.push((lastOfRow[row] = { row, start: process.start, end: process.end, count: 1, longest: process }));
    }
  }
  return bars;
}

function describeBar({ count, longest: process, start, end }, processes) {
  if (count > 1) {
    const stretch = `${formatOffset(start)} to ${formatOffset(end)}`;
    return hoverLines(
      `${plural(count, "process", "processes")}, such as ${process.name}`,
      stretch,
      "Zoom in to tell them apart",
    );
  }
  const place = processes.units.size > 1 && `unit ${process.unit} on ${processes.units.get(process.unit)?.node}`;
  return hoverLines(
    joinKnown([process.name, `pid ${process.pid}`, place, formatExit(process)]),
    process.command,
    `${formatDuration(end - start)} from ${formatOffset(start)}`,
    `CPU ${formatDuration(process.cpu_s)} · peak memory ${formatBytes(process.peak_memory_bytes)}`,
  );
}

function timelineFigure(processes, colours, [from, to], [firstLane, endLane], pixels) {
  const isShown = ({ start, end, lane }) => end >= from && start <= to && lane >= firstLane && lane < endLane;
  const shown = processes.byStart.filter(isShown);
  const lanesPerRow = Math.ceil((endLane - firstLane) / MOST_ROWS);
  const rowOf = ({ lane }) => Math.floor((lane - firstLane) / lanesPerRow);
  const pixel = (to - from) / pixels;
  let bars = joinBars(shown, rowOf, 0);
  for (let grain = 2 * pixel; bars.length > MOST_BARS; grain *= 1.5) bars = joinBars(shown, rowOf, grain);

  const rows = Math.ceil((endLane - firstLane) / lanesPerRow);
  const rowPixels = Math.max(7, Math.min(22, Math.floor(300 / rows)));
  const left = (bar) => Math.max(from, Math.min(bar.start, to - pixel));
  const length = (bar) => Math.max(1.5 * pixel, Math.min(bar.end, to) - left(bar));
  const label = (bar) => {
    const room = Math.floor(length(bar) / pixel / CHARACTER_PIXELS) - 1;
    return rowPixels >= 16 && room >= 3 && bar.count === 1 ? plotText(shorten(bar.longest.name, room)) : "";
  };
  const palette = new Map([...colours].map(([name, colour]) => [name, themeColour(colour)]));
  const other = themeColour("series-other");
  const trace = {
    type: "bar",
    orientation: "h",
    base: bars.map(left),
    x: bars.map(length),
    y: bars.map(({ row }) => firstLane + (row + 0.5) * lanesPerRow),
    width: 0.86 * lanesPerRow,
    marker: {
      color: bars.map(({ longest }) => palette.get(longest.name) ?? other),
      line: { color: themeColour("card"), width: bars.map((bar) => (length(bar) > 4 * pixel ? 0.5 : 0)) },
    },
    text: bars.map(label),
    textposition: "inside",
    insidetextanchor: "start",
    constraintext: "none",
    textangle: 0,
    textfont: { color: themeColour("on-series"), size: 11 },
    hoverinfo: "text",
    hovertext: bars.map((bar) => describeBar(bar, processes)),
  };
  const isCrowded = processes.laneCount > MOST_ROWS;
  const yaxis = {
    range: [firstLane + rows * lanesPerRow, firstLane],
    fixedrange: !isCrowded,
    showticklabels: isCrowded,
    showgrid: false,
    zeroline: false,
  };
  const height = Math.max(2, rows) * rowPixels + PLOT_MARGIN.t + PLOT_MARGIN.b;
  return { data: [trace], layout: { height, barmode: "overlay", hovermode: "closest", yaxis } };
}
