"""`/metrics` and `/healthz`, with promtool and a real Prometheus."""

import json
import shutil
import signal
import subprocess
from contextlib import suppress
from urllib.parse import urlencode

import pytest
from conftest import wait_for
from deployment import Deployment, free_port
from xjob.client import Refused, Server, Unreachable

JOBS = {"submitted": 1, "running": 1, "suspended": 0, "done": 3, "failed": 2, "cancelled": 1}


@pytest.fixture
def site(tmp_path):
    """It has the jobs that `JOBS` counts."""
    with Deployment(tmp_path, tls=True) as site:
        site.launch()
        site.add_node()
        server = site.admin
        for command in ["true"] * 3 + ["false"] * 2:
            server.wait(server.submit([command]))
        server.submit(["true"], cpus=1000)
        server.cancel(server.submit(["true"], cpus=1000))
        site.wait_for_state(server.submit(["sh", "-c", site.gate("end")], cpus=3), "running")
        wait_for(lambda: 'xjob_node_spool_bytes{node="n1"}' in series(server))
        yield site


def series(server: Server) -> dict[str, float]:
    lines = server.download("/metrics").decode().splitlines()
    return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}


def status_of(server: Server, path: str) -> int | None:
    try:
        server.download(path)
    except Refused as refusal:
        return refusal.status
    except Unreachable:
        return None
    return 200


def test_promtool_has_no_complaint_and_the_figures_are_right(site):
    page = site.admin.download("/metrics")
    checked = subprocess.run(["promtool", "check", "metrics"], input=page, capture_output=True, check=False)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")
    expected = {
        **{f'xjob_jobs{{state="{state}"}}': count for state, count in JOBS.items()},
        'xjob_nodes{state="up"}': 1,
        'xjob_node_cpus{node="n1"}': 4,
        'xjob_node_used_cpus{node="n1"}': 3,
        'xjob_node_memory_bytes{node="n1"}': 4 << 30,
        'xjob_http_requests_total{code="201",operation="submit"}': 8,
        "xjob_catalog_lag_events": 0,
        "xjob_notifier_lag_events": 0,
        "xjob_dropped_records_total": 0,
        "xjob_notifications_dropped_total": 0,
        "xjob_open_streams": 0,
    }
    wait_for(lambda: series(site.admin)["xjob_notifier_lag_events"] == 0)
    found = series(site.admin)
    assert {name: found.get(name) for name in expected} == expected
    assert found["xjob_cpu_seconds_total"] > 0
    wait_for(lambda: series(site.admin)['xjob_node_spool_bytes{node="n1"}'] > 0)
    with site.admin.events("last") as events:
        next(events)
        assert series(site.admin)["xjob_open_streams"] == 1
    wait_for(lambda: series(site.admin)["xjob_open_streams"] == 0)


def test_prometheus_scrapes_it_over_tls_with_a_token(site):
    site.add_user("prometheus", accounts={})
    (site.folder / "token").write_text(site.credential("prometheus")["secret"] + "\n")
    scrape = {
        "job_name": "xjob",
        "scheme": "https",
        "scrape_interval": "1s",
        "authorization": {"credentials_file": "token"},
        "tls_config": {"ca_file": str(site.config_file.with_name("ca.pem"))},
        "static_configs": [{"targets": [site.address.removeprefix("https://")]}],
    }
    (site.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
    address = f"127.0.0.1:{free_port()}"
    site.start_beside(
        "prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", f"--web.listen-address={address}"
    )
    prometheus = Server(f"http://{address}")

    def jobs() -> dict[str, int]:
        with suppress(Unreachable, Refused):
            rows = prometheus.call("GET", f"/api/v1/query?{urlencode({'query': 'xjob_jobs'})}")["data"]["result"]
            return {row["metric"]["state"]: int(row["value"][1]) for row in rows}

    assert wait_for(jobs) == JOBS
    site.open_gate("end")
    wait_for(lambda: jobs() == {**JOBS, "running": 0, "done": 4})
    assert status_of(Server(site.url, token=""), "/metrics") == 401


def test_series_do_not_grow_with_jobs_users_or_paths(site):
    def names_after(numbers) -> set[str]:
        for number in numbers:
            user = site.add_user(f"user{number}")
            job = user.submit(["true"], name=f"name{number}", tags=[f"tag{number}"], cpus=1000)
            paths = [f"/v1/jobs/{job}/status", f"/v1/jobs/none{number}/status", f"/none{number}"]
            assert [status_of(user, path) for path in paths] == [200, 404, 404]
        return set(series(site.admin))

    assert names_after([0]) == names_after(range(1, 30))


def test_health_follows_the_log(tmp_path):
    port = free_port()
    program = shutil.which("nats-server") or "/usr/sbin/nats-server"
    command = [program, "--jetstream", "--addr=127.0.0.1", f"--port={port}", "--store_dir=nats"]
    with Deployment(tmp_path, nats=f"nats://127.0.0.1:{port}") as site:
        nats, nobody = site.start_beside(*command), Server(site.url)
        site.launch()
        assert nobody.call("GET", "/healthz") == {"ok": True}
        job = site.admin.submit(["true"])
        nats.send_signal(signal.SIGINT)
        nats.wait()
        assert status_of(nobody, "/healthz") == 503
        site.start_beside(*command)
        wait_for(lambda: status_of(nobody, "/healthz") == 200)
        site.admin.cancel(job)
        assert series(site.admin)['xjob_jobs{state="cancelled"}'] == 1
