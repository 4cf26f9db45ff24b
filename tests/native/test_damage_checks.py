"""When stored files are read to check them, who waits for that, and who is told of the result."""

import contextlib
import mmap
import os
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.native.events import kept_events
from tests.tripwire import HOLD, Tripwire
from tests.vm.callers import SCOPES, SMALL, Host
from tests.vm.cloche import wait_for
from tests.vm.damage import (
    CODES,
    NOTES,
    PARTS,
    damage_events,
    export,
    noted_vm,
    notes_in,
    offset_in,
    put_image,
    restore,
    spoil,
    verify,
)
from tests.vm.guests import fork, reset
from tests.vm.operations import World

READS = "preadv2", "pread64"


@pytest.fixture
def world(tmp_path):
    with contextlib.closing(Tripwire(READS)) as tripwire:
        world = World(tmp_path, tripwire).start()
        yield world
        world.stop()


@contextlib.contextmanager
def counting_reads(world, files):
    """How often the daemon begins to read each of them."""
    names, counts = {path.name: part for part, path in files.items()}, Counter()

    def judge(call):
        if call.is_of(world.process.pid) and call.file() in names and call.arguments[3] == 0:
            counts[names[call.file()]] += 1

    with world.tripwire.armed(judge):
        yield counts


def test_a_file_is_read_once_after_a_start_or_a_change_and_never_after_its_making(world):
    vm = noted_vm(world)
    with counting_reads(world, vm.files) as counts:
        reset(vm)
        fork(vm, 2)
        assert notes_in(world) == NOTES
    assert counts == {}

    world.restart()
    with counting_reads(world, vm.files) as counts, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: notes_in(world), range(16))) == [NOTES] * 16
    assert counts == dict.fromkeys(PARTS, 1)

    os.utime(vm.files["disk"])
    with counting_reads(world, vm.files) as counts:
        assert notes_in(world) == notes_in(world) == NOTES
    assert counts == {"disk": 1}


@pytest.mark.parametrize("part", ["memory", "image"])
@pytest.mark.parametrize("call", [restore, verify, export])
def test_a_check_holds_up_nobody_who_needs_other_files(world, part, call):
    vm, bystander = noted_vm(world), world.create(**SMALL)
    os.utime(vm.files[part])
    stopped = threading.Event()

    def judge(read):
        if read.is_of(world.process.pid) and read.file() == vm.files[part].name:
            stopped.set()
            return HOLD
        return None

    with ThreadPoolExecutor(1) as pool, world.tripwire.armed(judge):
        slow = pool.submit(call, world)
        wait_for(stopped.is_set, "the check")
        assert world.create(snapshot=bystander.snapshot()["id"]).run("echo served") == "served\n"
        assert len(world.list("snapshots")) == 2
        assert not slow.done()
    assert slow.result().status in (200, 201)


def test_a_request_does_not_wait_for_the_scrub(world):
    vm = noted_vm(world)
    world.stop()
    world.arguments += ("--scrub-mib-per-s=1",)
    scrubber = []

    def judge(read):
        if read.name == "pread64" and read.file() == vm.files["image"].name and not scrubber:
            scrubber.append(read.thread)
            return HOLD
        return None

    with world.tripwire.armed(judge):
        world.start()
        [thread] = wait_for(lambda: scrubber, "the scrub")
        assert notes_in(world) == NOTES
        assert os.getpriority(os.PRIO_PROCESS, thread) > os.getpriority(os.PRIO_PROCESS, 0)


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("call", [verify, export])
def test_verify_and_export_find_a_change_that_left_no_trace(start_daemon, part, call):
    daemon = start_daemon()
    path = noted_vm(daemon).files[part]
    offset = offset_in(path, f"{part} says 1000".encode())
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        # Only the first write to a mapped page changes the file's times.
        content[offset] = ord("0")
        assert notes_in(daemon) == NOTES
        changed_ns = path.stat().st_ctime_ns
        content[offset] = ord("8")
    assert path.stat().st_ctime_ns == changed_ns
    call(daemon).expect_error(400, CODES[part])
    restore(daemon).expect_error(400, CODES[part])


def test_each_caller_hears_only_of_what_it_may_see(tmp_path):
    host = Host(tmp_path)
    with host.running():
        owner, neighbour, stranger = (host.token(scopes=SCOPES) for _ in range(3))
        vm = noted_vm(owner)
        put_image(neighbour, "same")
        other = neighbour.create(image="same", name="next-door", **SMALL)
        ids = [other.snapshot(name=f"n{number}")["id"] for number in range(10)]
        spoil(vm, "image")

        def dependents(answer):
            return answer.expect_error(400, "image_damaged").split("; ")[1:]

        assert dependents(restore(owner)) == [
            'images in it: "noted"',
            'snapshots that need it: "noted"',
            'VMs that need it: "source"',
        ]
        first_eight = ", ".join(f'"n{number}"' for number in range(8))
        assert dependents(verify(neighbour, "n0")) == [
            'images in it: "same"',
            f"snapshots that need it: {first_eight} and 2 more",
            'VMs that need it: "next-door"',
        ]
        assert dependents(verify(host, ids[0]))[-1] == f'VMs that need it: "{vm.id}", "{other.id}"'
        viewer = host.token(scopes=[*SCOPES, "all_vms"])
        assert dependents(verify(viewer, ids[0]))[-2:] == dependents(verify(host, ids[0]))[-2:]
        assert len(damage_events(host, 15)) == 15
        assert len(damage_events(owner, 3)) == 3
        assert kept_events(stranger) == []
