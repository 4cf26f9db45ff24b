"""The file that `scripts/bench --report` writes."""

import getpass
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from machine import TIMEOUT_S, TOP

from tests.bench import report_file

# In place of scripts/bench --json MEASURE.
MEASURER = """
import json, os, signal, sys
name = sys.argv[-1]
if name == "unbuilt":
    sys.exit(f"no compiler in {os.getcwd()}")
if name == "interrupted":
    os.kill(os.getppid(), signal.SIGINT)
    signal.pause()
place = "an emulated host" if name == "emulated" else "this machine's KVM"
print(json.dumps({"host": {"measured_on": place}, "figures": [{"name": name, "value": 1}]}))
sys.exit(3 if name == "half" else 0)
"""

# It hangs up where a guest's agent would speak.
FIRECRACKER = """#!/usr/bin/python3
import glob, socket, sys
if sys.argv[1] == "--version":
    print("Firecracker v1.0")
else:
    socket.socket(socket.AF_UNIX).connect(*glob.glob("vsock_*"))
"""


def read_report(directory):
    """After a check that it tells neither whose machine this is nor where anything is on it."""
    [path] = directory.glob("cloche-bench-*")
    report = json.loads(path.read_text())
    # Many machines and their users are named after their distribution.
    text = path.read_text().replace(report["machine"]["distribution"], "")
    for private in socket.gethostname(), getpass.getuser(), Path.home(), TOP, directory:
        assert not re.search(rf"(?<![\w-]){re.escape(str(private))}(?![\w-])", text), private
    return report


def write_report(directory, *names):
    command = sys.executable, "-c", MEASURER
    return report_file.write(directory, command, names, {"other": "not asked for"})


def test_a_report_names_what_failed_keeps_the_rest_and_warns_of_emulation(tmp_path):
    assert not write_report(tmp_path, "unbuilt", "half", "emulated", "whole")
    report = read_report(tmp_path)
    assert report["failed"] == {
        "unbuilt": "it gave no figures, and ended with the status 1",
        "half": "it ended with the status 3",
    }
    assert report["left_out"] == {"other": "not asked for"}
    assert list(report["measures"]) == ["half", "emulated", "whole"]
    assert report["summary"] == [
        "Measured on this machine's KVM: half, whole.",
        "Measured on an emulated host: emulated. These are NOT figures of hardware.",
    ]
    assert report["machine"]["processor"] and report["machine"]["file_system"]


def test_an_interrupted_report_keeps_what_was_measured(tmp_path):
    assert not write_report(tmp_path, "whole", "interrupted", "later")
    report = read_report(tmp_path)
    assert list(report["measures"]) == ["whole"]
    assert list(report["left_out"]) == ["interrupted", "later", "other"]


@pytest.mark.slow
def test_a_real_report_has_figures_beside_the_place_of_a_failure(workspace):
    """This Firecracker starts no VM, which `boot` needs of it and `call` does not."""
    peer = workspace / "firecracker"
    peer.write_text(FIRECRACKER)
    peer.chmod(0o755)
    command = [TOP / "scripts/bench", "--report", "--without-qemu", "--firecracker", peer]
    result = subprocess.run(
        [*command, "boot", "call"],
        cwd=workspace,
        # An emulated host sees only those directories of /tmp that are on the PATH.
        env={**os.environ, "PATH": f"{os.environ['PATH']}:{workspace}"},
        stdout=subprocess.PIPE,
        timeout=2 * TIMEOUT_S,
    )
    report = read_report(workspace)
    assert (result.returncode, Path(result.stdout.decode().strip()).parent) == (1, workspace)
    assert re.fullmatch(r"\w+ at tests/bench/\w+\.py:\d+", report["failed"]["boot"])
    assert list(report["measures"]) == ["call"] and report["measures"]["call"]["figures"]
    assert {"QEMU", "reset"} <= set(report["left_out"])
    is_emulated = report["measures"]["call"]["host"]["emulated"]
    assert ("NOT figures of hardware" in report["summary"][0]) == is_emulated
