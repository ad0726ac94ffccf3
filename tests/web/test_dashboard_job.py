"""A job's page, from the server and as a report."""

import re

import pytest
from conftest import XJOB, card, press, row, visit
from playwright.sync_api import expect

TRAINING = f"""
echo starting; echo careful >&2
for loss in 8 4 2 1; do {XJOB} metric set loss $loss.5; sleep 0.1; done
"""
MARKUP = '<a href="//localhost:1/">%{x}</a><img src=x onerror=alert(1)>&amp;</script><!--<script>'


def plot(page, label):
    return page.get_by_role("img", name=label, exact=True)


def timeline(page):
    return plot(page, "Timeline of processes")


def drawn(plot, expression):
    """What plotly was given, as an expression in `data` and `layout`."""
    plot.locator("svg").first.wait_for()
    return plot.evaluate(f"({{data, layout}}) => {expression}")


def drag(page, plot, from_share, to_share):
    area = plot.locator(".nsewdrag")
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    y = box["y"] + box["height"] / 2
    page.mouse.move(box["x"] + box["width"] * from_share, y)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * to_share, y, steps=4)
    page.mouse.up()


def hover(plot, mark):
    """plotly lays a pane over its marks, and hears the pointer on that."""
    mark.hover(force=True)
    return plot.locator(".hovertext")


def wait_for_range(page, expected):
    script = """([from, to]) => [...document.querySelectorAll(".plot")].every(({layout}) =>
        Math.abs(layout.xaxis.range[0] - from) + Math.abs(layout.xaxis.range[1] - to) < (to - from) / 25)"""
    page.wait_for_function(script, arg=expected)


def open_report(page, service, job):
    service.cli("trace", job, "-o", "report.html")
    page.context.set_offline(True)
    page.goto((service.folder / "report.html").as_uri())


def open_live(page, service, job):
    visit(page, service, f"jobs/{job}")


in_both_forms = pytest.mark.parametrize("open_job", [open_live, open_report])


@in_both_forms
def test_an_ended_job_is_shown_whole(site, page, open_job):
    flags = ["--name", "train", "--cpus", "3", "--mem", "1G", "--time", "1h", "--on", "loss < 2"]
    job = site.submit("--wait", *flags, "--", "sh", "-c", TRAINING + "exit 3", check=False)
    open_job(page, site, job)
    expect(page.locator(".title")).to_have_text(re.compile("^trainfailed.*3"))
    expect(page.locator(".branch strong")).to_have_text(["sh", *[XJOB.name[:15], "sleep"] * 4])
    expect(timeline(page).locator(".bars .point")).to_have_count(9)
    expect(page.locator(".charts h3")).to_have_text(["CPU", "Memory", "I/O so far", "loss"])
    expect(page.locator(".log")).to_contain_text("starting")
    expect(page.locator(".log .stderr")).to_have_text("careful")
    expect(row(card(page, "Metrics"), "loss")).to_contain_text("1.5")

    loss = plot(page, "Chart of loss")
    assert drawn(loss, "[...new Set(data[1].y)].filter(Boolean)") == [8.5, 4.5, 2.5, 1.5]
    expect(row(card(page, "Firings"), "loss < 2")).to_contain_text("1.5")
    expect(hover(loss, loss.locator(".point").nth(1))).to_have_text(re.compile(r"^loss < 2fired at .* on 1\.5$"))
    dropped_at = drawn(loss, "data[0].x[data[0].y.indexOf(1.5)]")
    assert drawn(loss, "data.at(-1).x[0]") == pytest.approx(dropped_at, abs=drawn(loss, "layout.xaxis.range[1]") / 200)

    advice = card(page, "Requested and used")
    expect(advice.locator("td:nth-child(2)")).to_have_text(["3", "1.0 GiB", "1h 00m"])
    expect(advice.locator("code")).to_have_text(site.api("GET", f"v1/jobs/{job}/advice")["suggested"]["flags"])

    press(page, "Children of sh")
    expect(page.locator(".branch strong")).to_have_text(["sh"])

    end = drawn(timeline(page), "layout.xaxis.range[1]")
    drag(page, timeline(page), 0.25, 0.5)
    wait_for_range(page, [end / 4, end / 2])
    press(page, "Later")
    wait_for_range(page, [end * 3 / 8, end * 5 / 8])
    press(page, "Whole job")
    wait_for_range(page, [0, end])

    if open_job is open_report:
        expect(page.locator("a, .summary button")).to_have_count(0)
        assert page.requested == [page.url]


