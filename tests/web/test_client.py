"""`xjob.client` against a real server, over TLS."""

import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pyarrow
import pytest
from conftest import ACCOUNT, XJOB, wait_for
from deployment import Deployment, free_port
from receivers import Receiver
from xjob.client import Error, Refused, Server, Unreachable


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("client"), tls=True) as site:
        site.launch()
        site.add_node()
        yield site


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("XJOB_URL", "XJOB_TOKEN", "XJOB_CERTIFICATE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XJOB_HOME", str(tmp_path))
    return tmp_path


@pytest.fixture
def mock():
    with Receiver() as receiver:
        yield receiver


def name_at(server: Server) -> str:
    return server.call("GET", "/v1/me")["name"]


def text_of(pieces) -> str:
    return "".join(piece["text"] for piece in pieces)


def test_importing_the_package_does_not_load_the_client():
    loaded = subprocess.check_output([sys.executable, "-Ic", "import sys, xjob; print(*sys.modules)"], text=True)
    assert {"xjob.client", "ssl", "http"}.isdisjoint(loaded.split())


def test_a_job_is_submitted_with_its_fields_and_awaited(site, tmp_path):
    script = 'echo "$WORD $PWD"; echo oh >&2; exit 3'
    fields = {"name": "a/b ü?", "tags": ["t"], "env": {"WORD": "héllo"}, "directory": tmp_path, "cpus": 2}
    job = site.admin.submit(["sh", "-c", script], **fields)
    status = site.admin.wait(job)
    assert (status["id"], status["state"], status["exit_code"]) == (job, "failed", 3)
    assert site.admin.status("a/b ü?") == status
    view = site.admin.job(job[:8])
    assert (view["name"], view["owner"], view["tags"], view["request"]["cpus"]) == ("a/b ü?", ACCOUNT, ["t"], 2)
    written = {piece["stream"]: piece["text"] for piece in site.admin.logs(job)}
    assert written == {"stdout": f"héllo {tmp_path}\n", "stderr": "oh\n"}
    assert list(site.admin.events(job)) == [json.loads(line) for line in events_by_cli(site, job)]


def events_by_cli(site, job):
    return site.cli("events", "--json", job).stdout.splitlines()


def test_a_wait_times_out_and_a_cancel_ends_the_job(site):
    job = site.admin.submit(["sh", "-c", site.gate("never")])
    site.wait_for_state(job, "running")
    for timeout in (0, 0.1):
        with pytest.raises(TimeoutError, match=f"job {job} is still running"):
            site.admin.wait(job, timeout)
    site.admin.cancel(job)
    assert site.admin.wait(job, 0)["state"] == "cancelled"


def test_a_reservation_is_made_resized_and_released(site):
    server = site.add_user("booker")
    made = server.reserve(name="a/b", duration_s=3600)
    assert made in server.reservations()
    assert server.grow_reservation("a/b", cpus=2)["nodes"][0]["cpus"] == 3
    assert server.shrink_reservation(made["id"], cpus=1)["nodes"][0]["cpus"] == 2
    job = server.submit(["sh", "-c", site.gate("never")], cpus=3, reservation="a/b")
    server.hold(job)
    server.grow_reservation("a/b", cpus=1)
    assert server.status(job)["reason"] == "held"
    server.release(job)
    site.wait_for_state(job, "running")
    server.release_reservation(job, evict=True)
    assert server.wait(job)["state"] != "done"
    assert made["id"] not in [reservation["id"] for reservation in server.reservations()]


def test_a_job_is_submitted_with_what_the_scheduler_reads(site):
    with pytest.raises(Refused, match="require: .*line 2, column 8") as refusal:
        site.admin.submit(["true"], parts=[{"require": "true &&\nCpus > > 1"}])
    assert refusal.value.status == 400
    reservation = site.admin.reserve(cpus=3)["id"]
    wants = {"require": "Cpus == 4", "rank": "-LoadAvg", "priority": 5, "reservation": reservation}
    parts = [{"ranks": 2}, {"command": ["sh", "-c", "echo other $RANK"]}]
    level = {"condition": "Cpus > 0", "otherwise": "vacate", "signal": "USR1", "grace_s": 1}
    command = ["sh", "-c", "echo $RANK of $WORLD_SIZE"]
    job = site.admin.submit(command, **wants, parts=parts, mpi="plain", service_level=level, hold=True)
    view = site.admin.job(job)
    assert view["reason"] == "held"
    assert view["request"].items() >= {**wants, "parts": 2, "ranks": 3, "condition": "Cpus > 0"}.items()
    site.admin.release(job)
    assert sorted(text_of(site.admin.logs(job)).splitlines()) == ["0 of 3", "1 of 3", "other 2"]
    assert site.admin.wait(job)["state"] == "done"
    site.admin.release_reservation(reservation)


