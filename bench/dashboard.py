"""How soon the dashboard has drawn a large job, in Chromium."""

import shutil
import statistics
import sys

from playwright.sync_api import Page, sync_playwright

from api import site

ROUNDS = 5
MILLION = """
import math, time, xjob
loss = xjob.gauge("loss")
for step in range(1_000_000):
    loss.set(math.sin(step / 30_000) + step % 97 / 300)
    step % 1000 or time.sleep(0.005)
"""
# Each returns milliseconds.
OPEN = """async (job) => {
    const began = performance.now(), plots = () => [...document.querySelectorAll('.plot')];
    location.hash = '#/jobs/' + job;
    do await new Promise(requestAnimationFrame);
    while (plots().length < 4 || !plots().every((plot) => plot.querySelector('svg')) || !document.querySelector('.branch'));
    return performance.now() - began;
}"""
ZOOM = """async () => {
    const began = performance.now(), plot = [...document.querySelectorAll('.plot')].at(-1), before = plot.data[0].x;
    document.querySelector('[aria-label="Zoom in"]').click();
    do await new Promise(requestAnimationFrame);
    while (plot.data[0].x.length != 600 || plot.data[0].x[0] <= before[100]);
    return performance.now() - began;
}"""


def visit(page: Page, link: str, job: str) -> tuple[float, float, float]:
    """The first job's page also loads the chart library."""
    page.goto(link)
    page.wait_for_selector("tbody tr")
    first, zoom = page.evaluate(OPEN, job), page.evaluate(ZOOM)
    page.evaluate("location.hash = '#/nodes'")
    page.wait_for_selector(".plot", state="detached")
    return first, page.evaluate(OPEN, job), zoom


def dashboard() -> None:
    commands = {
        "true": ["true"],
        "10,001 processes": [shutil.which("known") or "known", "storm", "10000", "0"],
        "a million samples": [sys.executable, "-c", MILLION],
    }
    print(f"\nUntil a job's page is drawn, ms\n  {'':<20} {'the first':>10} {'later':>10} {'a zoom':>10}")
    with site() as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, job in zip(commands, server.run(list(commands.values())), strict=True):
            times = []
            for _ in range(ROUNDS):
                with browser.new_context() as context:
                    times.append(visit(context.new_page(), f"{server.url}/#token={server.token}", job))
            print(
                f"  {name:<20}",
                *(f"{statistics.median(column):>10.0f}" for column in zip(*times, strict=True)),
                flush=True,
            )
