"""Side by side: how long a user waits for a VM, and what the VM's process takes."""

import itertools
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tests.bench.figures import Comparison, Figure, take_turns

KIB, MIB = 1 << 10, 1 << 20

# A guest hands back its free memory a few seconds after a start, which would disturb a figure.
SETTLE_S = 8


def warm_vm(contender, memory_mib=256):
    vm = contender.create(memory_mib=memory_mib, saved=True).first_command()
    time.sleep(SETTLE_S)
    return vm.first_command()


def start_and_destroy(contender, start, measure, snapshot=None):
    contender.prepare(snapshot)
    measure(lambda: start().first_command()).destroy()
    rest(contender)


def rest(contender):
    """What one contender leaves to do after its turn must not fall into the next one's."""
    contender.await_idle()
    time.sleep(0.1)


def warm_snapshot(contender):
    source = warm_vm(contender)
    snapshot = source.snapshot()
    source.destroy()
    return snapshot


def reset(arena):
    def trial(contender):
        snapshot = warm_snapshot(contender)
        vm = contender.restore(snapshot).first_command()

        def run(measure):
            nonlocal vm
            old, vm = vm, measure(lambda: vm.reset(snapshot).first_command())
            if old is not vm:
                old.destroy()
            rest(contender)

        return run

    comparison = Comparison("reset → first command", "ms", at_most=0.2)
    yield take_turns(comparison, arena.rounds(21), {each.name: trial(each) for each in arena.all})


def restore(arena):
    def trial(contender):
        snapshot = warm_snapshot(contender)
        start = partial(contender.restore, snapshot)
        return partial(start_and_destroy, contender, start, snapshot=snapshot)

    comparison = Comparison("restore → first command", "ms", at_most=0.5)
    yield take_turns(comparison, arena.rounds(21), {each.name: trial(each) for each in arena.all})


def sustained(arena):
    """With no pause between VMs, whatever is done ahead or afterwards is on the clock too."""
    count = 10 * arena.scale

    def cycle(contender, snapshot):
        for _ in range(count):
            contender.restore(snapshot).first_command().destroy()
        contender.await_idle()

    def trial(contender, snapshot, measure):
        measure(lambda: cycle(contender, snapshot))
        return lambda took_ms: took_ms / count

    trials = {each.name: partial(trial, each, warm_snapshot(each)) for each in arena.all}
    comparison = Comparison("restore, first command and destroy, without a pause", "ms")
    yield take_turns(comparison, arena.rounds(2), trials)


def create(arena):
    trials = {each.name: partial(start_and_destroy, each, each.create) for each in arena.all}
    comparison = Comparison("create from an image → first command", "ms", at_most=0.1)
    yield take_turns(comparison, arena.rounds(7), trials)


def boot(arena):
    trials = {each.name: partial(start_and_destroy, each, each.boot) for each in arena.all}
    yield take_turns(
        Comparison("cold boot → first command", "ms", at_most=1), arena.rounds(7), trials
    )


def fork(arena):
    def trial(contender, source, measure):
        source.first_command()
        copies = measure(
            lambda: list(pool.map(lambda vm: vm.first_command(), source.fork(16, pool)))
        )
        for vm in copies:
            vm.destroy()
        rest(contender)

    with ThreadPoolExecutor(2 * os.cpu_count()) as pool:
        trials = {each.name: partial(trial, each, warm_vm(each, 1024)) for each in arena.all}
        comparison = Comparison("fork 16 of a 1 GiB VM → all have answered", "ms", at_most=0.25)
        yield take_turns(comparison, arena.rounds(3), trials)


def checkpoint(arena):
    def trial(contender, vm, measure):
        vm.run("probe", "stamp", "/dev/shm/file", "0", "1024", str(time.monotonic_ns()))
        measure(vm.checkpoint)
        rest(contender)

    trials = {
        each.name: partial(trial, each, warm_vm(each, 1024).with_probe()) for each in arena.all
    }
    comparison = Comparison("checkpoint after 4 MiB dirtied, 1 GiB VM", "ms", at_most=0.25)
    yield take_turns(comparison, arena.rounds(11), trials)


def own_kib(pid, guest_bytes):
    """Resident and anonymous memory, less the run of mappings that is the guest's."""
    blocks = re.split(r"\n(?=[0-9a-f]+-)", Path(f"/proc/{pid}/smaps").read_text())
    mappings = [
        {name: int(kib) for name, kib in re.findall(r"(\w+): +(\d+) kB", each)} for each in blocks
    ]

    def total(run, name):
        return sum(mapping[name] for mapping in run)

    runs = (
        mappings[i:j] for i, j in itertools.combinations(range(len(mappings) + 1), 2) if j - i < 32
    )
    fitting = (run for run in runs if 0 <= total(run, "Size") * KIB - guest_bytes < 4 * MIB)
    in_use = (run for run in fitting if total(run, "Rss") * KIB > 8 * MIB)
    guest = min(in_use, key=lambda run: total(run, "Size"))
    return [total(mappings, name) - total(guest, name) for name in ("Rss", "Anonymous")]


def memory(arena):
    resident = Comparison("the VM process's own resident memory", "KiB", at_most=0.33)
    private = Comparison("the private part of that", "KiB")
    for contender in arena.all:
        vm = contender.boot().first_command()
        figures = own_kib(vm.pid, 256 * MIB)
        resident.samples[contender.name], private.samples[contender.name] = ([x] for x in figures)
        vm.destroy()
    yield resident
    yield private
    yield Figure("private memory of cloche-vm", private.median("Cloche") / KIB, "MiB", at_most=1)


MEASURES = reset, restore, sustained, create, boot, fork, checkpoint, memory