def test_threads_share_a_server_and_one_key_makes_one_job(site):
    server = site.add_user("keys")
    with ThreadPoolExecutor(8) as pool:
        keyed = set(pool.map(lambda _: server.submit(["true"], idempotency_key="once ✓"), range(8)))
        drawn = set(pool.map(lambda _: server.submit(["true"]), range(8)))
    assert (len(keyed), len(drawn)) == (1, 8)
    assert {job["id"] for job in server.jobs()} == keyed | drawn


def test_jobs_are_filtered_and_fetched_a_page_at_a_time(site):
    def pages():
        lines = site.admin.download("/metrics").decode().splitlines()
        return sum(int(line.split()[-1]) for line in lines if 'operation="list_jobs"' in line)

    server = site.add_user("pages")
    jobs = [server.submit(["false" if number == 2 else "true"], tags=[f"a&b={number % 2}"]) for number in range(5)]
    assert [server.wait(job)["state"] for job in jobs] == ["done", "done", "failed", "done", "done"]
    before, listed = pages(), server.jobs(limit=2)
    assert (next(listed)["id"], pages() - before) == (jobs[-1], 1)
    assert ([job["id"] for job in listed], pages() - before) == (jobs[-2::-1], 3)
    assert [job["id"] for job in server.jobs(tag="a&b=1", state=None)] == [jobs[3], jobs[1]]
    assert [job["id"] for job in server.jobs(state="failed")] == [jobs[2]]
    assert list(server.jobs(open=True)) == []


def test_firings_are_followed_and_samples_read_as_arrow(site):
    script = f"echo loss=5; {site.gate('fired')}"
    job = site.admin.submit(["sh", "-c", script], patterns=[r"loss=(?P<loss>\d+)"], rules=["loss > 3"])
    with site.admin.firings(job) as firings:
        firing = next(firings)
        assert (firing["job"], firing["rule"], firing["value"]) == (job, "loss > 3", 5)
    assert list(firings) == []
    site.open_gate("fired")
    assert list(site.admin.firings(job, after=firings.position)) == []
    rows = pyarrow.ipc.open_file(site.admin.samples(job)).read_all().select(["metric", "value"]).to_pylist()
    assert {row["value"] for row in rows if row["metric"] == "loss"} == {5}


def test_a_stream_goes_on_from_any_position(site):
    job = site.admin.wait(site.admin.submit(["true"]))["id"]
    stream = site.admin.events(job)
    events, positions = zip(*((event, stream.position) for event in stream), strict=True)
    assert events[0]["kind"] == "job_submitted" and len(set(positions)) == len(events) > 3
    for index, position in enumerate(positions):
        assert tuple(site.admin.events(job, after=position)) == events[index + 1 :]


def test_streams_a_wait_and_a_submission_outlast_a_killed_server(tmp_path):
    with Deployment(tmp_path, tls=True) as site, ThreadPoolExecutor() as pool:
        site.launch()
        site.add_node()
        server, written = site.admin, tmp_path / "written"
        script = f"seq 100; {site.gate('down')}; seq 101 200; touch {written}; {site.gate('up')}; seq 201 300"
        job = server.submit(["sh", "-c", script], patterns=[r"^(?P<n>\d+)$"], rules=["n > 50", "n > 150", "n > 250"])
        streams = [server.events(job), server.firings(job), server.logs(job)]
        firsts = [next(stream) for stream in streams]
        rests, status = [pool.submit(list, stream) for stream in streams], pool.submit(server.wait, job)
        site.kill()
        later = pool.submit(server.submit, ["true"])
        site.open_gate("down")
        wait_for(written.exists)
        site.launch()
        site.open_gate("up")
        events, firings, logs = ([first, *rest.result()] for first, rest in zip(firsts, rests, strict=True))
        assert status.result()["state"] == "done"
        assert text_of(logs) == "".join(f"{number}\n" for number in range(1, 301))
        assert [firing["value"] for firing in firings] == [51, 151, 251]
        assert events == list(server.events(job))
        assert [later.result(), job] == [job["id"] for job in server.jobs()]


