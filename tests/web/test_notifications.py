"""Webhooks, e-mail and the rules on nodes, as their receivers see them."""

import json
import signal
import ssl
from itertools import pairwise

import pytest
from aiosmtpd.smtp import AuthResult
from conftest import wait_for
from deployment import Deployment
from receivers import Mailbox, Receiver
from standardwebhooks import Webhook, WebhookVerificationError
from xjob.client import Refused

FIRING = {"patterns": [r"loss=(?P<loss>\d+)"], "rules": ["loss > 3"]}


@pytest.fixture
def hooks():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def mailbox():
    with Mailbox() as mailbox:
        yield mailbox


@pytest.fixture
def site(tmp_path, hooks, mailbox):
    with Deployment(tmp_path) as site:
        site.allow_webhooks(hooks.host)
        site.send_mail_through(mailbox.port)
        site.launch()
        yield site


def subscribe(server, webhook=None, **fields) -> dict:
    return server.call("POST", "/v1/subscriptions", {"webhook": webhook, **fields})


def standing(server, subscription: dict) -> dict:
    return next(
        one for one in server.call("GET", "/v1/subscriptions")["subscriptions"] if one["id"] == subscription["id"]
    )


def cancelled_job(server, **fields) -> str:
    job = server.submit(["true"], cpus=1000, **fields)
    server.cancel(job)
    return job


def told(requests) -> list[tuple[str, str]]:
    return [(request.json["job"]["id"], request.json["job"]["state"]) for request in requests]


def distinct(requests) -> list:
    """A server that is killed may repeat the one that it was sending."""
    return list({request.headers["webhook-id"]: request for request in requests}.values())


def alerts(requests) -> list[tuple[str, str]]:
    return [(request.json["node"], request.json["rule"]) for request in distinct(requests)]


def test_states_and_firings_are_posted_with_a_standard_signature(site, hooks):
    site.add_node()
    arguments = ["--webhook", f"{hooks.url}/all?key=1", "--on", "submitted,running,failed,firings", "--json"]
    secret = json.loads(site.cli("notify", "add", *arguments).stdout)["secret"]
    other = subscribe(site.admin, f"{hooks.url}/default")
    job = site.admin.submit(
        ["sh", "-c", f"echo loss=5; {site.gate('end')}; exit 3"], name="träin", tags=["t"], **FIRING
    )
    hooks.wait("/all?key=1", 3)
    site.open_gate("end")
    requests = hooks.wait("/all?key=1", 4)
    bodies = [Webhook(secret).verify(request.body, request.headers) for request in requests]
    assert [(body["type"], body.get("previous_state"), body["job"]["state"]) for body in bodies] == [
        ("job.state", None, "submitted"),
        ("job.state", "submitted", "running"),
        ("job.firing", None, "running"),
        ("job.state", "running", "failed"),
    ]
    assert (bodies[2]["firing"]["rule"], bodies[2]["firing"]["value"]) == ("loss > 3", 5)
    expected = {"id": job, "name": "träin", "tags": ["t"], "exit_code": 3, "url": f"{site.url}/#/jobs/{job}"}
    assert expected.items() <= bodies[3]["job"].items()
    assert len(distinct(requests)) == 4
    assert [request.json for request in hooks.wait("/default", 2)] == bodies[2:]
    for key, body in [(other["secret"], requests[0].body), (secret, requests[1].body)]:
        with pytest.raises(WebhookVerificationError):
            Webhook(key).verify(body, requests[0].headers)
    assert standing(site.admin, other)["secret"] is None


