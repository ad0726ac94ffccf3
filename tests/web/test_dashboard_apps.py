"""Applications as a scientist uses them, and the administration of templates and clusters."""

import subprocess
from pathlib import Path

from conftest import REPOSITORY, XJOB, card, press, row, visit, wait_for
from playwright.sync_api import expect

TUTORIAL = Path("/usr/share/doc/hmmer/examples/tutorial")
MARKUP = "<img src=x onerror=alert(1)>"
SERVICE = f"""name = "my-service"
title = "{MARKUP}"
help = "{MARKUP}"

[parameters]
note = {{ label = "Note {MARKUP}", multiline = true }}
mode = {{ type = "choice", label = "Mode", choices = ["slow", "{MARKUP}"], required = true }}
loud = {{ type = "boolean", label = "Loud", default = true }}

[site]
word = "usual"

[job]
command = ["sh", "{{script}}", "{{{{site.word}}}}", "{{{{note}}}}", "{{{{mode}}}}", "{{{{loud}}}}"]
script = '''
echo "$@"
for _ in $(seq 600); do {XJOB} param get stop 2>/dev/null && break; sleep 0.1; done
'''

[actions.stop]
label = "Stop"
set.stop = "at {{{{step}}}}"
parameters.step = {{ type = "integer", label = "Step", min = 1, required = true }}
"""


def hits(text: str) -> list[str]:
    return [line for line in text.splitlines() if not line.startswith("#")]


def saved(page, scope, name: str) -> Path:
    with page.expect_download() as download:
        press(scope, name)
    return download.value.path()


def test_a_search_is_submitted_from_its_form_and_its_hits_are_saved(site, page, tmp_path):
    site.cli("app", "import", REPOSITORY / "examples/hmmer/hmmer.toml")
    profiles, sequences = tmp_path / "my profiles.hmm", TUTORIAL / "globins45.fa"
    # Over 1 MiB, so that it goes in slices.
    profiles.write_bytes((TUTORIAL / "Pkinase.hmm").read_bytes() * 9 + (TUTORIAL / "globins4.hmm").read_bytes())
    serial = ["hmmsearch", "-o", "/dev/null", "-E", "1e-40", "--tblout", "/dev/stdout", profiles, sequences]
    expected = hits(subprocess.run(serial, capture_output=True, text=True, check=True).stdout)
    assert 0 < len(expected) < 45

    visit(page, site, "apps", site.add_user("ana"))
    page.get_by_role("link", name="Search sequences with profile HMMs").click()
    expect(card(page, "About").get_by_role("img")).to_have_js_property("naturalWidth", 420)
    page.get_by_label("Profiles").set_input_files(profiles)
    page.get_by_label("Tasks").fill("0")
    press(page, "Submit")
    expect(page.get_by_label("Sequences")).to_have_accessible_description("This is required.")
    expect(page.get_by_label("Sequences")).to_be_focused()
    expect(page.get_by_label("Tasks")).to_have_accessible_description("This must be from 1 to 1000.")
    assert not any("uploads" in url for url in page.requested)

    page.get_by_label("Sequences").set_input_files(sequences)
    page.get_by_label("Tasks").fill("2")
    page.get_by_label("Largest E-value").fill("1e-40")
    press(page, "Submit")
    expect(page.get_by_role("heading", name="hmmer-merge")).to_be_visible()
    expect(row(card(page, "Application"), "hmmer-search")).to_contain_text("2 of 2 tasks")
    assert hits(saved(page, row(card(page, "Output files"), "hits.tbl"), "Save").read_text()) == expected