def test_a_job_uses_the_server_with_its_own_token(site):
    program = """if True:
        import json, os
        from xjob.client import Refused, Server
        server = Server()
        me = server.call("GET", "/v1/me")
        child = server.wait(server.submit(["true"], name="child"))
        try:
            server.call("POST", "/v1/users/inside/credentials", {})
        except Refused as refusal:
            print(json.dumps([me["name"], me["job"], server.status(me["job"])["state"], child["state"], refusal.status]))
    """
    server = site.add_user("inside")
    job = server.submit([sys.executable, "-Ic", program])
    assert text_of(server.logs(job)) == json.dumps(["inside", job, "running", "done", 403]) + "\n"
    assert server.job("child")["owner"] == "inside"


def test_a_certificate_names_its_user_until_it_is_revoked(site, home, monkeypatch):
    site.add_user("carol")
    issued, file = site.credential("carol", "certificate"), home / "carol.pem"
    file.write_text(issued["secret"])
    server = Server(site.url, certificate=file)
    assert server.job(server.wait(server.submit(["true"]))["id"])["owner"] == "carol"
    subprocess.run([XJOB, "login", site.url, "--certificate", file], check=True)
    assert name_at(Server()) == "carol"
    (home / "login.json").unlink()
    monkeypatch.setenv("XJOB_URL", site.url)
    monkeypatch.setenv("XJOB_CERTIFICATE", str(file))
    assert name_at(Server()) == "carol"
    site.admin.call("DELETE", f"/v1/users/carol/credentials/{issued['id']}")
    with pytest.raises(Refused) as refusal:
        name_at(server)
    assert refusal.value.status == 401


def test_the_environment_comes_before_the_login_and_neither_goes_to_another_server(site, mock, monkeypatch):
    site.add_user("saved")
    subprocess.run([XJOB, "login", site.url], input=site.credential("saved")["secret"], text=True, check=True)
    assert name_at(Server()) == name_at(Server(site.address + "/")) == "saved"
    monkeypatch.setenv("XJOB_URL", mock.url)
    assert Server().call("GET", "/v1/me") is None
    monkeypatch.setenv("XJOB_URL", "")
    monkeypatch.setenv("XJOB_TOKEN", site.token + "\n")
    assert name_at(Server()) == ACCOUNT
    assert Server(mock.url).call("GET", "/v1/me") is None
    assert [request.headers.get("authorization") for request in mock.requests] == [None, None]


def test_a_server_is_trusted_only_by_its_own_authority(site, tmp_path):
    with Deployment(tmp_path, tls=True) as other:
        for url in (site.address, f"{site.address}#{other.url.partition('#')[2]}"):
            with pytest.raises(Error, match="cannot make a safe link") as failure:
                Server(url, token=site.token).submit(["true"])
            assert not isinstance(failure.value, Unreachable)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "no server is named"),
        ({"url": "http://example.invalid"}, "must start with https://"),
        ({"url": "nats://127.0.0.1:1"}, "must start with https://"),
        ({"url": "nats://xjob:secret@127.0.0.1:1"}, "such as https://HOST:PORT"),
        ({"url": "https://"}, "such as https://HOST:PORT"),
        ({"url": "https://localhost:port"}, "not a URL"),
        ({"url": "https://localhost:1#ca=AAAA"}, "#ca= is damaged"),
        ({"url": "https://localhost:1", "token": "secret\r\nHost: a"}, "characters that no token has"),
        ({"url": "https://localhost:1", "certificate": "/nonexistent"}, "cannot read the certificate"),
        ({"url": "https://localhost:1", "certificate": __file__}, "must hold it and its key"),
    ],
)
def test_a_bad_setting_is_named_without_its_secret(settings, cause):
    with pytest.raises(Error, match=cause) as failure:
        Server(**settings)
    assert "secret" not in str(failure.value)


