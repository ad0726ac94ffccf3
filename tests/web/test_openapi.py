"""The OpenAPI document is valid, and schemathesis finds no 5xx and no answer that breaks it.

An agent is alive only for the routes of reservations, so no command that it makes up is run. No webhook or mail is
allowed either.
"""

import json
import re
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from conftest import ACCOUNT, DIES_WITH_PARENT, wait_for
from deployment import Deployment
from openapi_spec_validator import OpenAPIV31SpecValidator

CALLER = "fuzzer"
POLICY = "function rank(job, node) return 1 end"
TEMPLATE = "name = '%s'\njob = {command = ['true'], hold = true}\nactions.p.set.p = '1'\n"
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# They need a job that runs, or somewhere to send notifications.
OUT_OF_REACH = {
    *("signal", "spawn", "add_rule", "remove_rule", "set_interval", "define_metric", "remove_metric", "push_value"),
    *("set_step", "set_buffer", "remove_buffer", "drain_buffer", "migrate", "subscribe", "unsubscribe", "act"),
}
NEED_A_NODE = "^/v1/reservations"


def operations(document: dict) -> list[dict]:
    return [operation for methods in document["paths"].values() for operation in methods.values()]


def test_the_document_is_valid(tmp_path):
    with Deployment(tmp_path) as site:
        site.launch()
        document = site.admin.call("GET", "/openapi.json")
    OpenAPIV31SpecValidator(document).validate()
    names = [operation["operationId"] for operation in operations(document)]
    assert len(names) == len(set(names)) > 50


def populate(site: Deployment, is_admin: bool) -> tuple[dict, subprocess.Popen, dict[str, list]]:
    """The caller's credential, the agent, and values that mean something: by a field, or an operation and that."""
    user = site.add_user(CALLER, admin=is_admin)
    site.add_user("other", groups=["lab"])
    own, agent = site.credential(CALLER), site.add_node()
    watched = {"patterns": [r"loss=(?P<loss>\d+)"], "rules": ["loss > 3"]}
    ended = [user.submit(["echo", "loss=5"], **watched), user.submit(["false"], array="1-2")]
    assert [user.wait(job)["state"] for job in ended] == ["done", "failed"]
    site.cli("run", "--quiet", "--name", "ran", "--", "true", token=own["secret"])
    never = {"require": 'Name == "n2"'}
    queued, spare, held = (user.submit(["true"], **watched, **never, hold=hold) for hold in (False, False, True))
    jobs = [*ended, user.job("ran")["id"], queued, site.admin.submit(["true"], **never)]
    for name in ("kept", "spare"):
        user.reserve(name=name, duration_s=3600)
        user.set_param(queued, name, 1)
        site.admin.call("PUT", f"/v1/scripts/{name}", {"kind": "policy", "source": POLICY})
    for job in jobs[:-1]:
        user.call("PUT", f"/v1/jobs/{job}/grants/group:lab", {"right": "read"})
    site.add_user("spare")
    for name in ("kept", "spare"):
        site.admin.call("POST", "/v1/apps", {"source": TEMPLATE % name})
        site.admin.call("PUT", f"/v1/clusters/{name}", {"driver": "fork", "gateway": "manual"})
    (of_app,) = user.call("POST", "/v1/apps/kept/jobs", {})["ids"]
    staged = user.submit(["touch", "o"], stage_out=[{"from": "o"}])
    assert user.wait(staged)["state"] == "done"
    values = {
        **dict.fromkeys(["job", "first", "second"], jobs),
        **{f"{name} job": [queued, *jobs] for name in ("update", "suspend", "resume", "hold", "why")},
        **{f"{name}_param job": [queued, *jobs] for name in ("show", "set", "unset")},
        **{f"update {name}": [None] for name in ("name", "tags", "memory_bytes", "time_limit_s", "concurrency")},
        **{f"update {name}": [1] for name in ("nodes", "cpus", "retries", "priority", "gpus")},
        "release job": [held, *jobs],
        **{name: ["kept"] for name in ("reservation", "param", "script")},
        **{
            name: ["spare"] for name in ("release_reservation reservation", "unset_param param", "remove_script script")
        },
        "app": ["kept"],
        "cluster": ["kept"],
        **{name: ["spare"] for name in ("remove_app app", "remove_cluster cluster")},
        "import_app source": [TEMPLATE % "new"],
        "driver": ["fork"],
        "values": [{}],
        "act action": ["p"],
        "act job": [of_app],
        "download_output job": [staged],
        "path": ["o"],
        "submit command": [["true"]],
        "submit_file text": ["command = ['true']", "&(executable=/bin/true)", "#!/bin/sh\n#SBATCH -t 1\n"],
        "reserve duration_s": [0.001, 60],
        "start": [None, (datetime.now(UTC) + timedelta(days=1)).isoformat()],
        "duration_s": [1],
        "node_names": [None, ["n1"]],
        "require": ["Cpus > 1", 'regexp("^n", Name)'],
        "rank": ["-LoadAvg"],
        "source": [POLICY, "function rank() while true do end end"],
        "version": [1],
        "cancel job": [spare, ended[0]],
        "rerun job": ended[1:],
        "user": [CALLER, "other"],
        "set_user user": ["new"],
        "remove_user user": ["spare"],
        "credential": [site.credential(name)["id"] for name in (CALLER, "other")],
        "to": ["group:lab", "user:other"],
        "node": ["n1"],
        "metric": ["loss", "cpu_s"],
        "rule": ["loss > 3", "loss < 1 => signal USR1"],
        "remove_rule rule": [rule["rule_id"] for rule in user.call("GET", f"/v1/jobs/{ended[0]}/rules")["rules"]],
        "add_node_rule rule": ["silent => drain", "disk > 90%"],
        "remove_node_rule rule": [site.admin.call("POST", "/v1/node-rules", {"rule": "disk full"})["id"]],
        "signal first": [True, False],
        "signal": ["USR1", "15"],
        "since": ["2020-01-31T00:00:00Z"],
        "budget": [["cpu=+10%"]],
    }
    return own, agent, values


