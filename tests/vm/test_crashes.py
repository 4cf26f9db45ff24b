"""
A fault at one step after another of each operation. A step is a system call of the daemon or of a
VM's process that changes a file or passes a message; a tripwire finds them and strikes.
"""

import contextlib
import errno
import http.client
import itertools
import os
import signal
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest

from tests import oci
from tests.tripwire import Tripwire
from tests.vm.audit import (
    READ_MARK,
    assert_no_strays,
    catching_orphans,
    mark,
    mark_of,
    marked_vm,
    parse_mark,
    restored_mark,
    settles_at,
)
from tests.vm.cloche import SOAK, Daemon, Vm, wait_for
from tests.vm.guests import fork, reset, suspend

WRITES = {"pwrite64", "pwritev", "ftruncate", "fallocate", "mkdirat", "renameat", "linkat", "bind"}
SYNCS = {"fsync", "fdatasync"}
REMOVALS = {"unlinkat", "unlink", "rmdir"}
MESSAGES = {"sendmsg", "sendto", "recvmsg"}
OPENINGS = {"openat", "socket", "socketpair", "eventfd2", "pidfd_open"}

BASE, CHANGED, LATER = 1, 2, 3
DEAD = "dead"


@dataclass
class State:
    """The marks of the VMs, and of the snapshots by name; and the imported images."""

    vms: list = field(default_factory=list)
    snapshots: dict = field(default_factory=dict)
    images: list = field(default_factory=list)


@dataclass
class Change:
    request: tuple
    before: State
    after: State
    subject: Vm | None = None
    is_undone_on_error: bool = True
    is_finished: Callable = lambda: True  # the work that it leaves to the background
    follow_up: Callable = lambda: None


class World(Daemon):
    """A daemon on a tripwire, with the snapshot "base" and a VM that no fault may touch."""

    def __init__(self, directory, tripwire):
        super().__init__(directory)
        self.tripwire = tripwire
        self.kinds = itertools.count(65)

    def start(self):
        self.process = self.tripwire.popen(self.command, stdin=subprocess.DEVNULL)
        wait_for(self._answers, "the daemon")
        return self

    def furnish(self):
        self.bystander = marked_vm(self, BASE)
        self.keep = {self.bystander.id, self.bystander.snapshot(name="base")["id"]}
        self.subject().snapshot(name="new")
        route = "/v1/snapshots/new/archive"
        self.archive = self.request("GET", route, query={"base": "base"}).expect(200)
        self.clear(self.keep)

    def subject(self):
        return mark(self.create(snapshot="base"), CHANGED)

    def imported_images(self):
        return [image["name"] for image in self.list("images") if not image["built_in"]]

    def tidy(self):
        self.clear(self.keep)
        for name in self.imported_images():
            self.request("DELETE", f"/v1/images/{name}").expect(204)

    def _mark_unless_dead(self, vm):
        answer = vm.request("POST", "/exec", {"cmd": READ_MARK})
        if answer.status == 200:
            return parse_mark(answer.json["stdout"])
        answer.expect_error(502, "vm_died")
        reset(vm, snapshot="base")
        assert mark_of(vm) == BASE
        return DEAD

    def observe(self):
        assert self.bystander.describe()["pid"] == self.bystander.pid
        assert mark_of(self.bystander) == BASE
        vms, snapshots = (
            [item for item in self.list(kind) if item["id"] not in self.keep]
            for kind in ("vms", "snapshots")
        )
        return State(
            [self._mark_unless_dead(Vm(self, vm)) for vm in vms],
            {snapshot["name"]: restored_mark(self, snapshot["id"]) for snapshot in snapshots},
            self.imported_images(),
        )


@pytest.fixture(scope="module")
def _world(tmp_path_factory):
    tripwire = Tripwire(WRITES | SYNCS | REMOVALS | MESSAGES | OPENINGS)
    with contextlib.closing(tripwire), catching_orphans():
        world = World(tmp_path_factory.mktemp("crashes"), tripwire).start()
        world.furnish()
        yield world
        try:
            assert restored_mark(world, "base") == BASE
        finally:
            world.stop()


@pytest.fixture
def world(_world):
    yield _world
    _world.tidy()


def creating(world):
    return Change(("POST", "/v1/vms", {"snapshot": "base"}), State(), State([BASE]))


def booting(world):
    """The first VM of its kind, which leaves a boot snapshot for the next."""
    kind = {"memory_mib": next(world.kinds)}
    change = Change(("POST", "/v1/vms", kind), State(), State([0]))
    change.follow_up = lambda: world.create(**kind).run("true")
    return change


def snapshotting(world):
    vm = world.subject()
    request = "POST", f"{vm.route}/snapshots", {"name": "new"}
    return Change(request, State([CHANGED]), State([CHANGED], {"new": CHANGED}), vm)