def test_zooming_asks_for_finer_columns(ui, page):
    visit(page, ui, f"jobs/{ui.run('--', 'sh', '-c', TRAINING)}")
    loss = plot(page, "Chart of loss")
    end = drawn(loss, "layout.xaxis.range[1]")
    with page.expect_response(re.compile("charts.*from_s")) as response:
        drag(page, loss, 0.5, 0.75)
    finer = response.value.json()
    assert [finer["from_s"], finer["to_s"]] == pytest.approx([end / 2, end * 3 / 4], abs=end / 100)
    script = "([plot, from]) => plot.data[0].x.length === 600 && plot.data[0].x[0] > from"
    page.wait_for_function(script, arg=[loss.element_handle(), finer["from_s"]])


def test_a_running_job_is_followed_and_steered(site, page):
    page.refusals.update([400, 422])
    script = f"trap 'echo got USR1; {XJOB} metric set heard 1' USR1; echo ready; {site.gate('end')}"
    job = site.submit("--on", "heard > 0", "--", "sh", "-c", script)
    visit(page, site, f"jobs/{job}")
    state, dialog = page.locator(".title .badge"), page.get_by_role("dialog")
    expect(page.locator(".log")).to_have_text("ready")
    timeline(page).locator("svg").first.wait_for()
    press(page, "Zoom in")
    zoomed = page.locator(".zoom output").inner_text()

    press(card(page, "Process tree").locator("tbody tr").first, "Signal…")
    dialog.get_by_label("Signal").fill("NOISE")
    press(dialog, "Send")
    expect(dialog.get_by_role("alert")).to_contain_text("not a signal")
    dialog.get_by_label("Signal").fill("USR1")
    press(dialog, "Send")
    expect(page.locator(".log")).to_have_text("ready got USR1")
    expect(card(page, "Firings")).to_contain_text("heard > 0")
    expect(plot(page, "Chart of heard")).to_be_visible()
    expect(page.locator(".zoom output")).to_have_text(zoomed)

    press(page, "Suspend")
    expect(state).to_have_text("suspended")
    press(page, "Resume")
    expect(state).to_have_text("running")
    press(page, "Cancel…")
    press(dialog, "Cancel the job")
    expect(state).to_have_text("cancelled")
    page.get_by_text("Events", exact=True).click()
    expect(row(page.locator("details"), "unit_ended")).to_contain_text("cancelled: true")

    site.open_gate("end")
    press(page, "Rerun…")
    press(dialog, "Rerun")
    expect(state).to_have_text("done")
    expect(page.locator(".log")).to_contain_text(re.compile(r"unit 1\s*ready"))


def test_a_waiting_job_says_why(site, page):
    job = site.submit("--cpus", "64", "--require", 'Name == "<b>" || Name == "n2"', "--", "true")
    visit(page, site, f"jobs/{job}")
    expect(page.locator(".title .badge")).to_have_text("submitted")
    expect(page.locator(".reason")).to_contain_text("64")
    expect(card(page, "Process tree")).to_contain_text("None has started.")
    why = card(page, "Why it waits")
    expect(row(why, "<b>").locator("td")).to_have_text(['Name == "<b>" || Name == "n2" is false', "1", "n1"])
    site.add_node("n2")
    site.cli("update", job, "--cpus", "1")
    expect(page.locator(".title .badge")).to_have_text("done")
    expect(why).to_be_hidden()