def record(**fields: dict) -> dict:
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def calls_on_the_log(jobs: list[str]) -> dict:
    """The document gives them only as bytes, which would never get past the decoder."""
    stream, number = {"enum": ["events", "samples", "output"]}, {"type": "integer", "minimum": 0, "maximum": 2**64 - 1}
    subjects = record(stream=stream, job={"enum": [None, *jobs]})
    read = record(filter=subjects, after=number, wait_ms={"enum": [0]})
    calls = {
        "head": stream,
        "read": read,
        "newest": {"type": "array", "items": subjects},
        "get_blob": {"type": "string"},
    }
    return {"anyOf": [{"enum": ["hello"]}, *(record(**{name: call}) for name, call in calls.items())]}


def narrow(document: dict, values: dict[str, list]):
    """Has positive cases use the values. Negative cases still send anything else."""

    def choices(operation: dict, name: str, schema: dict) -> dict:
        known = values.get(f"{operation['operationId']} {name}", values.get(name))
        return {"enum": known} if known else schema

    for operation in operations(document):
        for parameter in operation.get("parameters", []):
            parameter["schema"] = choices(operation, parameter["name"], parameter["schema"])
        for kind, content in operation.get("requestBody", {}).get("content", {}).items():
            if kind == "application/msgpack":
                content["schema"] = calls_on_the_log(values["job"])
            elif kind == "application/json":
                body = document["components"]["schemas"][content["schema"]["$ref"].rpartition("/")[2]]
                fields = {name: choices(operation, name, field) for name, field in body["properties"].items()}
                content["schema"] = {**body, "properties": fields}
                if operation["operationId"] == "submit":
                    # Only a job whose parts all have one can do without.
                    content["schema"]["required"] = ["command"]


def answers(site: Deployment) -> Counter:
    """How many the server has given, by status and operation."""
    rows = re.findall(r'code="(\d+)",operation="(\w+)"} (\d+)', site.admin.download("/metrics").decode())
    return Counter({(int(code), name): int(count) for code, name, count in rows})


def fuzz(site: Deployment, own: dict, values: dict[str, list], selection: str):
    document = site.admin.call("GET", "/openapi.json")
    narrow(document, values)
    (site.folder / "openapi.json").write_text(json.dumps(document))
    options = [f"--url={site.url}", f"--header=Authorization: Bearer {own['secret']}", f"--checks={CHECKS}"]
    options += ["--phases=coverage,fuzzing", "--max-examples=10", "--seed=1", "--generation-database=none"]
    options += ["--suppress-health-check=all", "--request-timeout=30", "--no-shrink", "--warnings=off", "--no-color"]
    (first,) = site.admin.call("GET", f"/v1/users/{ACCOUNT}/credentials")["credentials"]
    variables = {
        "SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("fuzz_hooks.py")),
        "FUZZ_KEPT_USERS": f"{CALLER} {ACCOUNT}",
        "FUZZ_KEPT_CREDENTIALS": f"{own['id']} {first['id']}",
        "FUZZ_ENDED_FOR_GOOD": next(job["id"] for job in site.admin.jobs() if job["name"] == "ran"),
        "no_proxy": "*",
    }
    program = Path(sys.executable).with_name("schemathesis")
    command = [*DIES_WITH_PARENT, program, "run", "openapi.json", selection, *options]
    subprocess.run(command, cwd=site.folder, env=site.environment("user", **variables), check=True)


@pytest.mark.parametrize("is_admin", [True, False], ids=["administrator", "user"])
def test_schemathesis_finds_nothing(tmp_path, is_admin):
    with Deployment(tmp_path) as site:
        site.launch()
        own, agent, values = populate(site, is_admin)
        before = answers(site)
        fuzz(site, own, values, f"--include-path-regex={NEED_A_NODE}")
        agent.terminate()
        agent.wait()
        wait_for(lambda: site.node("n1")["state"] == "left")
        fuzz(site, own, values, f"--exclude-path-regex={NEED_A_NODE}")
        answered = answers(site) - before
        document = site.admin.call("GET", "/openapi.json")
    assert [(code, name) for code, name in answered if code >= 500 or code == 401] == []
    succeeded = {name for code, name in answered if code < 300} - {"other"}
    guarded = [operation for operation in operations(document) if "description" in operation]
    allowed = {one["operationId"] for one in guarded if is_admin or one["description"] != "For administrators."}
    assert succeeded - OUT_OF_REACH == allowed - OUT_OF_REACH
