"""What the daemon answers. Members are those of api/openapi.yaml, which says what each means."""

import base64
import dataclasses
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, Self

from cloche.errors import CommandFailed

Json = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Model:
    raw: Json = field(repr=False, compare=False)
    """The answer itself, also with what a later daemon has added."""

    @classmethod
    def from_json(cls, raw: Json) -> Self:
        def read(name: str) -> Any:
            value = raw.get(name)
            return datetime.fromisoformat(value) if value and name.endswith("_at") else value

        values = {each.name: read(each.name) for each in dataclasses.fields(cls)}
        return cls(**{**values, "raw": raw})


@dataclass(frozen=True)
class Info(Model):
    version: str
    arch: str
    accelerator: Literal["kvm", "emulated"]
    cpu: str
    limits: dict[str, int | None]
    spares: dict[str, int]
    host: dict[str, int]


@dataclass(frozen=True)
class Machine(Model):
    """What a VM and a snapshot both have."""

    id: str
    name: str | None
    owner: str
    labels: dict[str, str]
    created_at: datetime
    user: str | None
    cwd: str | None
    image: str
    image_digest: str
    kernel: dict[str, str] | None
    vcpus: int
    memory_mib: int
    disk_mib: int


@dataclass(frozen=True)
class VmInfo(Machine):
    state: Literal["running", "paused", "suspended", "stopped", "failed", "lost"]
    host: str | None
    reason: str | None
    detail: str | None
    pid: int | None
    snapshot: str | None
    expires_at: datetime | None
    idle_s: int | None
    on_expiry: Literal["delete", "suspend", "suspend_until_resumed", "stop"]
    resume_ttl_s: int | None
    limits: dict[str, int | None]
    network: Json
    rules: list[Json]
    imposed: dict[str, bool]
    ephemeral: bool
    drives: list[Json]
    volumes: list[Json]
    vsock: Json | None
    confinement: Json | None
    gateway: Json | None
    network_error: str | None


@dataclass(frozen=True)
class Snapshot(Machine):
    parent: str | None
    vm: str | None
    bytes: int
    pause_us: int
    durable: bool
    lost: bool
    damaged: bool
    published: bool
    cached: bool
    digest: str | None
    expires_at: datetime | None
    imposed: Json
    drives: list[Json]
    volumes: list[Json]

    def __hash__(self) -> int:
        return hash(self.id)


@dataclass(frozen=True)
class InventoryItem(Machine):
    kind: Literal["vm", "snapshot"]
    owner_name: str | None
    policy: Json
    bytes: int | None
    state: str | None
    processor_ms: int | None
    resident_bytes: int | None


@dataclass(frozen=True)
class Host(Model):
    id: str
    name: str
    state: Literal["up", "draining", "lost"]
    url: str | None


@dataclass(frozen=True)
class Moved(Model):
    host: str
    standstill_us: int
    bytes_sent: int


@dataclass(frozen=True)
class Drained(Model):
    vms_moved: int
    volumes_moved: int
    snapshots_published: int
    left: list[dict[str, str]]


@dataclass(frozen=True)
class Collected(Model):
    files_kept: int
    files_deleted: int
    chunks_deleted: int


@dataclass(frozen=True)
class Image(Model):
    name: str
    digest: str
    built_in: bool
    damaged: bool
    bytes: int
    disk_mib: int
    created_at: datetime
    config: Json


@dataclass(frozen=True)
class Volume(Model):
    id: str
    name: str
    owner: str
    size_mib: int
    bytes: int
    writer: str | None
    readers: int
    created_at: datetime


@dataclass(frozen=True)
class Storage(Model):
    total_bytes: int
    free_bytes: int
    reserve_bytes: int
    vms: dict[str, int]
    snapshots: dict[str, int]
    images: dict[str, int]
    volumes: dict[str, int]
    boot_snapshots: dict[str, int]
    largest_vms: list[Json]


@dataclass(frozen=True)
class Streams(Model):
    """Output, as text in which what is not UTF-8 has become U+FFFD, and as the exact bytes."""

    @cached_property
    def stdout_bytes(self) -> bytes:
        return base64.b64decode(self.raw["stdout"])

    @cached_property
    def stderr_bytes(self) -> bytes:
        return base64.b64decode(self.raw["stderr"])

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")


@dataclass(frozen=True)
class Exited(Model):
    exit_code: int
    signal: int | None
    timed_out: bool
    out_of_memory: bool
    duration_ms: int
    truncated: bool


@dataclass(frozen=True, eq=False, repr=False)
class Result(Exited, Streams):
    def check(self) -> Self:
        """Raises CommandFailed unless the exit code is 0."""
        if self.exit_code:
            raise CommandFailed(self)
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Result) and self.raw == other.raw

    def __repr__(self) -> str:
        unusual = [name for name in ("timed_out", "out_of_memory", "truncated") if self.raw[name]]
        end = ", ".join([f"exit_code={self.exit_code}", *(f"{name}=True" for name in unusual)])
        return f"Result({end}, stdout={self.stdout!r}, stderr={self.stderr!r})"


