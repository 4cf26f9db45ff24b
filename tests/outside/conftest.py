"""Tests that run on the machine itself, because they start emulated hosts of their own."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def workspace():
    """A directory under /tmp whose path is short enough for a Unix socket."""
    path = Path(tempfile.mkdtemp(prefix="cloche-", dir="/tmp"))
    yield path
    shutil.rmtree(path)


@pytest.fixture
def start():
    """Starts processes, and kills whichever of them outlive the test."""
    processes = []

    def start_process(argv, **options):
        processes.append(subprocess.Popen(argv, start_new_session=True, **options))
        return processes[-1]

    yield start_process
    for process in processes:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