def forking(world):
    vm = world.subject()
    request = "POST", f"{vm.route}/fork", {"count": 2}
    return Change(request, State([CHANGED]), State([CHANGED] * 3), vm)


def resetting(world):
    """To another layer than the one that the VM stands on, which then goes."""
    vm = world.subject()
    world.request("DELETE", f"/v1/snapshots/{vm.snapshot(durable=False)['id']}").expect(204)
    request = "POST", f"{vm.route}/reset", {"snapshot": "base"}
    return Change(request, State([CHANGED]), State([BASE]), vm, is_undone_on_error=False)


def suspending(world):
    vm = world.subject()
    return Change(("POST", f"{vm.route}/suspend"), State([CHANGED]), State([CHANGED]), vm)


def resuming(world):
    vm = world.subject()
    suspend(vm)
    return Change(("POST", f"{vm.route}/resume"), State([CHANGED]), State([CHANGED]), vm)


def importing(world):
    return Change(("POST", "/v1/snapshots", world.archive), State(), State([], {"new": CHANGED}))


def importing_an_image(world):
    request = "PUT", "/v1/images/new", oci.tar(oci.entry("file", b"content"))
    change = Change(request, State(), State(images=["new"]), is_undone_on_error=False)

    def boot_it():
        for name in world.imported_images():
            assert world.create(image=name, memory_mib=64).read("/file") == b"content"

    change.follow_up = boot_it
    return change


def deleting_a_vm(world):
    vm = world.subject()
    suspend(vm)
    vm.resume()
    return Change(("DELETE", vm.route), State([CHANGED]), State())


def deleting_a_snapshot(world):
    """With one child, into which it is then merged."""
    with world.subject() as vm:
        vm.snapshot(name="old")
        mark(vm, LATER).snapshot(name="new")
    count = len(world.files("layers"))
    before, after = State([], {"old": CHANGED, "new": LATER}), State([], {"new": LATER})
    change = Change(("DELETE", "/v1/snapshots/old"), before, after, is_undone_on_error=False)
    change.is_finished = lambda: len(world.files("layers")) == count - 2
    return change


class Fault:
    """Strikes at the first step for which `is_due(number, name)`, and notes the steps up to it."""

    statuses = ()

    def __init__(self, world, is_due):
        self.daemon = world.process.pid
        self.is_due = is_due
        self.steps = []
        self.struck = False

    def __call__(self, call):
        if self.struck or not self.concerns(call, call.is_of(self.daemon)):
            return None
        name = self._name(call)
        # Of a run of writes to one file, the first two stand for all.
        if not name or (name.startswith("pwrite") and self.steps[-2:] == [name, name]):
            return None
        self.steps.append(name)
        self.struck = self.is_due(len(self.steps), name)
        return self.strike(call) if self.struck else None

    def _name(self, call):
        if call.name not in {"pwrite64", "pwritev", *SYNCS}:
            return call.name
        if call.name in SYNCS or call.file() != "state.db-wal":
            return f"{call.name} {call.file()}"
        # The header of a frame in SQLite's log has the database's size if it ends a transaction.
        _, address, size, *_ = call.arguments
        return "commit" if size == 24 and any(call.memory(address, size)[4:8]) else None


def is_writing(call):
    creates = call.name == "openat" and call.arguments[2] & (os.O_CREAT | os.O_TMPFILE & ~os.O_DIRECTORY)
    return creates or call.name in WRITES | SYNCS


class KilledDaemon(Fault):
    def concerns(self, call, of_daemon):
        changes = is_writing(call) or call.name in REMOVALS or call.name == "sendto"
        return call.name == "sendmsg" or (of_daemon and changes)

    def strike(self, call):
        of_daemon = call.is_of(self.daemon)
        os.kill(self.daemon, signal.SIGKILL)
        return errno.EINTR if of_daemon else None


class KilledVm(Fault):
    statuses = (502,)

    def concerns(self, call, of_daemon):
        return not of_daemon and call.name in WRITES | MESSAGES

    def strike(self, call):
        os.kill(call.thread, signal.SIGKILL)
        return errno.EINTR


class FailingDisk(Fault):
    statuses = (500, 507)

    def concerns(self, call, of_daemon):
        return is_writing(call) if of_daemon else call.name in ("pwrite64", "pwritev")

    def strike(self, call):
        return errno.EIO if call.name in SYNCS else errno.ENOSPC


class NoDescriptor(Fault):
    statuses = (429,)

    def concerns(self, call, of_daemon):
        return of_daemon and call.name in OPENINGS

    def strike(self, call):
        return errno.EMFILE