def test_output_resumes_without_repeats_after_the_tab_was_hidden(site, page):
    job = site.submit("--", "sh", "-c", f"echo one; {site.gate('two')}; echo two")
    visit(page, site, f"jobs/{job}")
    expect(page.locator(".log")).to_have_text("one")
    hide = """hidden => {
        Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    with page.expect_event("requestfailed", lambda request: "/logs" in request.url):
        page.evaluate(hide, True)
    site.open_gate("two")
    site.wait_for_state(job, "done")
    page.evaluate(hide, False)
    expect(page.locator(".log")).to_have_text("one two")


def test_long_output_keeps_only_its_end(site, page):
    job = site.submit("--", "sh", "-c", f"echo ready; {site.gate('flood')}; seq 300000")
    visit(page, site, f"jobs/{job}")
    expect(page.locator(".log")).to_have_text("ready")
    site.open_gate("flood")
    page.wait_for_function("() => document.querySelector('.log').textContent.endsWith('\\n300000\\n')")
    assert len(page.locator(".log").text_content()) <= 400_000
    expect(card(page, "Output")).to_contain_text("Only the end is shown")


def test_a_trace_is_downloaded(ui, page):
    job = ui.run("--", "true")
    visit(page, ui, f"jobs/{job}")
    press(page, "Download…")
    page.get_by_label("Format").select_option("parquet")
    with page.expect_download() as download:
        press(page, "Download")
    assert download.value.suggested_filename.endswith(".parquet")
    assert download.value.path().read_bytes()[:4] == b"PAR1"


@in_both_forms
def test_markup_in_names_and_output_stays_text(site, page, open_job):
    script = f"""
        printf '<b>%%{{y}}</b>' >/proc/$$/comm; echo "$1"
        {XJOB} metric add size --type float --measured-in '<i>m</i>' --description "$1"; {XJOB} metric set size 1
        {XJOB} metric set phase "$1"; sleep 0.3; :"""
    (site.folder / "s").write_text(script)
    rule = "phase != '<b>%{x}</b>'"
    job = site.submit("--wait", "--name", MARKUP, "--tag", MARKUP, "--on", rule, "--", "sh", "s", MARKUP)
    open_job(page, site, job)
    for selector in ["h1", ".facts .chip", ".log"]:
        expect(page.locator(selector)).to_have_text(MARKUP)
    expect(page).to_have_title(f"{MARKUP} · xjob")
    expect(row(card(page, "Metrics"), "size").locator("td")).to_have_text(["size", "1 <i>m</i>", MARKUP])
    expect(page.locator(".branch strong").first).to_have_text("<b>%{y}</b>")
    expect(timeline(page).locator(".bartext").first).to_have_text("<b>%{y}</b>")

    label = hover(timeline(page), timeline(page).locator(".bars .point path").first)
    expect(label).to_contain_text("<b>%{y}</b> · pid")
    expect(label).to_contain_text(MARKUP[:70])
    size = plot(page, "Chart of size")
    label = hover(size, size.locator(".point").nth(1))
    expect(label).to_contain_text(rule)
    expect(label).to_contain_text(MARKUP[:60])
    expect(page.locator("main :is(img, b, script), .plot a")).to_have_count(0)

    if open_job is open_live:
        page.get_by_role("link", name="Jobs", exact=True).click()
        expect(page.locator("tbody a")).to_have_text([MARKUP, MARKUP])


def test_ten_thousand_processes_are_drawn_in_part(ui, page, known):
    job = ui.run("--tracker", "ptrace", "--", known, "storm", "10000", "0")
    visit(page, ui, f"jobs/{job}")
    tree = card(page, "Process tree")
    expect(tree).to_contain_text("10,001 processes")
    expect(tree.locator(".branch strong")).to_have_count(101)
    press(tree, "9,900 more")
    expect(tree.locator(".branch strong")).to_have_count(201)
    labels = drawn(timeline(page), "data[0].hovertext")
    assert len(labels) <= 1000
    assert sum(int(many[1]) if (many := re.match(r"(\d+) processes", label)) else 1 for label in labels) == 10_001

    last = ui.api("GET", f"v1/jobs/{job}/timeline")["processes"]["pid"][-1]
    tree.get_by_label("Find a process").fill(str(last))
    expect(tree.locator("tbody tr")).to_have_count(1)
    tree.get_by_title("Show it on the timeline").click()
    script = "([plot, pid]) => plot.data[0].hovertext.some((text) => text.includes(`pid ${pid} `))"
    page.wait_for_function(script, arg=[timeline(page).element_handle(), last])
