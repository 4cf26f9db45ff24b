"""A daemon: its VMs, snapshots, images, volumes, secrets, tokens, approvals and logs."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Literal, Self, TypeVar, Unpack

import anyio
import anyio.to_thread

from cloche import _compose, _images
from cloche._arguments import explained
from cloche._calls import (
    NDJSON,
    AsyncConnection,
    Awaiting,
    Blocking,
    Connection,
    Steps,
    StreamRequest,
    call,
    pages,
    streaming,
)
from cloche._http import Config, Content, Request, archive_content, segment
from cloche._streams import RecordDecoder, decode_bytes
from cloche._vm import AsyncVm, BaseVm, Vm
from cloche._volume_files import VolumeFileCalls
from cloche.models import (
    Approval,
    Collected,
    Drained,
    Host,
    Image,
    Info,
    InventoryItem,
    Json,
    LifecycleEvent,
    Model,
    NewToken,
    Secret,
    Snapshot,
    SshKey,
    Storage,
    Token,
    VmInfo,
    VmUsage,
    Volume,
)
from cloche.options import (
    AuditOptions,
    BuildOptions,
    ComposeOptions,
    CreateOptions,
    SecretOptions,
    TokenOptions,
)

V = TypeVar("V")
T = TypeVar("T")
M = TypeVar("M", bound=Model)

# Every label must match. None matches any value.
LabelFilter = Mapping[str, str | None] | None


def _filters(labels: LabelFilter) -> Json:
    pairs = (labels or {}).items()
    return {"label": [key if value is None else f"{key}={value}" for key, value in pairs]}


def _one(model: type[M], request: Request) -> Steps[M]:
    return model.from_json((yield request).json())


def _all(model: type[M], name: str, **query: object) -> Steps[list[M]]:
    return list(map(model.from_json, (yield from pages(f"/v1/{name}", name, query))))


class BaseClient(VolumeFileCalls, Generic[V]):
    _connection_class: Callable[[Config], Any]
    _vm_class: Callable[[Any, Json], V]

    @explained
    def __init__(
        self,
        socket: str | os.PathLike[str] | None = None,
        *,
        url: str | None = None,
        token: str | None = None,
        cacert: str | os.PathLike[str] | None = None,
    ) -> None:
        """The defaults are CLOCHE_URL or else CLOCHE_SOCKET, CLOCHE_TOKEN and CLOCHE_CACERT."""
        self._connection = self._connection_class(Config.find(socket, url, token, cacert))

    @call
    def info(self) -> Steps[Info]:
        return _one(Info, Request("GET", "/v1/info"))

    @call
    def specification(self) -> Steps[str]:
        """The OpenAPI document, as YAML."""
        return (yield Request("GET", "/openapi.yaml")).text

    @call
    def metrics(self) -> Steps[str]:
        return (yield Request("GET", "/metrics")).text

    @call
    def create(self, **options: Unpack[CreateOptions]) -> Steps[V]:
        """Starts a VM from an image or a snapshot. It takes tool calls at once."""
        return self._vm_class(self._connection, (yield Request("POST", "/v1/vms", options)).json())

    @call
    def vm(self, key: str) -> Steps[V]:
        """By id or name."""
        return self._vm_class(
            self._connection, (yield Request("GET", f"/v1/vms/{segment(key)}")).json()
        )

    @call
    def vms(self, labels: LabelFilter = None) -> Steps[list[V]]:
        found = yield from pages("/v1/vms", "vms", _filters(labels))
        return [self._vm_class(self._connection, each) for each in found]

    @call
    def snapshot(self, key: Snapshot | str) -> Steps[Snapshot]:
        return _one(Snapshot, Request("GET", f"/v1/snapshots/{segment(key)}"))

    @call
    def snapshots(self, labels: LabelFilter = None) -> Steps[list[Snapshot]]:
        return _all(Snapshot, "snapshots", **_filters(labels))

    @call
    def delete_snapshot(self, key: Snapshot | str) -> Steps[None]:
        yield Request("DELETE", f"/v1/snapshots/{segment(key)}")

    @call
    def verify_snapshot(self, key: Snapshot | str) -> Steps[int]:
        """Reads all of it, and returns how many bytes that was. Raises if any is damaged."""
        answer = yield Request("POST", f"/v1/snapshots/{segment(key)}/verify")
        return int(answer.json()["bytes_read"])

    @call
    def publish_snapshot(self, key: Snapshot | str) -> Steps[Snapshot]:
        """Puts it in the object store, so that every host of that store has it."""
        return _one(Snapshot, Request("POST", f"/v1/snapshots/{segment(key)}/publish"))

    @streaming
    def export_snapshot(
        self, key: Snapshot | str, *, base: Snapshot | str | None = None, image: bool = True
    ) -> StreamRequest[bytes]:
        """With a `base`, only what has changed since that. `import_snapshot` takes the result."""
        query = {"base": base.id if isinstance(base, Snapshot) else base, "image": image}
        return Request("GET", f"/v1/snapshots/{segment(key)}/archive", query=query), decode_bytes

    @call
    def import_snapshot(self, archive: Content, name: str | None = None) -> Steps[Snapshot]:
        return _one(
            Snapshot,
            Request(
                "POST", "/v1/snapshots", query={"name": name}, content=archive_content(archive)
            ),
        )

    @call
    def image(self, name: str) -> Steps[Image]:
        return _one(Image, Request("GET", f"/v1/images/{segment(name)}"))

    @call
    def images(self) -> Steps[list[Image]]:
        return _all(Image, "images")

    @call
    def import_image(
        self, name: str, tar: Content, *, reference: str | None = None
    ) -> Steps[Image]:
        """From an OCI archive, a `docker save` archive or a root file system."""
        route = f"/v1/images/{segment(name)}"
        return _one(
            Image,
            Request("PUT", route, query={"reference": reference}, content=archive_content(tar)),
        )

    @call
    def import_tagged_image(
        self, tar: Content, name: str | None = None, *, reference: str | None = None
    ) -> Steps[list[Image]]:
        """Like `docker load`: an image for each of the archive's tags, and one more for `name`."""
        query = {"name": name, "reference": reference}
        image = (
            yield Request("POST", "/v1/images", query=query, content=archive_content(tar))
        ).json()
        return [Image.from_json({**image, "name": each}) for each in image["names"]]

    @call
    def delete_image(self, name: str) -> Steps[None]:
        yield Request("DELETE", f"/v1/images/{segment(name)}")

    @call
    def volume(self, name: str) -> Steps[Volume]:
        return _one(Volume, Request("GET", f"/v1/volumes/{segment(name)}"))

    @call
    def volumes(self) -> Steps[list[Volume]]:
        return _all(Volume, "volumes")

    @call
    def create_volume(self, name: str, size_mib: int) -> Steps[Volume]:
        """If there is one of that name, it is kept, and grows to that size."""
        return _one(Volume, Request("PUT", f"/v1/volumes/{segment(name)}", {"size_mib": size_mib}))

    @call
    def delete_volume(self, name: str) -> Steps[None]:
        yield Request("DELETE", f"/v1/volumes/{segment(name)}")

    @call
    def storage(self) -> Steps[Storage]:
        """What takes the space of the daemon's state directory."""
        return _one(Storage, Request("GET", "/v1/storage"))

    @call
    def prune(self) -> Steps[int]:
        """Removes what nothing needs, and returns how many bytes that has freed."""
        return int((yield Request("POST", "/v1/storage/prune")).json()["freed_bytes"])

    @call
    def hosts(self) -> Steps[list[Host]]:
        return _all(Host, "hosts")

    @call
    def reported_vms(self, host: str) -> Steps[list[VmInfo]]:
        """Those that a host last reported to the store, which is all that a lost one leaves."""
        items = yield from pages(f"/v1/hosts/{segment(host)}/vms", "vms", {})
        return list(map(VmInfo.from_json, items))

    @call
    def forget_host(self, host: str) -> Steps[None]:
        yield Request("DELETE", f"/v1/hosts/{segment(host)}")

    @call
    def drain(self) -> Steps[Drained]:
        """Empties the daemon's host, which takes no new VM until `end_drain`."""
        return _one(Drained, Request("POST", "/v1/drain"))

    @call
    def end_drain(self) -> Steps[None]:
        yield Request("DELETE", "/v1/drain")

    @call
    def collect(self) -> Steps[Collected]:
        """Deletes from the object store what nothing has needed for a day."""
        return _one(Collected, Request("POST", "/v1/storage/collect"))

    @call
    def secret(self, name: str) -> Steps[Secret]:
        return _one(Secret, Request("GET", f"/v1/secrets/{segment(name)}"))

    @call
    def secrets(self) -> Steps[list[Secret]]:
        return _all(Secret, "secrets")

    @call
    def set_secret(
        self, name: str, value: str, hosts: Sequence[str] | None, **options: Unpack[SecretOptions]
    ) -> Steps[Secret]:
        """Guests see a placeholder, which becomes the value in HTTPS requests to `hosts`.

        With None for those, it goes wherever its owner names it in a network's `headers`.
        """
        body = {"value": value, "hosts": hosts, "for_headers": hosts is None, **options}
        return _one(Secret, Request("PUT", f"/v1/secrets/{segment(name)}", body))

    @call
    def update_secret(
        self, name: str, value: str | None = None, *, labels: Mapping[str, str] | None = None
    ) -> Steps[Secret]:
        """Replaces what is given, and keeps the rest."""
        body = {"value": value, "labels": labels}
        return _one(Secret, Request("PATCH", f"/v1/secrets/{segment(name)}", body))

    @call
    def delete_secret(self, name: str) -> Steps[None]:
        yield Request("DELETE", f"/v1/secrets/{segment(name)}")

    @call
    def ssh_keys(self) -> Steps[list[SshKey]]:
        return list(map(SshKey.from_json, (yield from pages("/v1/ssh-keys", "ssh_keys", {}))))

    @call
    def set_ssh_key(self, name: str, public_key: str) -> Steps[SshKey]:
        """`public_key` is the line of a .pub file."""
        body = {"public_key": public_key}
        return _one(SshKey, Request("PUT", f"/v1/ssh-keys/{segment(name)}", body))

    @call
    def delete_ssh_key(self, name: str) -> Steps[None]:
        yield Request("DELETE", f"/v1/ssh-keys/{segment(name)}")

    @call
    def token(self, key: Token | str | None = None) -> Steps[Token]:
        """By id or name, and by default the client's own."""
        route = "/v1/token" if key is None else f"/v1/tokens/{segment(key)}"
        return _one(Token, Request("GET", route))

    @call
    def tokens(self) -> Steps[list[Token]]:
        return _all(Token, "tokens")

    @call
    def create_token(
        self, name: str | None = None, **terms: Unpack[TokenOptions]
    ) -> Steps[NewToken]:
        return _one(NewToken, Request("POST", "/v1/tokens", {"name": name, **terms}))

    @call
    def renew_token(self, key: Token | str, ttl_s: int) -> Steps[Token]:
        return _one(Token, Request("PATCH", f"/v1/tokens/{segment(key)}", {"ttl_s": ttl_s}))

    @call
    def set_token_quota(self, key: Token | str, /, **quota: int | None) -> Steps[Token]:
        """Changes those parts of a live token's quota. None stands for the default."""
        return _one(Token, Request("PATCH", f"/v1/tokens/{segment(key)}", {"quota": quota}))

    @call
    def revoke_token(self, key: Token | str) -> Steps[None]:
        yield Request("DELETE", f"/v1/tokens/{segment(key)}")

    @call
    def approval(self, key: Approval | str) -> Steps[Approval]:
        """With the whole of its call."""
        return _one(Approval, Request("GET", f"/v1/approvals/{segment(key)}"))

    @call
    def approvals(self) -> Steps[list[Approval]]:
        return _all(Approval, "approvals")

    @call
    def answer(
        self, key: Approval | str, *, approve: bool, reason: str | None = None
    ) -> Steps[Approval]:
        body = {"approve": approve, "reason": reason}
        return _one(Approval, Request("POST", f"/v1/approvals/{segment(key)}", body))

    @streaming
    def audit(
        self, *, follow: bool = False, **filters: Unpack[AuditOptions]
    ) -> StreamRequest[Json]:
        """The audit log's records, and with `follow` the new ones too."""
        query = {"follow": follow, **filters}
        return Request("GET", "/v1/audit", query=query, headers=NDJSON), RecordDecoder()

    @streaming
    def events(
        self,
        after: int | str | None = None,
        vm: BaseVm[Any, Any] | str | None = None,
        follow: bool = True,
    ) -> StreamRequest[LifecycleEvent]:
        """
        The events whose `seq` is above `after`: with 0 all that are kept, and with None only new
        ones. `vm` is a VM or its id. With `follow`, the stream waits for further events.
        """
        query = {"after": after, "vm": vm.id if isinstance(vm, BaseVm) else vm, "follow": follow}
        request, records = (
            Request("GET", "/v1/events", query=query, headers=NDJSON),
            RecordDecoder(),
        )
        return request, lambda piece: map(LifecycleEvent.from_json, records(piece))

    @streaming
    def vm_usage(
        self, *vms: BaseVm[Any, Any] | str, follow: bool = False
    ) -> StreamRequest[VmUsage]:
        """Of up to 100 VMs, or their ids. With `follow`, again every second."""
        ids = ",".join(vm.id if isinstance(vm, BaseVm) else vm for vm in vms)
        request = Request("GET", "/v1/usage", query={"vms": ids, "follow": follow}, headers=NDJSON)
        records = RecordDecoder()
        return request, lambda piece: map(VmUsage.from_json, records(piece))

    @call
    def inventory(
        self, labels: LabelFilter = None, *, kind: Literal["vm", "snapshot"] | None = None
    ) -> Steps[list[InventoryItem]]:
        return _all(InventoryItem, "inventory", kind=kind, **_filters(labels))


