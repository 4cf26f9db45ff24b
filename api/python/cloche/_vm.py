"""A VM: its life cycle, its tool calls and its snapshots."""

import contextlib
from collections.abc import Mapping, Sequence, Set
from typing import Any, Generic, Literal, Self, TypeVar, Unpack

import anyio

from cloche._calls import (
    NDJSON,
    UPGRADE,
    Awaiting,
    Blocking,
    Steps,
    StreamRequest,
    call,
    pages,
    streaming,
    tunnelling,
)
from cloche._files import FileCalls
from cloche._http import Request, encode_bytes, segment
from cloche._process import AsyncProcess, BaseProcess, Process
from cloche._streams import EventDecoder
from cloche.errors import NotFound
from cloche.models import (
    Event,
    Image,
    Json,
    Moved,
    NetworkEvent,
    Result,
    Share,
    Snapshot,
    Stats,
    VmInfo,
)
from cloche.options import (
    ExecOptions,
    ForkOptions,
    Header,
    Network,
    RebootOptions,
    ShareOptions,
    ShellOptions,
    SnapshotOptions,
    StartOptions,
    StopOptions,
    UpdateOptions,
)

V = TypeVar("V")
P = TypeVar("P", bound=BaseProcess)

# A script for /bin/sh, or a program and its arguments.
Command = str | Sequence[str]


def _command_body(command: Command, options: Mapping[str, object]) -> Json:
    if isinstance(command, bytes | Mapping | Set):
        raise TypeError("a command is a string or a list of strings")
    return {
        **({"cmd": command} if isinstance(command, str) else {"argv": list(command)}),
        **options,
    }


def _exec_body(command: Command, options: ExecOptions) -> Json:
    stdin = options.get("stdin")
    encoded = {"stdin": None if stdin is None else encode_bytes(stdin), "encoding": "base64"}
    return {**_command_body(command, options), **encoded}


