"""Calls the admin routes of a running proxy, so that a change is sure to land in the store that it reads."""

import json
import os
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import typer

from prefold.config.options import default_data_dir
from prefold.errors import StartupError

DEFAULT_URL = "http://127.0.0.1:8787"
TIMEOUT_SECONDS = 600  # a large purge takes a while

Url = Annotated[str, typer.Option(envvar="PREFOLD_URL", help="Any replica of the running proxy.")]
DataDir = Annotated[
    Path | None,
    typer.Option(
        envvar="PREFOLD_DATA_DIR",
        help="Where the proxy keeps its token, if neither PREFOLD_ADMIN_TOKEN nor PREFOLD_INVALIDATE_TOKEN is set.",
    ),
]


def call(url: str, data_dir: Path | None, method: str, route: str, body: bytes | None = None) -> Any:
    headers = {"Authorization": f"Bearer {_token(data_dir)}".encode(), "Content-Type": b"application/json"}
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise StartupError(f"--url must look like {DEFAULT_URL}.")
        connect = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        with closing(
            connect(parts.hostname, parts.port or connect.default_port, timeout=TIMEOUT_SECONDS)
        ) as connection:
            connection.request(method, f"{parts.path.rstrip('/').removesuffix('/v1')}/prefold/{route}", body, headers)
            response = connection.getresponse()
            data = response.read()
    except (OSError, HTTPException, ValueError) as error:
        problem = type(error).__name__ if isinstance(error, ValueError) else error  # which may quote the token
        raise StartupError(
            f"No answer from prefold at {url} ({problem}). Is it running? --url names another."
        ) from None
    try:
        answer = json.loads(data)
        if response.status == 200:
            for warning in answer.get("warnings", ()):
                warn(warning)
            return answer
        raise StartupError(answer["error"]["message"])
    except (ValueError, LookupError, TypeError, AttributeError):
        raise StartupError(f"{url} answered {response.status}, but not as prefold does.") from None


def show(answer: object, indent: int | None = None) -> None:
    typer.echo(json.dumps(answer, ensure_ascii=False, indent=indent).encode())


def warn(text: str) -> None:
    typer.echo(f"Warning: {text}", err=True)


def _token(data_dir: Path | None) -> str:
    from prefold.admin.tokens import TOKEN_FILE, read_token  # brings in the logger, which is slow to import

    for name in ("PREFOLD_ADMIN_TOKEN", "PREFOLD_INVALIDATE_TOKEN"):
        if token := os.environ.get(name, "").strip():
            return token
    path = (data_dir or default_data_dir()) / TOKEN_FILE
    try:
        return read_token(path)
    except OSError as error:
        raise StartupError(f"Cannot read {path} ({error.strerror}). Set PREFOLD_ADMIN_TOKEN or --data-dir.") from None
