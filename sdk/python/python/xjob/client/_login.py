"""Finds the server and the credentials in the arguments, the environment, or what `xjob login` has saved."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from ._errors import Error


class Login(NamedTuple):
    url: str
    token: str | None = None
    pem: str | None = None


def _variable(name: str) -> str | None:
    return os.environ.get(name) or None


def _address(url: str) -> str:
    return url.partition("#")[0].rstrip("/")


def _saved() -> Login | None:
    state = _variable("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    file = Path(_variable("XJOB_HOME") or f"{state}/xjob", "login.json")
    try:
        fields = json.loads(file.read_bytes())
        login = Login(fields["url"], fields.get("token"), fields.get("certificate"))
        if not isinstance(login.url, str) or not all(isinstance(field, str | None) for field in login):
            raise TypeError("a field is not text")
        return login
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise Error(f"cannot read {file}: {error}; `xjob logout` removes it") from None


def _read_pem(path: str | os.PathLike[str]) -> str:
    try:
        return Path(path).read_text("utf-8-sig", "replace")
    except OSError as error:
        raise Error(f"cannot read the certificate {path}: {error.strerror}") from None


def find(url: str | None, token: str | None, certificate: str | os.PathLike[str] | None) -> Login:
    """Credentials that were not given here go only to the server that they were saved or set for."""
    if url is None:
        url = _variable("XJOB_URL")
        if token is None and certificate is None:
            token, certificate = _variable("XJOB_TOKEN"), _variable("XJOB_CERTIFICATE")
    url = None if url is None else url.strip()
    saved = _saved()
    if url is None:
        if saved is None:
            raise Error("no server is named: run `xjob login`, or set XJOB_URL to its https address")
        login = saved
    elif saved is not None and _address(url) == _address(saved.url):
        login = saved._replace(url=url) if "#" in url else saved
    else:
        login = Login(url)
    if token is None and certificate is None:
        return login
    return Login(login.url, token, None if certificate is None else _read_pem(certificate))
