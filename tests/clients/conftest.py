"""Tests of what talks to a daemon from outside. Run them with `scripts/test clients`."""

import contextlib
import os
import secrets
import subprocess

import pytest

import cloche
from tests.clients.browser import DESKTOP, Tab, chromium
from tests.clients.daemons import CLOCHE, Daemon
from tests.vm.cloche import NATIVE
from tests.vm.fleet import Fleet
from tests.vm.front import Front
from tests.vm.store import seaweedfs

# A fleet's daemons do not start emulated hosts.
collect_ignore_glob = [] if NATIVE else ["test_*_fleet.py"]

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


@pytest.fixture(scope="module")
def front(shared_daemon, tmp_path_factory):
    with Front(shared_daemon.environment, tmp_path_factory.mktemp("front")) as front:
        yield front


@pytest.fixture(scope="session")
def store_server(tmp_path_factory):
    """In the network of the whole run, since the threads of the SDKs stay where they began."""
    with seaweedfs(tmp_path_factory.mktemp("seaweedfs")):
        yield


@pytest.fixture
def fleet(store_server, tmp_path):
    with Fleet(tmp_path) as fleet:
        yield fleet


@pytest.fixture(scope="module")
def browser():
    """For one file, since Playwright keeps an event loop running in this thread."""
    with chromium() as browser:
        yield browser


@pytest.fixture
def new_tab(browser):
    """Opens a tab for a front, in a profile of its own. Its faults fail the test."""
    tabs = []

    def new(front, viewport=DESKTOP):
        context = stack.enter_context(browser.new_context(viewport=viewport))
        tabs.append(Tab(context, f"http://localhost:{front.port}"))
        return tabs[-1]

    with contextlib.ExitStack() as stack:
        yield new
    assert [fault for tab in tabs for fault in tab.faults] == []


@pytest.fixture
def use_e2b_key(daemon, front, monkeypatch):
    """Points E2B's SDKs at the front, with a new token that takes these flags."""

    keys = []

    def use(*flags):
        command = [CLOCHE, "token", "create", "--e2b", *flags]
        key = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
        monkeypatch.setenv("E2B_API_KEY", key)
        keys.append(key)
        return key

    for name in "E2B_API_URL", "E2B_SANDBOX_URL":
        monkeypatch.setenv(name, front.url)
    yield use
    daemon.clear()
    for key in keys:
        with cloche.Client(daemon.socket, token=key) as owner:
            for volume in owner.volumes():
                owner.delete_volume(volume.name)
            for secret in owner.secrets():
                if secret.owner != "operator":
                    owner.delete_secret(secret.name)


@pytest.fixture
def e2b_key(use_e2b_key):
    return use_e2b_key()
