"""An MLflow tracking URI: the form that we may write down, and the way back from it."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from composable_logs.run.secrets import Secrets

VARIABLE = "MLFLOW_TRACKING_URI"
SQLITE = "sqlite:///"
_LOGIN = re.compile(r"(?P<scheme>[\w+]+://)(?P<user>[^:/]*)(?::(?P<password>.*))?@(?=[^@]*$)")
_SETTING = re.compile(r"(?<=[?&;])([^=&;]+)=([^&;]*)[&;]?")


def absolute(uri: str) -> str:
    """The URI with an SQLite file's path no longer depending on the working directory."""
    path = uri.removeprefix(SQLITE)
    return SQLITE + str(Path(path).expanduser().absolute()) if path != uri else uri


def split(uri: str) -> tuple[str, list[str]]:
    """The URI without its credentials, and those. A database's user name is kept."""
    found: list[str] = []

    def setting(match: re.Match[str]) -> str:
        if match[1] != "odbc_connect" and not Secrets().is_secret(match[1]):
            return match[0]
        found.append(match[2])
        return ""

    if uri.startswith(SQLITE):
        return uri, []
    uri = _SETTING.sub(setting, uri).rstrip("?&;")
    if login := _LOGIN.match(uri):
        web = login["scheme"].startswith("http")
        found.append(login["password"] or (login["user"] if web else ""))
        uri = login["scheme"] + ("" if web else f"{login['user']}@") + uri[login.end() :]
    return uri, [form for text in found if text for form in (text, unquote(text))]


def is_same_store(one: str, other: str) -> bool:
    """Whether two URIs differ at most in their credentials."""
    return split(one)[0].rstrip("/") == split(other)[0].rstrip("/")


def restored(written: str) -> str:
    """The environment's URI if it is the written one with credentials, else the written one."""
    uri = os.environ.get(VARIABLE, "")
    return uri if is_same_store(uri, written) else written