@dataclass(frozen=True)
class Started(Model):
    id: str
    pid: int


@dataclass(frozen=True)
class Wrote:
    stream: Literal["stdout", "stderr"]
    data: bytes
    text: str
    """The characters that `data` completes."""


@dataclass(frozen=True)
class Dropped(Model):
    """Output of a background process that was overwritten before it was read."""

    bytes: int


Event = Started | Wrote | Dropped | Exited


@dataclass(frozen=True)
class ProcessInfo(Model):
    id: str
    pid: int
    command: str
    state: Literal["running", "exited"]
    pty: bool
    started_at: datetime
    output_bytes: int
    labels: dict[str, str]
    exit_code: int | None
    signal: int | None
    timed_out: bool
    out_of_memory: bool
    duration_ms: int


@dataclass(frozen=True)
class Output(Streams):
    next_offset: int
    dropped_bytes: int

    @property
    def process(self) -> ProcessInfo:
        return ProcessInfo.from_json(self.raw["process"])


@dataclass(frozen=True)
class Entry(Model):
    name: str
    type: str
    size: int
    uid: int
    gid: int
    modified_at: datetime
    target: str | None
    user: str
    group: str
    xattrs: dict[str, str]
    path: str | None
    real_path: str | None

    @property
    def mode(self) -> int:
        return int(self.raw["mode"], 8)


@dataclass(frozen=True)
class Change(Model):
    type: Literal["create", "write", "remove", "rename", "chmod"]
    name: str


@dataclass(frozen=True)
class Changes(Model):
    path: str
    overflowed: bool

    @property
    def events(self) -> list[Change]:
        return list(map(Change.from_json, self.raw["events"]))


@dataclass(frozen=True)
class Stats(Model):
    cpu_percent: float
    memory_bytes: int
    memory_used_bytes: int
    memory_cache_bytes: int
    disk_bytes: int
    disk_used_bytes: int

    @property
    def time(self) -> datetime:
        return datetime.fromisoformat(self.raw["time"])


@dataclass(frozen=True)
class Share(Model):
    id: str
    vm: str
    creator: str
    port: int | None
    ports: list[list[int]]
    public: bool
    host: str | None
    created_at: datetime
    expires_at: datetime | None
    key: str | None = field(repr=False)
    url: str | None = field(repr=False)


@dataclass(frozen=True)
class SshKey(Model):
    id: str
    name: str
    public_key: str
    fingerprint: str
    comment: str | None
    created_at: datetime


@dataclass(frozen=True)
class NetworkEvent(Model):
    host: str
    port: int | None
    protocol: str
    outcome: Literal["allowed", "denied", "failed"]
    reason: str | None
    secret: str | None
    count: int
    first_at: datetime
    last_at: datetime


@dataclass(frozen=True)
class LifecycleEvent(Model):
    """Something that happened to a VM, a snapshot or an image. `type` is like "vm.created"."""

    seq: int
    host_id: str | None
    type: str
    vm: str | None
    name: str | None
    snapshot: str | None
    image: str | None
    approval: str | None
    reason: str | None

    @property
    def time(self) -> datetime:
        return datetime.fromisoformat(self.raw["time"])


@dataclass(frozen=True)
class VmUsage(Model):
    """What a VM's process takes of the host. The figures are None while it has no process."""

    vm: str
    processor_ms: int | None
    resident_bytes: int | None
    network_events: int | None

    @property
    def time(self) -> datetime:
        return datetime.fromisoformat(self.raw["time"])


@dataclass(frozen=True)
class Secret(Model):
    id: str
    name: str
    owner: str
    placeholder: str
    env: str | None
    hosts: list[str]
    methods: list[str]
    paths: list[str]
    query: bool
    labels: dict[str, str]
    version: int
    created_at: datetime
    updated_at: datetime


@dataclass(frozen=True)
class Token(Model):
    id: str
    name: str | None
    state: Literal["active", "expired", "revoked"]
    created_at: datetime
    expires_at: datetime
    vm: str | None
    scopes: list[str]
    snapshots: list[str]
    approves: list[str] | None
    quota: dict[str, int]
    ceilings: dict[str, list[str]]
    limits: dict[str, int]
    rules: list[Json]
    end_vms: bool
    usage: dict[str, float]


@dataclass(frozen=True)
class NewToken(Token):
    token: str = field(repr=False)
    """What its bearer sends. The daemon shows it this one time."""


@dataclass(frozen=True)
class Approval(Model):
    id: str
    state: Literal["pending", "approved", "denied"]
    vm: str
    vm_name: str | None
    asker: str
    asker_name: str | None
    created_at: datetime
    expires_at: datetime
    tool: str
    subject: str
    user: str | None
    rule: Json
    call: Json | None
