"""Each measure takes a daemon of its own, and yields figures. What is compared takes turns."""

import os
import re
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

MIB = 1 << 20
ROUNDS = 21

# A guest hands back its free memory a few seconds after a start, which would disturb a figure.
SETTLE_S = 8


@dataclass
class Figure:
    name: str
    value: float
    unit: str
    limit: float | None = None


def timed_ms(action):
    start = time.perf_counter()
    result = action()
    return (time.perf_counter() - start) * 1e3, result


def start_ms(cloche, **fields):
    took, vm = timed_ms(lambda: cloche.first_command(cloche.create(**fields)))
    cloche.destroy(vm)
    return took


def kib_field(path, name):
    return int(re.search(rf"^{name}:\s+(\d+)", Path(path).read_text(), re.MULTILINE)[1])


def start(cloche):
    start_ms(cloche)
    yield Figure(
        "cold boot → first command", median(start_ms(cloche, cold=True) for _ in range(5)), "ms"
    )
    yield Figure(
        "create from an image → first command",
        median(start_ms(cloche) for _ in range(ROUNDS)),
        "ms",
    )


def checkpoint(cloche):
    vms = [cloche.create(memory_mib=size) for size in (256, 4096)]
    for vm in vms:
        cloche.install_probe(vm)
        cloche.run(vm, "probe stamp /dev/shm/file 0 1024 1; sync")
    time.sleep(4 * SETTLE_S)

    def one_round(vm, tag):
        cloche.run(vm, f"probe stamp /dev/shm/file 0 1024 {tag}")
        snapshot_ms, snapshot = timed_ms(lambda: cloche.post(f"/vms/{vm}/snapshots"))
        cloche.run(vm, f"probe stamp /dev/shm/file 0 1024 {tag + 1000}")
        reset_ms, _ = timed_ms(lambda: cloche.post(f"/vms/{vm}/reset"))
        assert cloche.run(vm, "probe stamps /dev/shm/file") == f"{tag}*1024\n"
        cloche.post(f"/vms/{vm}/snapshots", durable=False)
        return snapshot_ms, reset_ms, snapshot["bytes"] / MIB

    # Few enough that no compaction runs meanwhile.
    rounds = [[one_round(vm, tag) for vm in vms] for tag in range(2, 9)]
    small, large = (
        [median(column) for column in zip(*rows, strict=True)] for rows in zip(*rounds, strict=True)
    )
    for index, name in enumerate(("snapshot", "reset")):
        yield Figure(f"{name} after 4 MiB dirtied, 256 MiB guest", small[index], "ms")
        yield Figure(
            f"{name} after 4 MiB dirtied, 4 GiB against 256 MiB",
            large[index] / small[index],
            "x",
            1.5,
        )
    yield Figure("stored for that snapshot", max(small[2], large[2]), "MiB", 4 * 1.25 + 0.25)


def warm_vm(cloche):
    vm = cloche.first_command(cloche.create())
    time.sleep(SETTLE_S)
    cloche.post(f"/vms/{cloche.first_command(vm)}/snapshots")
    return vm


def reset_and_command(cloche, vm):
    cloche.exchange("POST", f"/vms/{vm}/reset")
    cloche.first_command(vm)


def reset(cloche):
    vm = warm_vm(cloche)
    after_reset, warm = [], []
    for _ in range(5 * ROUNDS):
        after_reset.append(timed_ms(lambda: reset_and_command(cloche, vm))[0])
        cloche.first_command(vm)
        warm.append(timed_ms(lambda: cloche.first_command(vm))[0])
    yield Figure("command in a warm VM", median(warm), "ms")
    yield Figure("reset → first command", median(after_reset), "ms")
    yield Figure(
        "reset → first command, against a warm VM", median(after_reset) / median(warm), "x", 3
    )


def live(cloche):
    vm = warm_vm(cloche)
    cloche.install_probe(vm)
    pauses = {False: [], True: []}
    for tag in range(1, 11):
        cloche.run(vm, f"probe stamp /dev/shm/file 0 16384 {tag}")
        snapshot = cloche.post(f"/vms/{vm}/snapshots", live=tag % 2 == 0, durable=False)
        pauses[tag % 2 == 0].append(snapshot["pause_us"] / 1e3)
    yield Figure("pause of a snapshot after 64 MiB dirtied", median(pauses[False]), "ms")
    yield Figure("pause of a live snapshot after 64 MiB dirtied", median(pauses[True]), "ms")


def depth(cloche):
    vm = warm_vm(cloche)
    first = last = cloche.post(f"/vms/{vm}/snapshots")["id"]
    for step in range(199):
        cloche.run(vm, f"echo {step} | tee /dev/shm/{step} > /{step}; sync")
        last = cloche.post(f"/vms/{vm}/snapshots", durable=False)["id"]
    cloche.destroy(vm)
    time.sleep(SETTLE_S)
    rounds = [
        [start_ms(cloche, snapshot=snapshot) for snapshot in (first, last)] for _ in range(ROUNDS)
    ]
    shallow, deep = map(median, zip(*rounds, strict=True))
    yield Figure("restore → first command", shallow, "ms")
    yield Figure("restore → first command, depth 200 against 1", deep / shallow, "x", 2)


def forks(cloche):
    count, source = 100, warm_vm(cloche)
    took, copies = timed_ms(
        lambda: [
            cloche.first_command(vm["id"])
            for vm in cloche.post(f"/vms/{source}/fork", count=count)["vms"]
        ]
    )
    time.sleep(SETTLE_S)
    total_kib = sum(kib_field(f"/proc/{cloche.pid(vm)}/smaps_rollup", "Pss") for vm in copies)
    yield Figure("fork 100 → all have answered, for each", took / count, "ms")
    yield Figure("host memory for each idle fork (PSS)", total_kib / 1024 / count, "MiB", 5)


def endurance(cloche):
    vm = warm_vm(cloche)
    pids = cloche.process.pid, cloche.pid(vm)

    def usage_after(resets):
        for number in range(resets):
            cloche.exchange("POST", f"/vms/{vm}/reset")
            if number % 10 == 9:
                cloche.run(vm, "test ! -e /file && echo data > /file && sync")
        return (
            sum(kib_field(f"/proc/{pid}/status", "RssAnon") for pid in pids) / 1024,
            sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids),
            sum(path.stat().st_blocks for path in cloche.state.rglob("*")) * 512 / MIB,
        )

    memory, descriptors, disk = (
        b - a for a, b in zip(usage_after(500), usage_after(10_000), strict=True)
    )
    # A guest does not touch quite the same pages each time, and each page is copied once.
    yield Figure("growth of memory over 10,000 resets", memory, "MiB", 0.5)
    yield Figure("growth of descriptors over 10,000 resets", descriptors, "", 0)
    yield Figure("growth of disk over 10,000 resets", disk, "MiB", 0)


MEASURES = {
    measure.__name__: measure
    for measure in (start, checkpoint, reset, live, depth, forks, endurance)
}
