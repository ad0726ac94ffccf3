"""Loaded by schemathesis. They keep it from locking itself out, starting a gateway, or waiting for ever."""

import os

import msgpack
import schemathesis

KEPT_USERS, KEPT_CREDENTIALS = os.environ["FUZZ_KEPT_USERS"].split(), os.environ["FUZZ_KEPT_CREDENTIALS"].split()
ENDED_FOR_GOOD = os.environ["FUZZ_ENDED_FOR_GOOD"]


@schemathesis.serializer("application/msgpack")
def pack(_context, value):
    return msgpack.packb(value, default=str, unicode_errors="replace")


@schemathesis.hook
def before_call(_context, case, _options):
    name, parts = case.operation.definition.raw["operationId"], case.path_parameters or {}
    if name in ("set_user", "remove_user") and parts.get("user") in KEPT_USERS:
        parts["user"] = "other"
    if name == "set_cluster" and isinstance(case.body, dict):
        case.body = {**case.body, "gateway": "manual"}
    elif name == "set_cluster":
        # A list would be read as the fields in their order.
        case.body = "no cluster"
    if parts.get("credential") in KEPT_CREDENTIALS:
        parts["credential"] = "none"
    if parts.get("job") != ENDED_FOR_GOOD:
        if name == "wait":
            case.query = {**(case.query or {}), "timeout_s": 0}
        if name in ("events", "firings", "logs"):
            case.query = {**(case.query or {}), "follow": "false"}