def attempt(world, change, fault):
    """The answer, or None if the daemon died without one."""
    answer = None
    with world.tripwire.armed(fault):
        with contextlib.suppress(ConnectionError, http.client.HTTPException):
            answer = world.request(*change.request)
        wait_for(lambda: fault.struck or change.is_finished(), "the background's work")
    assert answer or (fault.struck and isinstance(fault, KilledDaemon))
    return answer


def agrees(seen, state, deaths):
    vms = [DEAD if found == DEAD else wanted for found, wanted in zip(seen.vms, state.vms, strict=False)]
    same = seen == State(vms, state.snapshots, state.images) and len(vms) == len(state.vms)
    return same and seen.vms.count(DEAD) <= deaths


def run_trial(world, operation, fault_kind, is_due):
    change = operation(world)
    fault = fault_kind(world, is_due)
    answer = attempt(world, change, fault)
    print(operation.__name__, len(fault.steps), fault.steps[-1:], answer and answer.body[:300])
    refused = answer is not None and answer.status >= 300
    assert not refused or (fault.struck and answer.status in fault.statuses)
    is_atomic = refused and change.is_undone_on_error
    if fault.struck and fault_kind is KilledDaemon:
        world.restart(signal.SIGKILL)

    outcomes = [change.before] if is_atomic else [change.before, change.after]
    if answer and not refused:
        outcomes = [change.after]
    # A reset that the store cannot follow ends its VM, which the next reset brings back.
    deaths = fault_kind is KilledVm or (refused and operation is resetting)
    seen = world.observe()
    assert any(agrees(seen, outcome, deaths) for outcome in outcomes), seen
    if change.subject and DEAD not in seen.vms:
        assert mark_of(fork(change.subject)[0]) == seen.vms[0]
    change.follow_up()

    # What could not be removed at once goes at the next start.
    if fault.struck and fault_kind in (FailingDisk, NoDescriptor) and not is_atomic:
        world.restart(signal.SIGKILL)
    if seen == change.after:
        settles_at(change.is_finished, True)
    assert_no_strays(world)
    world.tidy()
    return fault


# The steps of the usual run, each of which must be there. The soak takes every step of each pair.
SPREAD = {
    (creating, KilledDaemon): [9],
    (creating, KilledVm): [4],
    (creating, FailingDisk): [],
    (creating, NoDescriptor): [7],
    (booting, KilledDaemon): [],
    (snapshotting, KilledDaemon): [3, 5, 12],
    (snapshotting, KilledVm): [3],
    (snapshotting, FailingDisk): [9],
    (snapshotting, NoDescriptor): [],
    (forking, KilledDaemon): [30],
    (forking, KilledVm): [14],
    (forking, FailingDisk): [],
    (forking, NoDescriptor): [],
    (resetting, KilledDaemon): [3, 5],
    (resetting, KilledVm): [2],
    (resetting, FailingDisk): [],
    (resetting, NoDescriptor): [],
    (suspending, KilledDaemon): [4],
    (suspending, KilledVm): [],
    (suspending, FailingDisk): [],
    (resuming, KilledDaemon): [],
    (resuming, KilledVm): [],
    (resuming, FailingDisk): [],
    (importing, KilledDaemon): [22],
    (importing, KilledVm): [],
    (importing, FailingDisk): [],
    (importing_an_image, KilledDaemon): [],
    (deleting_a_vm, KilledDaemon): [2],
    (deleting_a_vm, FailingDisk): [1],
    (deleting_a_snapshot, KilledDaemon): [14],
    (deleting_a_snapshot, FailingDisk): [],
}


@pytest.mark.parametrize(("operation", "fault"), [pair for pair in SPREAD if SOAK or SPREAD[pair]])
def test_a_fault_at_any_step_loses_nothing_and_leaves_nothing(world, operation, fault):
    for step in itertools.count(1) if SOAK else SPREAD[operation, fault]:
        if not run_trial(world, operation, fault, lambda number, _, due=step: number == due).struck:
            assert step > max(SPREAD[operation, fault], default=1)
            break


def test_an_import_killed_between_its_rows_and_its_files_leaves_neither(world):
    assert run_trial(world, importing, KilledDaemon, lambda _, name: name == "linkat").struck


def test_a_deleted_snapshots_row_is_synced_before_its_files_go(world):
    with world.subject() as vm:
        vm.snapshot(name="doomed", durable=False)
        child = vm.snapshot()
    world.request("DELETE", f"/v1/snapshots/{child['id']}").expect(204)
    watch = KilledDaemon(world, lambda *_: False)
    with world.tripwire.armed(watch):
        world.request("DELETE", "/v1/snapshots/doomed").expect(204)
    removal = min(index for index, name in enumerate(watch.steps) if name in REMOVALS)
    assert watch.steps.index("commit") < watch.steps.index("fsync state.db-wal") < removal
