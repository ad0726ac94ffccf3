// plotly.js plots over a job's time, which follow its zoom, the window's size and the colour scheme.

const PLOT_CONFIG = {
  displayModeBar: false,
  showTips: false,
  doubleClick: false,
  typesetMath: false,
  showAxisDragHandles: false,
};
const PLOT_MARGIN = { l: 62, r: 14, t: 8, b: 26 };
const LONG_STEPS_S = [15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];

const themeColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** plotly reads tags and entities in every text. It reads `%{…}` only in templates, which are never used. */
const plotText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const hoverLines = (...lines) =>
  lines
    .filter(Boolean)
    .map((line) => plotText(shorten(line, 90)))
    .join("<br>");

let plotlyLoad;

/** Running its 4.6 MB would hold up every page, so its script waits in a template until there is a plot. */
function loadPlotly() {
  plotlyLoad ??= new Promise((resolve) => {
    const script = document.importNode(document.getElementById("chart-library").content.firstElementChild, true);
    script.onload = resolve;
    script.onerror = () => {
      plotlyLoad = null;
      notice("The charts could not be loaded. Reload the page.", "bad");
    };
    document.body.append(script);
    if (!script.src) resolve();
  });
  return plotlyLoad;
}

function timeAxis([from, to], pixels) {
  const least = (to - from) / Math.max(2, pixels / 80);
  const unit = least > 86400 ? 86400 : 1;
  const decade = unit * 10 ** Math.floor(Math.log10(least / unit));
  const decimal = [1, 2, 5, 10].map((factor) => factor * decade).find((step) => step >= least);
  const step = (least > 10 && LONG_STEPS_S.find((step) => step >= least)) || decimal;
  const first = Math.ceil(from / step);
  const tickvals = Array.from({ length: Math.floor(to / step) - first + 1 }, (_, index) => (first + index) * step);
  return {
    range: [from, to],
    tickvals,
    ticktext: tickvals.map((seconds) => formatOffset(seconds, step)),
    gridcolor: themeColour("grid"),
    ticklabelstandoff: 4,
    zeroline: false,
  };
}

class Plot {
  #isDragged = false;

  /** `figure(range, pixels)` gives `{data, layout}`, or null while there is nothing to draw. */
  constructor({ zoom, signal }, label, figure, onVerticalZoom) {
    Object.assign(this, { zoom, signal, figure, onVerticalZoom });
    this.element = h("div.plot", { role: "img", "aria-label": label });
    this.draw = oncePerFrame(() => this.#draw());
    loadPlotly().then(this.draw);
    zoom.listen(this.draw);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", this.draw, { signal });
    const sizes = new ResizeObserver(() => this.element.clientWidth !== this.width && this.draw());
    sizes.observe(this.element);
    signal.addEventListener("abort", () => {
      sizes.disconnect();
      window.Plotly?.purge(this.element);
    });

    // Drawing anew would end a drag that is under way.
    this.element.addEventListener("pointerdown", () => (this.#isDragged = true));
    const release = () => {
      if (this.#isDragged && this.isStale) this.draw();
      this.#isDragged = false;
    };
    for (const type of ["pointerup", "pointercancel"]) addEventListener(type, release, { signal, capture: true });
  }

  #draw() {
    this.isStale = this.#isDragged;
    this.width = this.element.clientWidth;
    if (this.#isDragged || this.signal.aborted || !this.width || !window.Plotly) return;
    const pixels = this.width - PLOT_MARGIN.l - PLOT_MARGIN.r;
    const figure = this.figure(this.zoom.shown, pixels);
    if (!figure) return;
    const font = { family: getComputedStyle(document.body).fontFamily, size: 11, color: themeColour("muted") };
    const layout = {
      width: this.width,
      margin: { ...PLOT_MARGIN },
      font,
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      showlegend: false,
      hoverlabel: {
        align: "left",
        bgcolor: themeColour("card"),
        bordercolor: themeColour("line"),
        font: { ...font, size: 12, color: themeColour("text") },
      },
      xaxis: timeAxis(this.zoom.shown, pixels),
      ...figure.layout,
    };
    const isNew = !this.element.on;
    Plotly.react(this.element, figure.data, layout, PLOT_CONFIG);
    if (isNew) this.#listen();
  }

  #listen() {
    this.element.on("plotly_relayout", (change) => {
      const rangeOf = (axis) =>
        `${axis}.range[0]` in change && [change[`${axis}.range[0]`], change[`${axis}.range[1]`]];
      if (rangeOf("yaxis")) this.onVerticalZoom?.(rangeOf("yaxis"));
      if (rangeOf("xaxis")) this.zoom.choose(rangeOf("xaxis"));
    });
    this.element.on("plotly_doubleclick", () => this.zoom.choose(null));
  }
}
