"""Cloche alone: what a call costs, what an idle VM does, and what many VMs change."""

import re
import time
from pathlib import Path
from statistics import median

from tests.bench import sockets
from tests.bench.figures import Figure, timed_ms
from tests.bench.latency import SETTLE_S

IDLE_S = 30


def call(arena):
    vm = arena.cloche.create().with_probe()
    time.sleep(SETTLE_S)
    stream = sockets.dial(arena.cloche.directory / "socket")
    arena.callback(stream.close)
    request = sockets.request("POST", f"/v1{vm.route}/exec", b'{"argv":["/bin/true"]}')

    def exchange():
        """Python's own work would be a tenth of the time."""
        stream.sendall(request)
        answer = sockets.receive_some(stream)
        return answer if answer.endswith(b"}\n") else answer + sockets.receive_some(stream)

    calls, spawns = [], []
    for _ in range(arena.rounds(10)):
        spawns += (
            float(line) * 1e3 for line in vm.run("probe", "spawn", "/bin/true", "20").split()
        )
        for _ in range(20):
            took, answer = timed_ms(exchange)
            assert b'"exit_code":0' in answer
            calls.append(took)
    yield Figure("exec of true over HTTP", median(calls), "ms")
    yield Figure("exec of true, against the guest's spawn", median(calls) / median(spawns), "x", 2)


def wake_ups(pid):
    """By thread name."""
    counts = {}
    for task in Path(f"/proc/{pid}/task").iterdir():
        status = (task / "status").read_text()
        name = status.split()[1]
        switches = sum(map(int, re.findall(r"ctxt_switches:\s+(\d+)", status)))
        counts[name] = counts.get(name, 0) + switches
    return counts


def idle(arena):
    vm = arena.cloche.create().first_command()
    time.sleep(IDLE_S)
    before = wake_ups(arena.cloche.process.pid), wake_ups(vm.pid)
    time.sleep(IDLE_S)
    daemon, process = (
        {name: count - old.get(name, 0) for name, count in wake_ups(pid).items()}
        for pid, old in zip((arena.cloche.process.pid, vm.pid), before, strict=True)
    )
    in_guest = process.pop("vcpu")
    yield Figure("wake-ups of the daemon with an idle VM", sum(daemon.values()) / IDLE_S, "/s", 0)
    yield Figure("wake-ups of its control and I/O threads", sum(process.values()) / IDLE_S, "/s", 0)
    yield Figure("wake-ups of its vCPU, for the guest's timers", in_guest / IDLE_S, "/s")


def crowd(arena):
    cloche, vms = arena.cloche, []

    def latencies_among(count):
        while len(vms) < count:
            vms.append(cloche.create().first_command())
        time.sleep(IDLE_S)
        creates, calls = [], []
        for _ in range(21):
            cloche.await_idle()
            took, vm = timed_ms(lambda: cloche.create().first_command())
            creates.append(took)
            cloche.await_idle()
            calls += [timed_ms(vm.first_command)[0] for _ in range(5)]
            vm.destroy()
        return median(creates), median(calls)

    few, many = latencies_among(50), latencies_among(500)
    for index, name in enumerate(("create → first command", "exec")):
        yield Figure(f"{name}, with 500 VMs against 50", many[index] / few[index], "x", 1.5)


MEASURES = call, idle, crowd