class BaseVm(FileCalls, Generic[V, P]):
    _process_class: type[P]

    info: VmInfo
    """As it was last seen. `refresh` and each call that changes the VM bring it up to date."""

    def __init__(self, connection: Any, description: Json) -> None:
        self._connection = connection
        self.info = VmInfo.from_json(description)
        self.id, self.name = self.info.id, self.info.name
        self._route = f"/v1/vms/{segment(self.id)}"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name or self.id}>"

    def _change(
        self, method: str, route: str, body: Mapping[str, object] | None = None
    ) -> Steps[VmInfo]:
        self.info = VmInfo.from_json((yield Request(method, self._route + route, body)).json())
        return self.info

    @call
    def refresh(self) -> Steps[VmInfo]:
        return self._change("GET", "")

    @call
    def update(self, **changes: Unpack[UpdateOptions]) -> Steps[VmInfo]:
        """Labels and limits are merged into the present ones, and rules replace them."""
        return self._change("PATCH", "", changes)

    @call
    def pause(self) -> Steps[VmInfo]:
        return self._change("POST", "/pause")

    @call
    def resume(self) -> Steps[VmInfo]:
        return self._change("POST", "/resume")

    @call
    def suspend(self, *, until_resumed: bool = False) -> Steps[VmInfo]:
        """Frees its process and memory until a resume, or by default the next tool call."""
        return self._change("POST", "/suspend", {"until_resumed": True} if until_resumed else None)

    @call
    def stop(self, **options: Unpack[StopOptions]) -> Steps[VmInfo]:
        """Shuts the guest down. The disk stays."""
        return self._change("POST", "/stop", options)

    @call
    def boot(self, *, boot_timeout_ms: int | None = None) -> Steps[VmInfo]:
        """Starts a stopped or failed VM from its disk. (`start` starts a process.)"""
        return self._change("POST", "/start", {"boot_timeout_ms": boot_timeout_ms})

    @call
    def reboot(self, **options: Unpack[RebootOptions]) -> Steps[VmInfo]:
        return self._change("POST", "/reboot", options)

    @call
    def commit(self, name: str) -> Steps[Image]:
        """Makes an image of its root disk, in place of any that has the name."""
        answer = yield Request("POST", f"{self._route}/commit", {"name": name})
        return Image.from_json(answer.json())

    @call
    def destroy(self) -> Steps[None]:
        """Its snapshots and its forks stay."""
        yield Request("DELETE", self._route)

    @call
    def console(self) -> Steps[str]:
        return (yield Request("GET", f"{self._route}/console")).text

    @call
    def stats(self) -> Steps[Stats]:
        """What the guest uses, as it sees that. A suspended VM is not woken, and raises."""
        return Stats.from_json((yield Request("GET", f"{self._route}/stats")).json())

    @call
    def snapshot(
        self, name: str | None = None, **options: Unpack[SnapshotOptions]
    ) -> Steps[Snapshot]:
        """Saves memory, disk and devices at one instant."""
        answer = yield Request("POST", f"{self._route}/snapshots", {"name": name, **options})
        snapshot = Snapshot.from_json(answer.json())
        self.info = VmInfo.from_json({**self.info.raw, "snapshot": snapshot.id})
        return snapshot

    @call
    def reset(
        self, snapshot: Snapshot | str | None = None, *, check: bool = False
    ) -> Steps[VmInfo]:
        """Rewinds it; by default to the snapshot it last took, started from or was reset to."""
        return self._change("POST", "/reset", {"snapshot": snapshot, "check": check})

    @call
    def fork(self, count: int = 1, **options: Unpack[ForkOptions]) -> Steps[list[V]]:
        """Running copies of it as it is now."""
        answer = yield Request("POST", f"{self._route}/fork", {"count": count, **options})
        kind: Any = type(self)
        return [kind(self._connection, each) for each in answer.json()["vms"]]

    @call
    def move(self, to: str | None = None) -> Steps[Moved]:
        """To that host, or the one with the most room. This object follows it only via a front."""
        answer = yield Request("POST", f"{self._route}/move", {"to": to})
        return Moved.from_json(answer.json())

    @call
    def exec(self, command: Command, **options: Unpack[ExecOptions]) -> Steps[Result]:
        """Runs a command to its end. Any exit code is a result; see `Result.check`."""
        answer = yield Request("POST", f"{self._route}/exec", _exec_body(command, options))
        return Result.from_json(answer.json())

    @streaming
    def stream(self, command: Command, **options: Unpack[ExecOptions]) -> StreamRequest[Event]:
        """Runs a command, with its output as it comes. Hanging up kills it, but for `detach`."""
        body = _exec_body(command, options)
        return Request("POST", f"{self._route}/exec", body, headers=NDJSON), EventDecoder()

    @call
    def start(self, command: Command, **options: Unpack[StartOptions]) -> Steps[P]:
        """Starts a command in the background."""
        answer = yield Request("POST", f"{self._route}/processes", _command_body(command, options))
        return self._process_class(self._connection, self._route, answer.json())

    @call
    def open_shell(self, **options: Unpack[ShellOptions]) -> Steps[P]:
        """One whose directory, variables and functions last. Give its `id` to `exec` as `shell`."""
        answer = yield Request("POST", f"{self._route}/shells", options)
        return self._process_class(self._connection, self._route, answer.json())

    @call
    def processes(self) -> Steps[list[P]]:
        found = (yield Request("GET", f"{self._route}/processes")).json()["processes"]
        return [self._process_class(self._connection, self._route, each) for each in found]

    @call
    def process(self, id: str) -> Steps[P]:
        """Finds a background process, or a stream's by the id in its `Started` event."""
        answer = yield Request("GET", f"{self._route}/processes/{segment(id)}")
        return self._process_class(self._connection, self._route, answer.json())

    @tunnelling
    def connect(self, port: int | Literal["docker"], *, service: str | None = None) -> Request:
        """Opens a tunnel to a TCP port on the guest's loopback, or to its Docker engine."""
        route = f"{self._route}/ports/{segment(str(port))}"
        return Request("POST", route, query={"service": service}, headers=UPGRADE)

    @call
    def share(
        self, port: int | Sequence[tuple[int, int]], **options: Unpack[ShareOptions]
    ) -> Steps[Share]:
        """Opens a port, or ranges of them, to whoever has the share's key or URL."""
        body = {"port" if isinstance(port, int) else "ports": port, **options}
        return Share.from_json((yield Request("POST", f"{self._route}/shares", body)).json())

    @call
    def shares(self) -> Steps[list[Share]]:
        return list(map(Share.from_json, (yield from pages(f"{self._route}/shares", "shares", {}))))

    @call
    def revoke_share(self, share: Share | str) -> Steps[None]:
        yield Request("DELETE", f"{self._route}/shares/{segment(share)}")

    @call
    def narrow_token(
        self, scopes: Sequence[Literal["exec", "files"]] | None = None, *, ttl_s: int | None = None
    ) -> Steps[str]:
        """A token that acts as this client does, for the commands and files of this VM alone."""
        answer = yield Request("POST", f"{self._route}/tokens", {"scopes": scopes, "ttl_s": ttl_s})
        return str(answer.json()["token"])

    @call
    def load_image(self, name: str, *, tag: str | None = None) -> Steps[None]:
        """Gives one of the daemon's images to the Docker engine in the VM, as `tag` if given."""
        yield Request("POST", f"{self._route}/images", {"name": name, "tag": tag or name})

    @call
    def network(self) -> Steps[Network]:
        network: Network = (yield Request("GET", f"{self._route}/network")).json()
        return network

    @call
    def set_network(
        self,
        allow: Sequence[str] = (),
        secrets: Sequence[str] = (),
        deny: Sequence[str] = (),
        headers: Sequence[Header] = (),
    ) -> Steps[None]:
        """Replaces what it may reach, and cuts the connections that it may not."""
        policy: dict[str, object] = {"allow": allow, "secrets": secrets}
        policy |= {name: items for name, items in (("deny", deny), ("headers", headers)) if items}
        answer = yield Request("PUT", f"{self._route}/network", policy)
        self.info = VmInfo.from_json({**self.info.raw, "network": answer.json()})

    @call
    def network_log(self) -> Steps[list[NetworkEvent]]:
        entries = (yield Request("GET", f"{self._route}/network/log")).json()["entries"]
        return list(map(NetworkEvent.from_json, entries))


class Vm(Blocking, BaseVm["Vm", Process]):
    """The end of a `with` destroys it."""

    _process_class = Process

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with contextlib.suppress(NotFound):
            self.destroy()


class AsyncVm(Awaiting, BaseVm["AsyncVm", AsyncProcess]):
    """The end of an `async with` destroys it, also in a task that is being cancelled."""

    _process_class = AsyncProcess

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        with anyio.CancelScope(shield=True), contextlib.suppress(NotFound):
            await self.destroy()
