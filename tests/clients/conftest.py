"""Tests of what talks to a daemon from outside. Run them with `scripts/test clients`."""

import os
import secrets

import pytest

from tests.clients.daemons import Daemon

# Ray reads these when it is imported.
os.environ.update(
    RAY_AUTH_MODE="token",
    RAY_AUTH_TOKEN=secrets.token_hex(32),
    RAY_USAGE_STATS_ENABLED="0",
)


@pytest.fixture(scope="session")
def shared_daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("daemon")) as daemon, pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLOCHE_SOCKET", str(daemon.socket))
        for name in "CLOCHE_URL", "CLOCHE_TOKEN":
            patch.delenv(name, raising=False)
        yield daemon


@pytest.fixture
def daemon(shared_daemon):
    """CLOCHE_SOCKET names it. All VMs and snapshots go at the test's end."""
    yield shared_daemon
    shared_daemon.clear()


@pytest.fixture
def client(daemon):
    return daemon.client


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"
