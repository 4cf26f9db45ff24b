"""What an action costs in events that do not depend on the speed of the machine."""

import contextlib
import ctypes
import os
import platform
import struct
import subprocess
import tempfile
from pathlib import Path

PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}
TRACEPOINTS = {"exits": "kvm/kvm_exit", "system_calls": "raw_syscalls/sys_enter"}


def tracepoint_ids():
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(["mount", "-t", "tracefs", "tracefs", directory], check=True)
        try:
            events = Path(directory, "events")
            return {
                name: int((events / path / "id").read_text()) for name, path in TRACEPOINTS.items()
            }
        finally:
            subprocess.run(["umount", directory], check=True)


def open_counter(tracepoint, processor):
    tracepoint_type, size, every_process = 2, 64, -1
    attributes = struct.pack("IIQ", tracepoint_type, size, tracepoint).ljust(size, b"\0")
    libc = ctypes.CDLL(None, use_errno=True)
    call = PERF_EVENT_OPEN[platform.machine()]
    fd = libc.syscall(call, attributes, every_process, processor, -1, 0)
    assert fd >= 0, os.strerror(ctypes.get_errno())
    return fd


def page_faults():
    return int(Path("/proc/vmstat").read_text().partition("\npgfault ")[2].split()[0])


def family(pid):
    yield pid
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in children.read_text().split():
                yield from family(int(child))


def bytes_copied():
    """Through read, write and their kin. A parent takes over the count of a child that it reaps."""
    total = 0
    for pid in family(os.getpid()):
        with contextlib.suppress(OSError):
            total += sum(int(word) for word in Path(f"/proc/{pid}/io").read_text().split()[1:4:2])
    return total


class Counters:
    """They count for the whole host, and slow it down: no time is taken while they are open."""

    def __init__(self):
        self.fds = {
            name: [open_counter(tracepoint, cpu) for cpu in sorted(os.sched_getaffinity(0))]
            for name, tracepoint in tracepoint_ids().items()
        }

    def close(self):
        for fds in self.fds.values():
            for fd in fds:
                os.close(fd)

    def _events(self):
        return {
            name: sum(struct.unpack("Q", os.read(fd, 8))[0] for fd in fds)
            for name, fds in self.fds.items()
        }

    def count(self, action):
        copied, faults, before = bytes_copied(), page_faults(), self._events()
        result = action()
        counts = {name: value - before[name] for name, value in self._events().items()}
        counts["page_faults"] = page_faults() - faults
        counts["bytes_copied"] = bytes_copied() - copied
        return counts, result
