"""A pool on two Ray nodes, each with a daemon of its own."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import ray

from cloche.gymnasium import VmEnv
from cloche.ray import Lost, Pool
from tests.clients.daemons import SMALL, Daemon, wait_for

ADDRESS = "127.0.0.2"  # for 127.0.0.1, Ray would look for a better one
HEAD = f"{ADDRESS}:6379"


class Node:
    def __init__(self, daemon, *flags):
        environment = daemon.environment
        advertise = [sys.executable, "-m", "cloche.ray"]
        self.resources = subprocess.check_output(advertise, env=environment, text=True)
        start = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--num-cpus=0"]
        small = f"--node-ip-address={ADDRESS}", f"--object-store-memory={100 << 20}"
        self.process = subprocess.Popen(
            [*start, *small, "--resources", self.resources, *flags], env=environment
        )

    def kill(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            root = psutil.Process(self.process.pid)
            for process in root, *root.children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()


@pytest.fixture
def cluster(daemon, tmp_path_factory, monkeypatch):
    """Gives the second daemon and its node. The head has the first."""
    with contextlib.ExitStack() as stack:
        flags = "--max-vms=6", "--max-memory-mib=1024"
        other = stack.enter_context(Daemon(tmp_path_factory.mktemp("other"), *flags))
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        monkeypatch.setenv("RAY_TMPDIR", scratch)
        head = Node(daemon, "--head", "--include-dashboard=false", "--temp-dir", scratch)
        stack.callback(head.kill)
        wait_for(lambda: any(Path(scratch).glob("ray_current_cluster")), "the head")
        node = Node(other, "--address", HEAD)
        stack.callback(node.kill)
        ray.init(HEAD, _node_ip_address=ADDRESS, _temp_dir=scratch)
        stack.callback(ray.shutdown)
        wait_for(lambda: len(ray.nodes()) == 2, "the second node")
        yield other, node


def imports(daemon):
    calls = daemon.client.audit(type="call")
    return sum((each["method"], each["path"]) == ("POST", "/v1/snapshots") for each in calls)


def test_a_pool_spreads_moves_its_snapshot_once_and_outlives_a_node(daemon, cluster):
    def count(vm, script=""):
        return int(vm.exec(f"{script}\necho >> /lines; wc -l < /lines").check().stdout)

    other, node = cluster
    assert json.loads(node.resources) == {"cloche_vms": 6, "cloche_memory_mib": 1024}
    with daemon.client.create(**SMALL) as vm:
        vm.write("/lines", "\n" * 10)
        snapshot = vm.snapshot(durable=False)
    before = imports(daemon)

    with Pool(snapshot, 2, wrap=VmEnv, group_size=1) as pool:
        assert pool.map(lambda env, action: env.step(action)[0], ["echo a", "echo b"]) == [
            "a\n",
            "b\n",
        ]
        with pytest.raises(ZeroDivisionError):
            pool.map(lambda env: 1 / 0)
        assert all(isinstance(each, Lost) for each in pool.map(lambda env: os._exit(1)))
        assert pool.map(lambda env: env.step("echo back")[0]) == ["back\n"] * 2
    assert daemon.client.vms() == other.client.vms() == []
    with pytest.raises(TimeoutError, match="cloche_vms"):
        Pool(snapshot, 9999, group_size=9999, placement_timeout_s=1)

    with Pool(snapshot, 8, group_size=2) as pool, ThreadPoolExecutor(1) as threads:
        assert pool.map(count) == [11] * 8
        assert (imports(daemon) - before, imports(other)) == (0, 1)
        doomed = other.client.vms()
        ids = pool.map(lambda vm: vm.id)
        is_doomed = [each in [vm.id for vm in doomed] for each in ids]
        assert 0 < len(doomed) < 8
        lost = Lost(pool.nodes[is_doomed.index(True)])

        running = threads.submit(
            pool.map, count, ["touch /begun; sleep 1000" * each for each in is_doomed]
        )
        wait_for(lambda: doomed[0].exec("test -e /begun").exit_code == 0, "the calls")
        node.kill()
        other.process.kill()
        assert running.result() == [lost if each else 12 for each in is_doomed]
        assert pool.map(count) == [11 if each else 13 for each in is_doomed]
        assert (len(set(pool.nodes)), len(daemon.client.vms())) == (1, 8)
    assert daemon.client.vms() == []


def test_a_node_whose_daemon_is_gone_is_avoided(daemon, cluster):
    other, _ = cluster
    with daemon.client.create(**SMALL) as vm:
        snapshot = vm.snapshot(durable=False)
    with Pool(snapshot, 3, group_size=1) as pool:
        assert other.client.vms()
        other.process.kill()
        other.process.wait()
        assert pool.map(lambda vm: vm.exec("echo ok").stdout, retry=True) == ["ok\n"] * 3
        assert len(daemon.client.vms()) == 3
