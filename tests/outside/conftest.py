"""Tests that run on the machine itself, because they start emulated hosts of their own."""

import os
from pathlib import Path

import pytest
from installed import CACHE, NOBODY, as_stranger, output
from machine import TOP, short_directory, starter


@pytest.fixture
def workspace():
    with short_directory() as path:
        yield path


@pytest.fixture
def start():
    with starter() as start_process:
        yield start_process


@pytest.fixture
def home(workspace):
    """The home directory of the user of `as_stranger`."""
    (workspace / "run").mkdir()
    if os.geteuid() == 0:
        for path in (workspace, workspace / "run"):
            os.chown(path, NOBODY, NOBODY)
    seen = output(*as_stranger(workspace, "sh", "-c", 'id -u; ls -A "$@" || :', "-", TOP, CACHE))
    assert not seen.startswith("0\n")
    assert "meson.build" not in seen and "guest-kernel" not in seen
    return workspace


@pytest.fixture(scope="session")
def shelf():
    with short_directory() as path:
        path.chmod(0o755)
        yield path


@pytest.fixture(scope="session")
def package(shelf):
    """Built without privileges: root does it under another uid, in a user namespace."""
    user = ["unshare", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []
    return Path(output(*user, TOP / "scripts/package", "--fast", shelf).strip())


@pytest.fixture(scope="session")
def unpacked(shelf, package):
    output("dpkg-deb", "--extract", package, shelf / "root")
    return shelf / "root/usr"