class Client(Blocking, BaseClient[Vm]):
    """Any thread may use it. It can be pickled, as can its VMs. Closing it destroys nothing."""

    _connection_class = Connection
    _vm_class = Vm

    @explained
    def pull_image(self, reference: str, name: str | None = None) -> Image:
        """From a registry, with skopeo and its logins on this machine."""
        return _images.pull(self, reference, name)

    @explained
    def build(
        self, folder: str | os.PathLike[str], name: str, **options: Unpack[BuildOptions]
    ) -> Image:
        """Makes an image from a Dockerfile. A base image that the daemon lacks is pulled first."""
        return _images.build(self, folder, name, options)

    @explained
    def compose_up(self, *files: str | os.PathLike[str], **options: Unpack[ComposeOptions]) -> Vm:
        """Starts a Compose project in a new VM, and waits until its services are healthy."""
        return _compose.up(self, files, options)

    def close(self) -> None:
        self._connection.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncClient(Awaiting, BaseClient[AsyncVm]):
    """As Client, with each call to be awaited."""

    _connection_class = AsyncConnection
    _vm_class = AsyncVm

    async def _in_thread(self, work: Callable[[Client], T]) -> T:
        """For the calls that read local files between requests. They cannot be cancelled."""
        client = Client.__new__(Client)
        client._connection = Connection(self._connection.config)
        with client:
            return await anyio.to_thread.run_sync(work, client)

    async def pull_image(self, reference: str, name: str | None = None) -> Image:
        return await self._in_thread(lambda client: client.pull_image(reference, name))

    async def build(
        self, folder: str | os.PathLike[str], name: str, **options: Unpack[BuildOptions]
    ) -> Image:
        return await self._in_thread(lambda client: client.build(folder, name, **options))

    async def compose_up(
        self, *files: str | os.PathLike[str], **options: Unpack[ComposeOptions]
    ) -> AsyncVm:
        vm = await self._in_thread(lambda client: client.compose_up(*files, **options))
        return AsyncVm(self._connection, vm.info.raw)

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._connection.http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