def test_text_stays_text_and_an_action_reaches_the_job(ui, page, tmp_path):
    (tmp_path / "service.toml").write_text(SERVICE)
    ui.cli("app", "import", "service.toml")
    visit(page, ui, "apps")
    page.get_by_role("link", name=MARKUP).click()
    expect(card(page, "About").locator("p")).to_have_text(MARKUP)
    page.get_by_label(f"Note {MARKUP}").fill("$(id) <b>")
    page.get_by_label("Mode").select_option(MARKUP)
    page.get_by_label("Loud").uncheck()
    press(page, "Submit")
    expect(page.locator(".log")).to_contain_text(f"usual $(id) <b> {MARKUP} false")

    press(card(page, "Application"), "Stop…")
    dialog = page.get_by_role("dialog")
    press(dialog, "Do it")
    expect(dialog.get_by_label("Step")).to_have_accessible_description("This is required.")
    dialog.get_by_label("Step").fill("7")
    press(dialog, "Do it")
    expect(page.locator(".log")).to_contain_text("at 7")
    expect(page.locator(".summary .badge")).to_have_text("done")
    expect(card(page, "Application").get_by_role("button")).to_have_count(0)


def test_a_template_is_imported_exported_and_removed(site, page, tmp_path):
    page.refusals.add(400)
    visit(page, site, "admin")
    apps, dialog, file = card(page, "Applications"), page.get_by_role("dialog"), tmp_path / "any.toml"
    press(apps, "Import a template…")
    file.write_text(SERVICE.replace("{{mode}}", "{{made}}"))
    dialog.get_by_label("Template").set_input_files(file)
    press(dialog, "Import")
    expect(dialog.get_by_role("alert")).to_contain_text("line 14, column 60: there is no parameter `made`")
    file = tmp_path / "windows.toml"
    file.write_text(SERVICE, encoding="utf-8-sig", newline="\r\n")
    dialog.get_by_label("Template").set_input_files(file)
    press(dialog, "Import")
    assert saved(page, row(apps, "my-service"), "Export").read_bytes() == file.read_bytes()
    press(apps, "Remove…")
    press(dialog, "Remove")
    expect(apps).to_contain_text("No applications.")


def test_a_cluster_is_added_edited_used_and_removed(site, page, tmp_path):
    page.refusals.add(400)
    site.api("POST", "v1/apps", {"source": SERVICE})
    visit(page, site, "admin")
    clusters, dialog = card(page, "Clusters"), page.get_by_role("dialog")
    press(clusters, "Add a cluster…")
    dialog.get_by_label("Name", exact=True).fill("far")
    dialog.get_by_label("Driver", exact=True).fill("spoon")
    press(dialog, "Save")
    expect(dialog.get_by_role("alert")).to_contain_text("spoon")
    dialog.get_by_label("Driver", exact=True).fill("fork")
    dialog.get_by_text("More settings").click()
    dialog.get_by_label("Jobs may run as root").check()
    dialog.get_by_label("Shared folder").fill(str(tmp_path / "shared"))
    dialog.get_by_label("Attributes").fill('Cores = 64\nRack = "7"\nRoom = cellar')
    press(dialog, "Save")
    expect(row(clusters, "far").locator(".badge")).to_have_text("up")
    added = site.api("GET", "v1/clusters/far")["settings"]
    assert added["attributes"] == {"Cores": 64, "Rack": "7", "Room": "cellar"}

    press(row(clusters, "far"), "Edit…")
    dialog.get_by_label("paths and versions").fill("my-service.word = its own")
    press(dialog, "Save")
    expect(dialog).to_have_count(0)
    assert site.api("GET", "v1/clusters/far")["settings"] == {**added, "apps": {"my-service": {"word": "its own"}}}

    visit(page, site, "apps/my-service")
    page.get_by_label("Mode").select_option("slow")
    page.get_by_label("Run on").select_option("far")
    press(page, "Submit")
    expect(page.locator(".log")).to_contain_text("its own slow true")
    batch = wait_for(lambda: site.api("GET", "v1/jobs/last")["batch"]["id"])
    expect(page.locator(".facts").first).to_contain_text(f"ClusterfarBatch job{batch}")
    site.cli("cancel", "last")

    visit(page, site, "admin")
    press(row(clusters, "far"), "Remove…")
    press(dialog, "Remove")
    expect(clusters).to_contain_text("No clusters.")
