// Keeps a part of a page up to date.

const POLL_MS = 2000;
const IDLE_POLL_MS = 10_000;
/** A slow answer is asked for less often, so that one viewer takes at most a fifth of the server's time. */
const REST_PER_WORK = 4;

function untilVisible() {
  return new Promise((resolve) => {
    if (document.hidden) document.addEventListener("visibilitychange", resolve, { once: true });
    else resolve();
  });
}

/**
 * Runs `load(signal)` now, and again after the milliseconds that it returns (by default `POLL_MS`; `Infinity` for
 * never) while the tab is visible, until `pageSignal` aborts. The result runs it at once, dropping a run under way.
 */
function poll(pageSignal, load) {
  let round, timer, complaint;
  const run = async () => {
    round?.abort();
    clearTimeout(timer);
    if (pageSignal.aborted) return;
    round = new AbortController();
    const signal = AbortSignal.any([pageSignal, round.signal]);
    const began = performance.now();
    let pause = POLL_MS;
    try {
      pause = (await load(signal)) ?? POLL_MS;
      complaint?.remove();
      complaint = null;
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof ApiError)) reportError(error);
      if (!error.mayPass) pause = IDLE_POLL_MS;
      const shown = [...document.querySelectorAll(".notice span")].some((span) => span.textContent === error.message);
      if (deservesNotice(error) && !shown) complaint ??= notice(error.message, "bad");
    }
    if (signal.aborted || pause === Infinity) return;
    const again = () => untilVisible().then(() => signal.aborted || run());
    timer = setTimeout(again, Math.max(pause, REST_PER_WORK * (performance.now() - began)));
  };
  queueMicrotask(run);
  return run;
}
