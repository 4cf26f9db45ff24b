"""Kernels, sizes and processors, and what the VM's process is left with."""

import os
import re
import struct
import subprocess
from pathlib import Path

import pytest

from tests.vm.cloche import BUILD, SOAK
from tests.vm.guests import with_probe

CLOUD = BUILD / "share/test/cloud-kernel"
MODULES = "virtio*", "vsock*", "vmw_vsock_virtio*", "*failover*", "rng-core*", "pvpanic*"


def test_a_bzimage_boots_with_the_operators_command_line(daemon):
    vm = daemon.create(kernel=str(BUILD / "share/bzImage"), cmdline="quiet colour=green")
    assert vm.run("cat /proc/cmdline").endswith(" colour=green\n")


def test_debians_cloud_kernel_boots_restores_and_panics(daemon, tmp_path):
    modules = [str(path) for name in MODULES for path in (CLOUD / "modules").rglob(f"{name}.ko*")]
    assert any("virtio_mmio" in path for path in modules)
    initrd = tmp_path / "initrd"
    subprocess.run(["cp", *modules, tmp_path], check=True)
    names = "\n".join(Path(path).name for path in modules).encode()
    pack = ["busybox", "cpio", "-o", "-H", "newc", "-F", initrd]
    subprocess.run(pack, input=names, cwd=tmp_path, check=True)

    vm = daemon.create(
        kernel=str(CLOUD / "vmlinuz"), initrd=str(initrd), cmdline="quiet", boot_timeout_ms=240_000
    )
    assert re.fullmatch(r"6\.12\..*-cloud-amd64\n", vm.run("uname -r; echo kept > /file"))
    copy = daemon.create(snapshot=vm.snapshot()["id"])
    assert copy.run("cat /file") == "kept\n"
    copy.request("POST", "/exec", {"cmd": "kill -SEGV 1; echo c > /proc/sysrq-trigger"})
    assert copy.wait_until_ended()["reason"] == "panic"


def test_a_kernel_that_faults_with_no_handler_ends_in_a_triple_fault(daemon, tmp_path):
    address, undefined_instruction = 16 << 20, b"\x0f\x0b"
    header = struct.pack(
        "<16sHHIQQQIHHH6x", b"\x7fELF\2\1\1", 2, 62, 1, address, 64, 0, 0, 64, 56, 1
    )
    segment = struct.pack("<IIQQQQQQ", 1, 5, 120, address, address, 2, 2, 1)
    (tmp_path / "kernel").write_bytes(header + segment + undefined_instruction)
    answer = daemon.request("POST", "/v1/vms", {"kernel": str(tmp_path / "kernel")})
    assert "triple_fault" in answer.expect_error(502, "boot_failed")


def test_the_most_vcpus_all_run_and_restore(daemon):
    vm = with_probe(daemon.create(vcpus=32, cold=True, boot_timeout_ms=240_000))
    assert vm.run("probe work sleep; probe progress") == "32\n"
    vm.pause()
    assert daemon.create(snapshot=vm.snapshot()["id"]).run("probe progress") == "32\n"


def resident_mib(vm):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{vm.pid}/status").read_text())[1]) >> 10


@pytest.mark.parametrize("memory_mib", [64, 64 << 10 if SOAK else 8 << 10])
def test_memory_is_paged_in_on_demand(daemon, memory_mib):
    vm = daemon.create(memory_mib=memory_mib, cold=True, boot_timeout_ms=280_000)
    total_mib = int(vm.run("grep MemTotal /proc/meminfo").split()[1]) >> 10
    assert memory_mib * 0.97 - 16 < total_mib < memory_mib
    assert resident_mib(vm) < 56 + memory_mib / 50


def test_the_process_has_no_capability_and_the_guest_no_virtualization(daemon):
    vm = daemon.create()
    assert os.geteuid() == 0
    for thread in Path(f"/proc/{vm.pid}/task").iterdir():
        status = (thread / "status").read_text()
        assert re.findall(r"Cap\w+:\s+(\w+)", status) == ["0" * 16] * 5
        assert "NoNewPrivs:\t1" in status
    flags = set(vm.run("grep -m1 ^flags /proc/cpuinfo").split())
    assert "hypervisor" in flags
    assert not flags & {"vmx", "svm", "arch_perfmon", "perfctr_core"}


def test_a_baseline_cpu_hides_later_features(start_daemon):
    vm = start_daemon("--cpu", "x86-64-v2").create(cold=True)
    flags = set(vm.run("grep -m1 ^flags /proc/cpuinfo").split())
    assert "sse4_2" in flags
    assert not flags & {"avx", "avx2", "xsave"}
    assert vm.daemon.create(snapshot=vm.snapshot()["id"]).run("echo ok") == "ok\n"
