"""Users, mappings, credentials, grants and rules on nodes."""

from conftest import card, press, row, visit
from playwright.sync_api import expect


def user(site, name):
    return next((user for user in site.api("GET", "v1/users")["users"] if user["name"] == name), None)


def test_a_user_is_added_mapped_and_removed(site, page):
    visit(page, site, "admin")
    dialog = page.get_by_role("dialog")
    press(page, "Add a user…")
    dialog.get_by_label("Name", exact=True).fill("ana")
    dialog.get_by_label("E-mail").fill("ana@example.org")
    dialog.get_by_label("Groups").fill("lab, staff")
    dialog.get_by_label("Runs as").fill("ana")
    press(dialog, "Save")
    expect(dialog.get_by_role("alert")).to_have_text("Write each mapping as NODES = ACCOUNT, not: ana")
    dialog.get_by_label("Runs as").fill("* = ana\ngpu-* = guest")
    press(dialog, "Save")
    expect(row(page, "ana@").locator(".chip")).to_have_text(["lab", "staff", "* → ana", "gpu-* → guest"])
    added = {
        "name": "ana",
        "admin": False,
        "groups": ["lab", "staff"],
        "email": "ana@example.org",
        "accounts": {"*": "ana", "gpu-*": "guest"},
    }
    assert user(site, "ana") == added

    press(page, "Add a user…")
    dialog.get_by_label("Name", exact=True).fill("ana")
    press(dialog, "Save")
    expect(dialog.get_by_role("alert")).to_have_text("There is already a user ana.")
    page.keyboard.press("Escape")

    press(row(page, "ana@"), "Edit…")
    dialog.get_by_label("Administrator").check()
    press(dialog, "Save")
    expect(row(page, "ana@")).to_contain_text("administrator")
    assert user(site, "ana") == {**added, "admin": True}

    press(row(page, "ana@"), "Remove…")
    press(dialog, "Remove")
    expect(row(page, "ana@")).to_have_count(0)
    assert user(site, "ana") is None


def test_a_user_makes_and_revokes_credentials(site, page):
    visit(page, site, "account", site.add_user("ana"))
    page.get_by_label("Label").fill("laptop")
    press(page, "Create")
    token = page.locator(".secret code").inner_text()
    assert site.api("GET", "v1/me", token=token)["name"] == "ana"
    press(row(page, "laptop"), "Revoke…")
    press(page.get_by_role("dialog"), "Revoke")
    expect(row(page, "laptop")).to_have_count(0)
    assert site.request("GET", "v1/me", token=token)[0] == 401

    page.get_by_label("Label").fill("robot")
    page.get_by_label("Kind").select_option("certificate")
    press(page, "Create")
    with page.expect_download() as download:
        press(page, "Save the certificate and key")
    assert download.value.suggested_filename == "ana.pem"
    assert "-----BEGIN CERTIFICATE-----" in download.value.path().read_text()


def test_rules_on_nodes_are_checked_added_and_removed(site, page):
    page.refusals.update([400, 422])
    visit(page, site, "admin")
    rules = card(page, "Rules on nodes")
    rules.get_by_label("New rule").fill("noisy => drain")
    press(rules, "Add the rule")
    expect(rules.get_by_role("alert")).to_contain_text("silent")
    rules.get_by_label("New rule").fill("silent => drain")
    press(rules, "Add the rule")
    expect(row(rules, "silent => drain")).to_be_visible()
    assert [rule["rule"] for rule in site.api("GET", "v1/node-rules")["rules"]] == ["silent => drain"]
    press(rules, "Remove")
    expect(rules).to_contain_text("No rules.")


def test_a_shared_job_is_seen_but_not_controlled(site, page):
    page.refusals.add(404)
    ana, ben = site.add_user("ana"), site.add_user("ben", groups=["lab"])
    job = site.submit("--", "sh", "-c", site.gate("end"), token=ana)
    site.wait_for_state(job, "running")
    visit(page, site, f"jobs/{job}", ben)
    expect(page.get_by_role("heading", name="No such job")).to_be_visible()

    visit(page, site, f"jobs/{job}", ana)
    press(page, "Share…")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("User or group").select_option("group")
    dialog.get_by_label("Name").fill("lab")
    press(dialog, "Share")
    expect(dialog.locator("td")).to_have_text(["group:lab", "read", "Remove"])

    visit(page, site, f"jobs/{job}", ben)
    expect(page.locator(".summary button")).to_have_text(["Download…"])
