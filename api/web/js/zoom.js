// The stretch of a job's time that its timeline and charts show, in seconds since its start.

const NARROWEST_S = 0.0001;

class Zoom {
  /** Null for the whole job, however long that grows. */
  range = null;
  end = 0;
  #listeners = [];

  get shown() {
    return this.range ?? [0, Math.max(this.end, NARROWEST_S)];
  }

  /** `listener` is told whether the user chose a range, or the job merely grew. */
  listen(listener) {
    this.#listeners.push(listener);
  }

  reach(end) {
    if (!(end > this.end)) return;
    this.end = end;
    for (const listener of this.#listeners) listener(false);
  }

  /** Keeps the width of `range`, but moves it into the job. */
  choose(range) {
    const width = range ? Math.max(range[1] - range[0], NARROWEST_S) : Infinity;
    const from = range && Math.max(0, Math.min(range[0], this.end - width));
    this.range = width < this.end ? [from, from + width] : null;
    for (const listener of this.#listeners) listener(true);
  }

  /** Moves each end by a share of the width. */
  nudge(fromShare, toShare) {
    const [from, to] = this.shown;
    this.choose([from + fromShare * (to - from), to + toShare * (to - from)]);
  }
}

function zoomControls(zoom) {
  const element = h("div.tools.zoom");
  const draw = () => {
    const control = (symbol, label, ...shares) =>
      button(symbol, () => zoom.nudge(...shares), { "aria-label": label, title: label });
    const [from, to] = zoom.shown;
    const stretch = [from, to].map((seconds) => formatOffset(seconds, (to - from) / 100)).join(" to ");
    patch(
      element,
      h("output.muted", zoom.range ? stretch : "Drag to zoom"),
      control("←", "Earlier", -0.5, -0.5),
      control("→", "Later", 0.5, 0.5),
      control("+", "Zoom in", 0.25, -0.25),
      control("−", "Zoom out", -0.5, 0.5),
      button("Whole job", () => zoom.choose(null)),
    );
  };
  zoom.listen(draw);
  draw();
  return element;
}
