"""The provider for Inspect AI: that package's own checks, and an evaluation."""

import json
import subprocess
import sys
from pathlib import Path

import anyio
import pytest
from inspect_ai.util import OutputLimitExceededError, SandboxUnavailableError
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from cloche.inspect import ClocheConfig, ClocheSandbox

pytestmark = pytest.mark.anyio

# These expect a file's mode to stop the sandbox's default user, as it would not stop root.
NOT_AS_ROOT = {
    "test_read_file_not_allowed",
    "test_write_text_file_without_permissions",
    "test_write_binary_file_without_permissions",
}

# The checks give adduser 10 s to make their account. Debian's, in Perl, can take an emulated host
# longer than that.
ADDUSER = """#!/bin/sh
for name; do :; done
[ "$name" = --help ] || exec useradd --create-home "$name"
"""


@pytest.fixture(scope="module")
async def sandbox(shared_daemon):
    environments = await ClocheSandbox.sample_init("checks", ClocheConfig(memory_mib=512), {})
    await environments["default"].write_file("/usr/sbin/adduser", ADDUSER)
    yield environments["default"]
    await ClocheSandbox.sample_cleanup("checks", None, environments, False)


@pytest.fixture
def sandbox_env(request, sandbox):
    if request.node.originalname not in NOT_AS_ROOT:
        return sandbox
    return ClocheSandbox(sandbox._client, sandbox.vm, ClocheConfig(user="1000", workdir="/tmp"))


async def test_failures_take_the_forms_that_inspect_expects(shared_daemon, tmp_path):
    settings = {
        "image": "default",
        "memory_mib": 64,
        "rules": [{"tool": "exec", "match": "id", "action": "deny"}],
    }
    (tmp_path / "cloche.yaml").write_text(json.dumps(settings))
    config = str(tmp_path / "cloche.yaml")
    sandbox = (await ClocheSandbox.sample_init("failures", config, {}))["default"]
    assert (await sandbox.exec(["none"])).returncode == 127
    for word in "a\0b", "x" * 200_000:
        assert (await sandbox.exec(["echo", word])).returncode == 126
    with pytest.raises(PermissionError, match="rule 0"):
        await sandbox.exec(["id"])
    with pytest.raises(OutputLimitExceededError):
        await sandbox.exec(["head", "-c", "11m", "/dev/zero"])
    assert (await sandbox.connection()).command == f"cloche shell {sandbox.vm.id}"
    await ClocheSandbox.task_cleanup("failures", config, True)
    with pytest.raises(SandboxUnavailableError):
        await sandbox.exec(["true"])


async def test_a_sample_that_is_cancelled_while_it_starts_leaves_no_vm(shared_daemon):
    with anyio.move_on_after(0.01) as scope:
        await ClocheSandbox.sample_init(
            "cancelled", ClocheConfig(image="default", memory_mib=64), {}
        )
    assert scope.cancelled_caught
    calls = [(each["method"], each["status"]) for each in shared_daemon.client.audit(type="call")]
    assert calls[-3:-1] == [("POST", 201), ("DELETE", 204)]


def test_an_evaluation_finds_the_provider_by_its_entry_point(shared_daemon, tmp_path):
    before = [vm.id for vm in shared_daemon.client.vms()]
    output = subprocess.check_output(
        [sys.executable, Path(__file__).with_name("evaluation.py")], cwd=tmp_path, text=True
    )
    accuracy, first, second = output.split()
    assert (accuracy, first[:9], second[:9]) == ("1.0", "quincevm-", "medlarvm-")
    assert first[6:] != second[6:]
    assert [vm.id for vm in shared_daemon.client.vms()] == before