def test_a_failure_is_retried_with_longer_pauses_and_holds_back_the_next(site, hooks):
    statuses = iter([500, 500, 500, 200, 200])
    hooks.answer = lambda _: next(statuses)
    subscription = subscribe(site.admin, f"{hooks.url}/")
    first, second = cancelled_job(site.admin), cancelled_job(site.admin)
    wait_for(lambda: (now := standing(site.admin, subscription))["pending"] == 2 and "500" in (now["error"] or ""))
    requests = hooks.wait("/", 5)
    assert told(requests) == [(first, "cancelled")] * 4 + [(second, "cancelled")]
    assert len({(request.headers["webhook-id"], request.body) for request in requests[:4]}) == 1
    # The times that were signed. A busy machine only makes a pause longer.
    times = [int(request.headers["webhook-timestamp"]) for request in requests[:4]]
    assert all(later - earlier >= 2**index for index, (earlier, later) in enumerate(pairwise(times))), times
    Webhook(subscription["secret"]).verify(requests[3].body, requests[3].headers)
    wait_for(lambda: standing(site.admin, subscription)["pending"] == 0)
    metrics = site.admin.download("/metrics").decode().splitlines()
    assert {"xjob_notifications_sent_total 2", "xjob_notification_failures_total 3"} <= set(metrics)


def test_what_waits_and_what_happens_meanwhile_are_told_after_a_kill(site, hooks):
    site.add_node()
    hooks.answer = lambda _: 503
    subscription, ended = subscribe(site.admin, f"{hooks.url}/"), site.folder / "ended"
    late = site.admin.submit(["sh", "-c", f"{site.gate('down')}; echo loss=5; touch {ended}"], **FIRING)
    site.wait_for_state(late, "running")
    early = cancelled_job(site.admin)
    refused = hooks.wait("/", 1)[0]
    site.kill()
    site.open_gate("down")
    wait_for(ended.exists)
    hooks.requests.clear()
    hooks.answer = lambda _: 204
    site.launch()
    requests = hooks.wait("/", 3)
    assert told(requests) == [(early, "cancelled"), (late, "running"), (late, "done")]
    assert requests[0].headers["webhook-id"] == refused.headers["webhook-id"]
    assert Webhook(subscription["secret"]).verify(requests[1].body, requests[1].headers)["type"] == "job.firing"
    wait_for(lambda: standing(site.admin, subscription)["pending"] == 0)
    site.restart()
    last = cancelled_job(site.admin)
    assert told(hooks.wait("/", 4)[3:]) == [(last, "cancelled")]


def test_a_webhook_goes_only_to_a_host_that_is_allowed_now(site, hooks):
    with Receiver() as other:
        for url, status, cause in [
            (other.url, 403, f"{other.host} in webhook_hosts"),
            (f"http://{hooks.host}@{other.host}/", 400, "no user in it"),
            (f"ftp://{hooks.host}/", 400, "must start with https://"),
        ]:
            with pytest.raises(Refused, match=cause) as refusal:
                subscribe(site.admin, url)
            assert refusal.value.status == status
        subscription = subscribe(site.admin, hooks.url)
        site.allow_webhooks(other.host)
        site.restart()
        cancelled_job(site.admin)
        assert "webhook_hosts" in wait_for(lambda: standing(site.admin, subscription)["error"])
        assert hooks.requests == other.requests == []


def test_a_redirect_is_a_failure(site, hooks):
    hooks.answer = lambda request: (int(request.path[1:]), {"Location": f"{hooks.url}/204"}, b"")
    subscriptions = {status: subscribe(site.admin, f"{hooks.url}/{status}") for status in (302, 307)}
    cancelled_job(site.admin)
    for status, subscription in subscriptions.items():
        assert str(status) in wait_for(lambda one=subscription: standing(site.admin, one)["error"])
    assert hooks.at("/204") == []


def test_a_receiver_that_hangs_holds_up_no_other(site, hooks):
    hooks.answer = lambda request: 204 if request.path == "/quick" else hooks.closing.wait() and None
    hanging = subscribe(site.admin, f"{hooks.url}/hangs")
    subscribe(site.admin, f"{hooks.url}/quick")
    jobs = [cancelled_job(site.admin)]
    hooks.wait("/hangs", 1)
    jobs += [cancelled_job(site.admin) for _ in range(3)]
    assert told(hooks.wait("/quick", 4)) == [(job, "cancelled") for job in jobs]
    assert {"pending": 4, "error": None}.items() <= standing(site.admin, hanging).items()


