// A job's page. Its parts share a view: `{job, source, signal, zoom, pause, reload}`.

function showJob({ root, signal }, source) {
  const view = { source, signal, zoom: new Zoom() };
  view.pause = () => (source.isLive && !hasEnded(view.job) ? POLL_MS : Infinity);
  let parts;
  root.append(empty("Loading…"));

  view.reload = poll(signal, async (signal) => {
    const before = view.job;
    try {
      view.job = await source.job(signal);
    } catch (error) {
      if (before || (error.status !== 404 && error.status !== 400)) throw error;
      root.replaceChildren(pageHead("No such job"), empty(error.message));
      return Infinity;
    }
    // A rerun opens a job whose streams have ended, so the page starts afresh.
    if (before && hasEnded(before) && before.ended !== view.job.ended) return showRoute();
    parts ??= layOutJob(root, view);
    setTitle(view.job.name);
    for (const part of parts) {
      part.update?.();
      if (before && before.state !== view.job.state) part.reload?.();
    }
    return source.isLive && hasEnded(view.job) ? IDLE_POLL_MS : view.pause();
  });
}

/** A part has an `element`; and may have `update`, for a newer `view.job`, and `reload`, for a change of state. */
function layOutJob(root, view) {
  const summary = jobSummary(view);
  const app = jobApp(view);
  const outputs = jobOutputs(view);
  const why = jobWhy(view);
  const charts = jobCharts(view);
  const timeline = jobTimeline(view);
  const tree = jobTree(view);
  const advice = jobAdvice(view);
  const programs = jobPrograms(view);
  const metrics = jobMetrics(view);
  const firings = jobFirings(view, charts.mark);
  const reloadProcesses = poll(view.signal, async (signal) => {
    const processes = new Processes(await view.source.timeline(signal));
    timeline.show(processes);
    tree.show(processes);
    return view.pause();
  });

  root.replaceChildren(
    ...present([
      summary.element,
      h("div.columns.app", app.element, outputs.element),
      why.element,
      card("Over time", [timeline.element, charts.element], zoomControls(view.zoom)),
      h("div.columns", advice.element, programs.element, metrics.element, firings.element),
      tree.element,
      view.job.request && jobLogs(view),
      view.source.isLive && jobEvents(view),
    ]),
  );
  return [summary, app, outputs, why, charts, advice, programs, metrics, { reload: reloadProcesses }];
}
