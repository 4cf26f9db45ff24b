"""What bears on a machine's speed. Nothing here may tell whose machine it is."""

import os
import platform
import re
import subprocess
import tempfile
from pathlib import Path

SETTINGS = {
    "governor": "devices/system/cpu/cpu0/cpufreq/scaling_governor",
    "smt": "devices/system/cpu/smt/control",
    "numa_nodes": "devices/system/node/online",
    "clock_source": "devices/system/clocksource/clocksource0/current_clocksource",
    "transparent_huge_pages": "kernel/mm/transparent_hugepage/enabled",
    "ept": "module/kvm_intel/parameters/ept",
    "apicv": "module/kvm_intel/parameters/enable_apicv",
    "npt": "module/kvm_amd/parameters/npt",
    "avic": "module/kvm_amd/parameters/avic",
    "nx_huge_pages": "module/kvm/parameters/nx_huge_pages",
}


def output_of(*command):
    """Empty if it fails or is not installed: a report is of use without it."""
    result = subprocess.run(["env", "LC_ALL=C", *command], capture_output=True, text=True)
    return "" if result.returncode else result.stdout.strip()


def linux_version():
    """Only the number, since whoever builds a kernel may put a name after it."""
    return re.match(r"[\d.]+", platform.release())[0]


def describe_machine():
    processor = dict(re.findall(r"^ *([^:\n]+): +(.*)", output_of("lscpu"), re.MULTILINE))
    system = platform.freedesktop_os_release()
    settings = {name: Path("/sys", path) for name, path in SETTINGS.items()}
    flaws = sorted(Path("/sys/devices/system/cpu/vulnerabilities").glob("*"))
    states = {path.name: path.read_text().strip() for path in flaws}
    return {
        "architecture": platform.machine(),
        "processor": processor.get("Model name"),
        "processors": os.cpu_count(),
        "virtualization": processor.get("Virtualization"),
        "runs_under_hypervisor": processor.get("Hypervisor vendor"),
        "memory_mib": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20,
        "page_bytes": os.sysconf("SC_PAGE_SIZE"),
        "linux": linux_version(),
        "distribution": f"{system['ID']} {system.get('VERSION_ID', '')}".strip(),
        "file_system": output_of("findmnt", "-fno", "FSTYPE", "-T", tempfile.gettempdir()),
        "load_at_start": round(os.getloadavg()[0], 2),
        **{name: path.read_text().strip() for name, path in settings.items() if path.exists()},
        "mitigations": {name: state for name, state in states.items() if state != "Not affected"},
    }