@pytest.mark.parametrize("text", ["", "[]", '{"url": 1}'])
def test_a_damaged_login_is_named(home, text):
    (home / "login.json").write_text(text)
    with pytest.raises(Error, match="login.json.*xjob logout"):
        Server()


def test_refusals_have_the_status_and_the_cause(site):
    for ask, status, cause in [
        (lambda: site.admin.wait("no-such-job"), 404, "no-such-job"),
        (lambda: site.admin.submit(["true"], colour="red"), 400, "colour"),
        (lambda: site.admin.submit(["x" * (8 << 20)]), 413, "2 MiB"),
        (lambda: list(site.admin.jobs(state="odd")), 400, "odd"),
        (lambda: Server(site.url, token="xjob_wrong").status("last"), 401, "token"),
    ]:
        with pytest.raises(Refused, match=cause) as refusal:
            ask()
        assert refusal.value.status == pickle.loads(pickle.dumps(refusal.value)).status == status
    with pytest.raises(TypeError, match="a list"):
        site.admin.submit("echo hello")
    with pytest.raises(Unreachable, match="refused"):
        Server(f"http://127.0.0.1:{free_port()}").status("last")


def test_a_forked_child_has_connections_of_its_own(site):
    server = site.add_user("forks")
    job = server.wait(server.submit(["true"]))["id"]
    if (child := os.fork()) == 0:
        try:
            os._exit(server.status(job)["id"] != job)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert name_at(server) == "forks"


def test_a_submission_is_repeated_with_its_key(mock):
    answers = iter([None, 503, (201, {}, b'{"id": "j"}')])
    mock.answer = lambda _: next(answers)
    assert Server(mock.url).submit(["true"]) == "j"
    assert len(mock.requests) == 3
    assert len({request.headers["idempotency-key"] for request in mock.requests}) == 1


def test_half_an_event_is_asked_for_again(mock):
    answers = iter(
        [
            b'{"id": "j"}',
            b':\n\nid: 1\ndata: {"n": 1}\n\n:\n\nid: 2\ndata: {"n": 2}\n',
            b':\n\nevent: error\ndata: {"error": "away", "status": 503}\n\n',
            b':\n\nid: 2\ndata: {"n": 2}\n\nevent: error\ndata: {"error": "revoked", "status": 401}\n\n',
        ]
    )
    mock.answer = lambda _: (200, {}, next(answers))
    stream = Server(mock.url).events("name")
    assert [next(stream), next(stream)] == [{"n": 1}, {"n": 2}]
    with pytest.raises(Refused, match="revoked"):
        next(stream)
    assert [request.headers.get("last-event-id") for request in mock.at("/v1/jobs/j/events")] == [None, "1", "1"]


def test_a_redirect_is_not_followed(mock):
    mock.answer = lambda _: (307, {"Location": f"{mock.url}/elsewhere"}, b"")
    with pytest.raises(Refused, match="answers 307"):
        Server(mock.url, token="t").status("last")
    assert [request.path for request in mock.requests] == ["/v1/jobs/last/status"]


def test_a_proxy_is_asked_for_a_tunnel_but_not_to_loopback(site, mock, monkeypatch):
    monkeypatch.setenv("https_proxy", f"http://me:p%40ss@{mock.host}")
    monkeypatch.setenv("no_proxy", "")
    mock.answer = lambda _: 403
    assert name_at(Server(site.url, token=site.token)) == ACCOUNT
    with pytest.raises(Unreachable, match="403"):
        name_at(Server("https://xjob.invalid:7427", token="t"))
    (request,) = mock.requests
    assert (request.path, request.headers["proxy-authorization"]) == ("xjob.invalid:7427", "Basic bWU6cEBzcw==")
    assert "authorization" not in request.headers


def test_a_job_file_is_submitted_once(site):
    text = '[Type = "collection"; Nodes = {[Executable = "/bin/true";], [Executable = "/bin/false"; Colour = 1;]};]'
    first, again = (site.admin.submit_file(text, idempotency_key="file") for _ in range(2))
    assert first == again and "Colour" in first["warnings"][0]
    assert [site.admin.wait(job)["state"] for job in first["ids"]] == ["done", "failed"]