def test_a_user_is_told_only_of_what_they_asked_for_and_may_read(site, hooks):
    ann, bob = site.add_user("ann"), site.add_user("bob")
    cancelled_job(bob, name="before any subscription")
    shared = ann.submit(["true"])
    with pytest.raises(Refused) as refusal:
        subscribe(bob, hooks.url, job=shared)
    assert refusal.value.status in (403, 404)
    with pytest.raises(Refused, match="only an administrator") as refusal:
        subscribe(bob, hooks.url, nodes=True)
    assert refusal.value.status == 403
    subscribe(bob, f"{hooks.url}/own")
    subscribe(bob, f"{hooks.url}/tagged", tag="t")
    gone = subscribe(bob, f"{hooks.url}/gone")
    with pytest.raises(Refused, match="no subscription"):
        ann.call("DELETE", f"/v1/subscriptions/{gone['id']}")
    bob.call("DELETE", f"/v1/subscriptions/{gone['id']}")
    taken_back = ann.submit(["true"])
    for job in (shared, taken_back):
        ann.call("PUT", f"/v1/jobs/{job}/grants/user:bob", {"right": "read"})
        subscribe(bob, f"{hooks.url}/shared", job=job)
    ann.call("DELETE", f"/v1/jobs/{taken_back}/grants/user:bob")
    ann.cancel(taken_back)
    ann.cancel(shared)
    cancelled_job(ann, tags=["t"])
    plain, tagged = cancelled_job(bob), cancelled_job(bob, tags=["t"])
    hooks.wait("/own", 2)
    wait_for(lambda: not any(one["pending"] for one in bob.call("GET", "/v1/subscriptions")["subscriptions"]))
    assert sorted((request.path, request.json["job"]["id"]) for request in hooks.requests) == sorted(
        [("/own", plain), ("/own", tagged), ("/tagged", tagged), ("/shared", shared)]
    )


def test_mail_keeps_a_jobs_name_as_text(site, mailbox):
    ann = site.add_user("ann", email="ann@example.org")
    subscribe(ann)
    names = [
        "plain",
        "ü✓\r\nBcc: eve@example.org\r\n\r\n.\r\nQUIT",
        "=?utf-8?q?a=0D=0ABcc:_eve@example.org?=",
        "é" * 120,
    ]
    jobs = [cancelled_job(ann, name=name) for name in names]
    for job, name, envelope in zip(jobs, names, mailbox.wait(len(names)), strict=True):
        message, title = envelope.message, f"job {job} ({name.replace(chr(13), ' ').replace(chr(10), ' ')}): cancelled"
        assert (envelope.mail_from, envelope.rcpt_tos) == ("xjob@example.org", ["ann@example.org"])
        assert sorted(map(str.lower, message)) == [
            "content-transfer-encoding", "content-type", "date", "from", "message-id", "subject", "to",
        ]  # fmt: skip
        # What looks like an encoded word may be broken up, but must not be decoded.
        assert message["Subject"].replace("= ?", "=?") == f"[xjob] {title}"
        assert (message.get_content_type(), message.defects) == ("text/plain", [])
        lines = message.get_content().splitlines()
        assert lines[0] == title and f"Page: {site.url}/#/jobs/{job}" in lines


