"""The keyword arguments of calls. They have the names and defaults of api/openapi.yaml."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NotRequired, TypedDict

from cloche.models import Snapshot

Scope = Literal[
    "vms",
    "exec",
    "files",
    "snapshots",
    "images",
    "approve",
    "audit",
    "metrics",
    "ssh",
    "move",
    "all_vms",
]
OnExpiry = Literal["delete", "suspend", "suspend_until_resumed", "stop"]
Keep = Literal["head", "tail", "ends"]
Tool = Literal["exec", "process", "terminal", "input", "file", "read", "write", "port", "user", "*"]


class Rule(TypedDict):
    tool: Tool
    match: NotRequired[str]
    action: Literal["allow", "ask", "deny"]
    timeout_s: NotRequired[int]


class Header(TypedDict):
    """To be set in HTTPS requests to `host`. `${secret:NAME}` in `value` becomes that secret."""

    host: str
    name: str
    value: NotRequired[str]  # no answer has it
    secrets: NotRequired[Sequence[str]]  # only answers have them


class Network(TypedDict, total=False):
    allow: Sequence[str]
    deny: Sequence[str]
    secrets: Sequence[str]
    headers: Sequence[Header]
    tap: str
    address: str
    gateway: str


class Limits(TypedDict, total=False):
    """None stands for the default."""

    cpu_percent: int | None
    host_memory_mib: int | None
    disk_bytes_per_s: int | None
    disk_operations_per_s: int | None
    network_bytes_per_s: int | None
    network_frames_per_s: int | None


class Drive(TypedDict):
    path: str
    read_only: NotRequired[bool]


class Mount(TypedDict):
    name: str
    path: str
    read_only: NotRequired[bool]


class Vsock(TypedDict):
    path: str


class Ready(TypedDict, total=False):
    port: int
    cmd: str
    timeout_ms: int


class CreateOptions(TypedDict, total=False):
    name: str
    image: str
    snapshot: Snapshot | str
    vcpus: int
    memory_mib: int
    disk_mib: int
    ephemeral: bool
    volumes: Sequence[Mount]
    env: Mapping[str, str]
    user: str
    cwd: str
    command: bool | Sequence[str]
    ready: Ready
    labels: Mapping[str, str]
    ttl_s: int
    idle_s: int
    on_expiry: OnExpiry
    resume_ttl_s: int
    limits: Limits
    network: Network
    rules: Sequence[Rule]
    cold: bool
    boot_timeout_ms: int
    vsock: Vsock
    kernel: str
    initrd: str
    cmdline: str
    drives: Sequence[Drive]
    idempotency_key: str


class BuildOptions(TypedDict, total=False):
    """
    `file` is the Dockerfile's path, or `text` its content. `bases` gives an image for a reference
    in it. `log` is called with the output.
    """

    file: str | os.PathLike[str]
    text: str
    args: Mapping[str, str]
    labels: Mapping[str, str]
    bases: Mapping[str, str]
    target: str
    no_cache: bool
    allow: Sequence[str] | None
    vcpus: int
    memory_mib: int
    disk_mib: int
    log: Callable[[str], object] | None


class ComposeOptions(CreateOptions, total=False):
    """`variables` are what the files may name, by default this process's environment."""

    copy: Sequence[str | os.PathLike[str]]
    exclude: str | Sequence[str]
    variables: Mapping[str, str]
    builds: BuildOptions
    wait_timeout_s: int


class UpdateOptions(TypedDict, total=False):
    """None removes a label or a time. The sizes are for a VM that is stopped."""

    labels: Mapping[str, str | None]
    ttl_s: int | None
    idle_s: int | None
    on_expiry: OnExpiry
    resume_ttl_s: int | None
    limits: Limits
    rules: Sequence[Rule]
    vcpus: int
    memory_mib: int
    disk_mib: int


class StopOptions(TypedDict, total=False):
    force: bool
    timeout_ms: int


class RebootOptions(StopOptions, total=False):
    boot_timeout_ms: int


class CommandOptions(TypedDict, total=False):
    env: Mapping[str, str] | None
    cwd: str | None
    user: str | None
    service: str | None
    timeout_ms: int | None
    pty: bool
    rows: int
    cols: int
    stdin_open: bool
    labels: Mapping[str, str]


class StartOptions(CommandOptions, total=False):
    idempotency_key: str


class ExecOptions(CommandOptions, total=False):
    stdin: str | bytes | None
    max_output_bytes: int
    keep: Keep
    detach: bool
    shell: str | None


class ShellOptions(TypedDict, total=False):
    env: Mapping[str, str] | None
    cwd: str | None
    user: str | None
    service: str | None
    idempotency_key: str


class FileOptions(TypedDict, total=False):
    user: str | None
    sudo: bool
    service: str | None


class ShareOptions(TypedDict, total=False):
    public: bool
    ttl_s: int
    host: str


class SnapshotOptions(TypedDict, total=False):
    labels: Mapping[str, str]
    durable: bool
    live: bool
    ttl_s: int
    idempotency_key: str


class ForkOptions(TypedDict, total=False):
    spread: bool
    labels: Mapping[str, str]
    ttl_s: int
    idempotency_key: str


class SecretOptions(TypedDict, total=False):
    env: str
    methods: Sequence[str]
    paths: Sequence[str]
    query: bool
    labels: Mapping[str, str]
    exclusive: bool


class Quota(TypedDict, total=False):
    vms: int
    vcpus: int
    memory_mib: int
    disk_mib: int
    snapshot_bytes: int
    image_bytes: int
    requests_per_s: int
    connections: int


class Ceilings(TypedDict, total=False):
    images: Sequence[str]
    hosts: Sequence[str]
    secrets: Sequence[str]


class TokenOptions(TypedDict, total=False):
    scopes: Sequence[Scope]
    ttl_s: int
    vm: str
    snapshots: Sequence[Snapshot | str]
    approves: Sequence[str]
    quota: Quota
    ceilings: Ceilings
    limits: Limits
    rules: Sequence[Rule]
    end_vms: bool


class AuditOptions(TypedDict, total=False):
    after: int | str
    since_s: int
    type: str
    vm: str
    actor: str
