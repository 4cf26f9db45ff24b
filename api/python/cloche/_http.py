"""Building requests, reading errors, and finding the daemon."""

import base64
import contextlib
import functools
import json
import os
import ssl
from collections.abc import AsyncIterable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Protocol
from urllib.parse import quote, urlencode, urlsplit

import httpcore
import httpx

from cloche.errors import Unreachable, error_for
from cloche.models import Json, Model

Content = str | bytes | bytearray | memoryview | IO[bytes] | Iterable[bytes] | AsyncIterable[bytes]

CONNECT_TIMEOUT_S = 30
SOCKET_PATH_BYTES = 107
SYSTEM_SOCKET = "/run/cloche/cloche.sock"


def _to_json(value: object) -> object:
    if isinstance(value, Model):
        return value.raw["id"]
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"{value!r} cannot be sent as JSON")


def segment(key: Model | str) -> str:
    """Escapes a name for a URL's path. Dots too, or httpx would resolve ".." in it."""
    text: str = key.raw["id"] if isinstance(key, Model) else key
    if not text:
        raise ValueError("a name or an id must not be empty")
    return quote(text, safe="").replace(".", "%2E")


def encode_bytes(data: str | bytes) -> str:
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()


class Receiver(Protocol):
    """Takes the body of an answer piece by piece. Its calls may block."""

    def write(self, piece: bytes) -> None: ...
    def finish(self) -> None: ...


@dataclass
class Request:
    method: str
    path: str
    body: Mapping[str, object] | None = None
    query: Mapping[str, object] = field(default_factory=dict)
    content: Content | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    receiver: Receiver | None = None

    def build(self, http: httpx.Client | httpx.AsyncClient, content: Any = None) -> httpx.Request:
        """`content` is `self.content` in the form that `http` takes."""
        headers = dict(self.headers)
        if self.body is not None:
            body = dict(self.body)
            if key := body.pop("idempotency_key", None):
                headers["Idempotency-Key"] = str(key)
            content = json.dumps(body, default=_to_json).encode()
        pairs = {
            name: int(value) if isinstance(value, bool) else value
            for name, value in self.query.items()
            if value is not None
        }
        query = urlencode(pairs, doseq=True, errors="surrogateescape")
        url = f"{self.path}?{query}" if query else self.path
        return http.build_request(self.method, url, content=content, headers=headers)


def raise_api_error(response: httpx.Response) -> None:
    """Raises the error that a response holds. Its body must have been read."""
    try:
        error: Json = response.json()["error"]
        code, message = error["code"], error["message"]
    except (ValueError, KeyError, TypeError):
        code, message = "unexpected_answer", f"the answer has the status {response.status_code}"
    raise error_for(code, message, response.status_code)


def _default_socket() -> str:
    """Follows the same order as the command line."""
    variable = os.environ.get
    state_home = variable("XDG_STATE_HOME") or Path.home() / ".local/state"
    directory = (
        variable("XDG_RUNTIME_DIR") or variable("CLOCHE_STATE_DIR") or f"{state_home}/cloche"
    )
    own = f"{directory}/cloche.sock"
    is_settled = variable("CLOCHE_STATE_DIR") or os.path.exists(own)
    others = [] if is_settled else [f"/run/user/{os.getuid()}/cloche.sock", SYSTEM_SOCKET]
    found = next((path for path in others if os.access(path, os.W_OK)), own)
    return variable("CLOCHE_SOCKET") or found


def archive_content(content: Content) -> Content:
    """A string would be sent as it is, where its sender means a file."""
    if isinstance(content, str | os.PathLike):
        raise TypeError('an archive is given as bytes or as a file: use open(path, "rb")')
    return content


def _is_private(url: str) -> bool:
    """Whether a token that is sent there stays out of sight."""
    parts = urlsplit(url)
    is_local = parts.hostname in ("localhost", "127.0.0.1", "::1")
    return parts.scheme == "https" or (parts.scheme == "http" and is_local)


@dataclass(frozen=True)
class Config:
    """Where the daemon is (a socket or a URL), and which token to present."""

    socket: str | None
    url: str | None
    token: str | None = field(repr=False)
    cacert: str | None

    @classmethod
    def find(
        cls,
        socket: str | os.PathLike[str] | None,
        url: str | None,
        token: str | None,
        cacert: str | os.PathLike[str] | None,
    ) -> "Config":
        if socket and url:
            raise ValueError("give a socket or a url, not both")
        if isinstance(socket, str) and socket.lower().startswith(("https://", "http://")):
            socket, url = None, socket
        url = None if socket else (url or os.environ.get("CLOCHE_URL") or "").strip() or None
        if url and not _is_private(url):
            raise ValueError(
                f"a url must start with https:// or http://localhost, not {url!r}; "
                "give a Unix socket's path as `socket`"
            )
        token = os.environ.get("CLOCHE_TOKEN") if token is None else token
        if token is not None and len(token.split()) != 1:
            raise ValueError("the token is empty or has a space; unset it to be the operator")
        cacert = cacert or os.environ.get("CLOCHE_CACERT")
        return cls(
            None if url else os.path.abspath(socket or _default_socket()),
            url,
            token and token.strip(),
            os.fspath(cacert) if cacert else None,
        )

    def _short_socket_path(self) -> str | None:
        """A path too long for a socket address is reached through its open directory."""
        if not self.socket or len(os.fsencode(self.socket)) <= SOCKET_PATH_BYTES:
            return self.socket
        directory, name = os.path.split(self.socket)
        with self.translate_errors():
            return f"/proc/self/fd/{_open_directory(directory)}/{name}"

    def transport_options(self) -> dict[str, Any]:
        # For a Unix socket, a context without authorities saves reading them all.
        context = (
            ssl.create_default_context(cafile=self.cacert)
            if self.url
            else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        )
        limits = httpx.Limits(
            max_connections=None, max_keepalive_connections=64, keepalive_expiry=30
        )
        return {"uds": self._short_socket_path(), "verify": context, "limits": limits}

    def client_options(self) -> dict[str, Any]:
        """Only connecting has a timeout, since a call may take any time."""
        return {
            "base_url": self.url or "http://localhost",
            "headers": {"Authorization": f"Bearer {self.token}"} if self.token else {},
            "timeout": httpx.Timeout(None, connect=CONNECT_TIMEOUT_S if self.url else None),
            "trust_env": False,
        }

    @contextlib.contextmanager
    def translate_errors(self) -> Iterator[None]:
        place = self.url or self.socket
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Unreachable(
                "no_daemon",
                f"cannot connect to {place}: {error}. Start a daemon with `cloche serve`, "
                "or set CLOCHE_SOCKET or CLOCHE_URL",
            ) from error
        except (httpx.TransportError, httpcore.NetworkError) as error:
            raise Unreachable("connection_lost", f"lost the daemon at {place}: {error}") from error


@functools.cache
def _open_directory(path: str) -> int:
    try:
        return os.open(path, os.O_PATH | os.O_DIRECTORY)
    except OSError as error:
        raise httpx.ConnectError(str(error)) from error