def test_webhooks_and_mail_go_over_tls_only_to_those_whom_the_host_trusts(tmp_path):
    def log_in(_server, _session, _envelope, _mechanism, given):
        return AuthResult(success=(given.login, given.password) == (b"xjob", b"word"))

    with Deployment(tmp_path) as site:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(site.config_file.with_name("server.pem"))
        strict = {"tls_context": tls, "require_starttls": True, "auth_required": True, "authenticator": log_in}
        with Receiver(tls) as hooks, Mailbox(**strict) as mailbox:
            site.allow_webhooks(hooks.host)
            site.send_mail_through(mailbox.port)
            site.config_file.write_text(
                site.config_file.read_text().replace('\nsecurity = "none"', '\nuser = "xjob"\npassword = "word"')
            )
            site.launch()
            ann = site.add_user("ann", email="ann@example.org")
            subscriptions, job = [subscribe(ann), subscribe(ann, f"{hooks.url}/safe")], cancelled_job(ann)
            for subscription in subscriptions:
                assert "certificate" in wait_for(lambda one=subscription: standing(ann, one)["error"])
            assert (hooks.requests, mailbox.envelopes) == ([], [])
            site.server_environment["SSL_CERT_FILE"] = str(site.config_file.with_name("ca.pem"))
            site.restart()
            assert told(hooks.wait("/safe", 1)) == [(job, "cancelled")]
            assert job in mailbox.wait(1)[0].message["Subject"]


def test_mail_needs_an_address_and_is_tried_again(site, mailbox):
    with pytest.raises(Refused, match="bob has no e-mail address"):
        subscribe(site.add_user("bob"))
    site.add_node()
    ann, mailbox.refusals = site.add_user("ann", email="ann@example.org"), 1
    subscribe(ann)
    job = ann.submit(["sh", "-c", "echo loss=5; exit 3"], name="train", **FIRING)
    firing, end = (envelope.message for envelope in mailbox.wait(2))
    assert [firing["Subject"], end["Subject"]] == [
        f"[xjob] job {job} (train): {what}" for what in ("loss > 3", "failed")
    ]
    assert "Value: 5" in firing.get_content() and "Exit code: 3" in end.get_content()


def test_a_silent_node_is_told_of_each_time_and_can_be_drained(site, hooks):
    subscribe(site.admin, f"{hooks.url}/", nodes=True)
    site.cli("nodes", "rule", "add", "silent => notify")
    agent = site.add_node("n1", "--timeout", "2s")
    site.add_node("n2")

    def fall_silent(count):
        agent.send_signal(signal.SIGSTOP)
        try:
            return hooks.wait("/", count)
        finally:
            agent.send_signal(signal.SIGCONT)
            wait_for(lambda: site.node("n1")["state"] != "silent")

    assert {"type": "node.alert", "node": "n1", "detail": "it is silent"}.items() <= fall_silent(1)[0].json.items()
    assert site.node("n1")["state"] == "up"
    site.cli("nodes", "rule", "add", "silent => drain")
    assert sorted(alerts(fall_silent(3))) == [("n1", "silent => drain"), *[("n1", "silent => notify")] * 2]
    assert [site.node(name)["state"] for name in ("n1", "n2")] == ["drained", "up"]


def test_a_full_disk_drains_its_node_once(site, hooks, mailbox):
    subscribe(site.admin, f"{hooks.url}/", nodes=True)
    subscribe(site.add_user("ops", admin=True, email="ops@example.org"), nodes=True)
    site.add_node("n1", "--disk", str(site.folder))
    for rule in ("disk > 99.99% => drain", "disk > 0.1% => drain"):
        site.cli("nodes", "rule", "add", rule)
    assert hooks.wait("/", 1)[0].json["detail"].endswith("% full, and it was drained")
    assert mailbox.wait(1)[0].message["Subject"].startswith("[xjob] node n1: a disk is")
    assert site.node("n1")["state"] == "drained"
    site.admin.call("POST", "/v1/nodes/n1/resume")
    site.restart()
    # Its alert shows that the rules have been judged again.
    site.cli("nodes", "rule", "add", "disk > 0.05% => notify")
    wait_for(lambda: ("n1", "disk > 0.05% => notify") in alerts(hooks.requests))
    assert alerts(hooks.requests) == [("n1", "disk > 0.1% => drain"), ("n1", "disk > 0.05% => notify")]
    wait_for(lambda: site.node("n1")["state"] == "up")
