"""Requests as people and their tools really write them, and refusals that name the cause."""

import re
from datetime import datetime, timedelta

import pytest

from tests.vm.callers import SMALL, meanwhile
from tests.vm.cloche import wait_for


def test_a_byte_order_mark_and_a_whole_real_change_nothing(shared_vm):
    body = b'\xef\xbb\xbf{"cmd": "echo 12345", "timeout_ms": 50000.0, "max_output_bytes": 3e0}\r\n'
    assert shared_vm.request("POST", "/exec", body).expect(200)["stdout"] == "123"


def test_what_is_ambiguous_is_refused_with_its_cause(shared_vm):
    for body, code, cause in [
        ({"cmd": "id", "timeout": 5}, "unknown_field", 'did you mean "timeout_ms"?'),
        ({"cmd": "id", "timeoutMs": 5}, "unknown_field", 'did you mean "timeout_ms"?'),
        ({"script": "id"}, "unknown_field", "it takes cmd, argv"),
        ({"cmd": "id", "timeout_ms": 0.5}, "invalid_field", '"timeout_ms" must be an integer'),
        ('{"cmd": "id"}'.encode("utf-16"), "invalid_json", "send it as UTF-8"),
    ]:
        assert cause in shared_vm.request("POST", "/exec", body).expect_error(400, code)
    refused = shared_vm.daemon.request("POST", "/v1/vms", {"memory": 512})
    assert 'did you mean "memory_mib"?' in refused.expect_error(400, "unknown_field")
    refused = shared_vm.daemon.request("GET", "/v1/vms?labels=a")
    assert 'did you mean "label"?' in refused.expect_error(400, "unknown_field")


@pytest.mark.kvm_too
def test_a_program_that_is_there_and_cannot_run_says_why(vm):
    for content, code, cause in [
        (b"#!/bin/sh\r\necho\r\n", "command_not_found", "Windows line endings (CRLF)"),
        (b"#!/usr/bin/env sh\r\necho\r\n", "command_not_found", "Windows line endings (CRLF)"),
        (b"#!/bin/zsh\necho\n", "command_not_found", 'its interpreter "/bin/zsh" is not'),
        (b"\xef\xbb\xbf#!/bin/sh\necho\n", "cannot_start", "byte order mark"),
        (b"echo\n", "cannot_start", 'no first line such as "#!/bin/sh"'),
    ]:
        vm.write("/usr/local/bin/script", content, mode="0755")
        for name in "/usr/local/bin/script", "./script", "script":
            answer = vm.request("POST", "/exec", {"argv": [name], "cwd": "/usr/local/bin"})
            assert cause in answer.expect_error(422, code)
    vm.write("/script", b"#!/bin/sh\r\necho\r\n", mode="0755")
    result = vm.exec("./script -v", cwd="/")
    assert result["exit_code"] == 127
    assert result["stderr"].startswith("cloche: ./script: the script has Windows line endings")
    assert vm.exec("/script 2>/dev/null")["stderr"] == vm.exec("cat /script")["stderr"] == ""
    vm.write("/usr/local/bin/script", b"#!/bin/sh\nprintf 'a\r\n'\n", mode="0755")
    assert vm.run(argv=["script"]) == "a\r\n"


def time_of_expiry(message):
    return datetime.fromisoformat(re.search(r": it expired at (\S+), when", message)[1])


def test_only_its_owner_learns_that_a_vm_has_expired_and_when(host):
    owner, other = host.token(), host.token()
    vm, deleted = owner.create(name="brief", **SMALL), owner.create(name="deleted", **SMALL)
    deleted.destroy()
    with meanwhile(vm.request, "POST", "/exec", {"cmd": "touch /begun; sleep 1000"}) as running:
        wait_for(lambda: vm.exec("test -e /begun")["exit_code"] == 0, "the command")
        due = datetime.fromisoformat(vm.request("PATCH", "", {"ttl_s": 1}).json["expires_at"])
        assert "expired" in running.result().json["error"]["message"]
    wait_for(lambda: vm.request("GET").status == 404, "the expiry")
    for key in vm.id, "brief":
        answer = owner.request("POST", f"/v1/vms/{key}/exec", {"cmd": "id"})
        late = time_of_expiry(answer.expect_error(404, "vm_not_found")) - due
        assert timedelta(0) <= late < timedelta(minutes=1)
        assert "expired" not in other.request("GET", f"/v1/vms/{key}").expect_error(
            404, "vm_not_found"
        )
    assert b"it expired at" in owner.cli("exec", "brief", "id").stderr
    assert "expired" not in deleted.request("GET").expect_error(404, "vm_not_found")

    owner.create(name="brief", **SMALL).destroy()
    assert "expired" not in owner.request("GET", "/v1/vms/brief").expect_error(404, "vm_not_found")


def test_a_vm_that_its_expiry_has_put_to_rest_says_so(daemon):
    for action in "stop", "suspend_until_resumed":
        vm = daemon.create(ttl_s=1, on_expiry=action, **SMALL)
        wait_for(lambda vm=vm: vm.describe()["state"] in ("stopped", "suspended"), "the expiry")
        assert time_of_expiry(
            vm.request("POST", "/exec", {"cmd": "id"}).expect(409)["error"]["message"]
        )
        vm.request("POST", "/start").expect(200)
        vm.request("POST", "/stop", {"force": True}).expect(200)
        assert "expired" not in vm.request("POST", "/exec", {"cmd": "id"}).body.decode()
