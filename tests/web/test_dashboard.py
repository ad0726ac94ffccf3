"""Signing in, and the pages of jobs, nodes and usage."""

import re

from conftest import ACCOUNT, press, row, visit
from playwright.sync_api import expect


def names(page):
    return page.locator("td.name")


def test_only_a_valid_token_signs_in(site, page):
    page.refusals.add(401)
    token = site.add_user("ana")
    page.goto(f"{site.url}/#/nodes")
    page.get_by_label("Token").fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("token")
    expect(page.locator("nav a")).to_have_count(0)

    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    expect(names(page)).to_have_text(["n1"])
    expect(page.locator("nav a")).to_have_text(["Jobs", "Applications", "Nodes", "Usage", "Account"])
    expect(page.get_by_role("button", name="Drain")).to_have_count(0)

    page.reload()
    expect(page.locator("#who")).to_contain_text("ana")
    press(page, "Sign out")
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.evaluate("localStorage.length") == 0


def test_a_removed_user_is_signed_out(site, page):
    page.refusals.add(401)
    visit(page, site, "jobs", site.add_user("ana"))
    site.api("DELETE", "v1/users/ana")
    expect(page.get_by_role("alert")).to_have_text("You are no longer signed in.")


def test_the_link_of_xjob_ui_signs_in_and_leaves_the_address(ui, page):
    page.goto(f"{ui.link}&ca=ignored")
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    expect(page.locator("nav a")).to_have_text(["Jobs", "Applications", "Nodes", "Usage"])
    assert page.url == f"{ui.url}/#/jobs"
    assert page.context.cookies() == []


def test_jobs_are_searched_filtered_and_paged(ui, page):
    ui.run("--name", "broken", "--tag", "nightly", "--", "sh", "-c", "exit 3", check=False)
    for number in range(51):
        ui.run("--name", f"step-{number:02}", "--", "true")
    visit(page, ui, "jobs")
    expect(names(page)).to_have_text([f"step-{number:02}" for number in range(50, 0, -1)])
    press(page, "Older")
    expect(names(page)).to_have_text(["step-00", "broken"])
    expect(page.get_by_role("button", name="Older")).to_be_disabled()

    page.get_by_label("Search").fill("step-2")
    expect(names(page)).to_have_text([f"step-{number}" for number in range(29, 19, -1)])
    page.get_by_label("State").select_option("failed")
    expect(page.get_by_text("No job matches.")).to_be_visible()
    page.get_by_label("Search").fill("")
    expect(row(page, "broken")).to_contain_text("failed exit 3")

    page.reload()
    expect(names(page)).to_have_text(["broken"])
    page.get_by_role("link", name="nightly").click()
    expect(page.get_by_label("Tag")).to_have_value("nightly")
    expect(names(page)).to_have_text(["broken"])


def test_the_list_is_live_and_keeps_focus_and_selection(ui, page):
    first = ui.run("--name", "first", "--", "true")
    visit(page, ui, "jobs")
    page.get_by_text(first).dblclick()
    ui.start("run", "--quiet", "--name", "second", "--", "sh", "-c", ui.gate("end"))
    expect(row(page, "second")).to_contain_text("running")
    assert page.evaluate("getSelection().toString().trim()") == first

    page.get_by_role("link", name="second").focus()
    ui.open_gate("end")
    expect(row(page, "second")).to_contain_text("done")
    expect(page.get_by_role("link", name="second")).to_be_focused()


def test_a_node_shows_its_work_and_is_drained(site, page):
    job = site.submit("--cpus", "3", "--mem", "1G", "--", "sh", "-c", site.gate("end"))
    site.wait_for_state(job, "running")
    site.add_node("n2", "--gpus", "2")
    site.cli("reserve", "create", "--cpus", "2", "--gpus", "1")
    visit(page, site, "nodes")
    node = row(page, "n1")
    cells = ["n1", "up", "3 of 4", "1 used, 1 free", "0 used, 4 free", "1.0 GiB of 4.0 GiB", job]
    expect(node.locator("td")).to_contain_text(cells)
    expect(row(page, "n2").locator("td")).to_contain_text(["n2", "0 of 4", "2", "0 used, 2 free", "0 of 2"])
    expect(page.get_by_text("2 of 2 up, 3 CPUs free")).to_be_visible()
    press(node, "Drain")
    expect(node.locator(".badge")).to_have_text("draining")
    assert site.api("GET", "v1/nodes")["nodes"][0]["drained"]
    press(node, "Resume")
    expect(node.locator(".badge")).to_have_text("up")


def test_usage_is_summed_by_user(site, page, known):
    ana = site.add_user("ana")
    site.submit("--wait", "--", known, "storm", "1", "300", token=ana)
    site.submit("--wait", "--", "false", token=ana, check=False)
    site.submit("--wait", "--", "true")
    visit(page, site, "usage")
    expect(names(page)).to_have_text(["ana", ACCOUNT])
    cells = page.locator("tbody tr").first.locator("td")
    expect(cells).to_contain_text(["ana", "2", "0", "1"])
    expect(cells.nth(6)).to_have_text(re.compile(r"^[3-9]\d\dms$"))
    page.get_by_role("link", name="ana", exact=True).click()
    expect(names(page)).to_have_text(["false", "known"])

    visit(page, site, "usage", ana)
    expect(names(page)).to_have_text(["ana"])


def test_no_page_is_wider_than_a_phone(site, page):
    job = site.submit("--wait", "--name", "long" * 60, "--", "echo", "wide" * 200)
    page.set_viewport_size({"width": 380, "height": 800})
    visit(page, site, "jobs")
    for route in ["jobs", f"jobs/{job}", "nodes", "usage", "admin", "account"]:
        page.goto(f"{site.url}/#/{route}")
        page.locator(".plot svg" if "/" in route else "tbody tr").first.wait_for()
        assert page.evaluate("document.documentElement.scrollWidth") <= 380, route
