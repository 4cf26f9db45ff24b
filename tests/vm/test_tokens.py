"""Tokens: their life, their scopes, what they see, and their quotas."""

import contextlib
import hashlib
import http.client
import re
import signal

import pytest

from tests import oci, specification
from tests.vm.audit import settles_at
from tests.vm.callers import SCOPES, SMALL, assert_hung_up, await_refusal, meanwhile, rule
from tests.vm.cloche import BUILT_IN_IMAGES, read_until, wait_for

MIB = 1 << 20


def fill(path, **values):
    return re.sub(r"\{(\w+)\}", lambda match: values.get(match[1], "1"), path)


def least_request(operation):
    """What gets past the checks of a request's form, to those of its caller."""
    parameters = [each for each in operation["parameters"] if each["in"] == "query"]
    query = {each["name"]: "/none" for each in parameters if each.get("required")}
    content = operation.get("requestBody", {}).get("content", {})
    required = content.get("application/json", {}).get("schema", {}).get("required", [])
    return {
        "body": {name: {"rows": 1, "cols": 1, "name": "new"}[name] for name in required} or None,
        "query": query,
    }


def test_each_route_takes_exactly_the_callers_that_it_declares(host):
    refused = {"token_required": None, "invalid_token": "cloche_0"}
    ended = {"token_revoked": host.token(), "token_expired": host.token(ttl_s=1)}
    host.request("DELETE", ended["token_revoked"].route).expect(204)
    await_refusal(ended["token_expired"])
    refused.update({code: view.text for code, view in ended.items()})
    bearers = {scope: host.token("operator", scopes=[scope]) for scope in SCOPES}
    bearers["none"] = host.token(scopes=[])
    bearers["all"] = host.token("tls", scopes=SCOPES)

    for (method, path), operation in specification.operations().items():
        if operation.get("security") == []:
            answer = host.bearer(None).request(method, path, query={"unknown": 1})
            answer.expect_error(400, "unknown_field")
            continue

        # The unknown parameter is a 400 for whoever gets that far, and so nothing is done.
        def send(caller, route=fill(path), method=method):  # noqa: B008
            return caller.request(method, route, query={"unknown": 1})

        send(host).expect_error(400, "unknown_field")
        wanted = set(operation["x-scopes"])
        for name, caller in bearers.items():
            if wanted & {"any", *(SCOPES if name == "all" else [name])}:
                send(caller).expect_error(400, "unknown_field")
            else:
                send(caller).expect_error(403, "scope_missing" if wanted else "operator_only")
        for code, text in refused.items():
            error = send(host.bearer(text)).json["error"]
            assert error["code"] in (code, "too_many_attempts"), (method, path)


def test_no_route_reaches_the_vm_or_the_snapshot_of_another(host):
    owner = host.token()
    vm = owner.create(name="task", **SMALL)
    snapshot = vm.snapshot(name="clean", durable=False)
    own = host.create(**SMALL)
    others = host.token(scopes=SCOPES), host.token(scopes=SCOPES, vm=own.id)
    for (method, path), operation in specification.operations().items():
        kind = {"/v1/vms/{": "vm", "/v1/snapshots/{": "snapshot"}.get(path[: path.find("{") + 1])
        for other in others if kind else ():
            for key in (vm.id, "task") if kind == "vm" else (snapshot["id"], "clean"):
                route = fill(path, vm=key, id=key)
                answer = other.request(method, route, **least_request(operation))
                answer.expect_error(404, f"{kind}_not_found")

    other = others[0]
    for kind in "vms", "snapshots", "inventory":
        assert other.list(kind) == []
    body = {"snapshot": snapshot["id"]}
    other.request("POST", "/v1/vms", body).expect_error(404, "snapshot_not_found")
    twin = other.create(name="task", **SMALL)
    twin.request("POST", "/reset", body).expect_error(404, "snapshot_not_found")
    later = twin.snapshot(name="clean", durable=False)
    archive = f"/v1/snapshots/{later['id']}/archive"
    answer = other.request("GET", archive, query={"base": snapshot["id"]})
    answer.expect_error(404, "snapshot_not_found")

    # The operator sees all, and has names of its own.
    owners = {each["id"]: each["owner"] for each in host.list()}
    assert owners == {vm.id: owner.id, twin.id: other.id, own.id: "operator"}
    host.request("GET", "/v1/vms/task").expect_error(404, "vm_not_found")
    assert host.view(vm).run("hostname") == "task\n"


def test_an_import_cannot_build_on_the_snapshot_or_the_image_of_another(host):
    owner, other = host.token(), host.token()
    vm = owner.create(**SMALL)
    vm.snapshot(name="first", durable=False)
    vm.snapshot(name="second", durable=False)
    route = "/v1/snapshots/second/archive"
    changes = owner.request("GET", route, query={"base": "first"}).expect(200)
    other.request("POST", "/v1/snapshots", changes).expect_error(404, "snapshot_not_found")
    imported = owner.request("POST", "/v1/snapshots", changes, query={"name": "copy"}).expect(201)
    assert imported["owner"] == owner.id


def test_a_token_is_shown_once_and_stored_as_a_hash(host):
    made = host.request("POST", "/v1/tokens", {"name": "agent"}).expect(201)
    text = made.pop("token")
    assert re.fullmatch("cloche_[0-9a-f]{64}", text)
    assert made["scopes"] == ["vms", "exec", "files", "snapshots"]
    assert host.request("GET", "/v1/tokens/agent").expect(200) == made
    assert host.bearer(text).request("GET", "/v1/token").expect(200)["id"] == made["id"]
    host.request("POST", "/v1/tokens", {"name": "agent"}).expect_error(409, "name_taken")

    host.request("GET", f"/v1/tokens/{text}").expect_error(404, "token_not_found")
    stored = b"".join(
        path.read_bytes() for path in (*host.state.glob("state.db*"), *host.files("audit"))
    )
    assert hashlib.sha256(text.encode()).hexdigest().encode() in stored
    assert text[7:].encode() not in stored


@pytest.mark.parametrize(
    ("terms", "status", "words"),
    [
        ({"scopes": ["root"]}, 400, 'no scope "root"'),
        ({"vm": "none"}, 404, 'no VM "none"'),
        ({"snapshots": ["none"]}, 404, 'no snapshot "none"'),
        ({"approves": ["none"]}, 400, 'needs the scope "approve"'),
        ({"quota": {"cpus": 1}}, 400, '"quota.cpus"'),
        ({"ceilings": {"hosts": ["https://example.com/"]}}, 400, 'write "example.com"'),
        ({"rules": [rule("deny", "write", "etc/*")]}, 400, "must match absolute"),
    ],
)
def test_bad_terms_are_refused_by_name(host, terms, status, words):
    assert words in host.request("POST", "/v1/tokens", terms).expect(status)["error"]["message"]


@pytest.mark.parametrize("listener", ["token", "tls"])
def test_revoking_cuts_off_every_open_call_and_stream(host, listener):
    token = host.token(listener, scopes=SCOPES, rules=[rule("ask", "exec", "id")])
    vm = token.create(**SMALL)
    watched = host.view(vm)
    terminal = vm.start("echo ready; cat", pty=True)
    with contextlib.ExitStack() as stack:
        tunnel = stack.enter_context(vm.upgrade(f"{terminal}/attach"))
        read_until(tunnel, b"ready\r\n")
        events = stack.enter_context(vm.events("sleep 1000"))
        assert next(events)["type"] == "start"
        log = token.send("GET", "/v1/audit", query={"follow": "true"}).getresponse()
        waiting = [
            stack.enter_context(meanwhile(vm.request, "POST", "/exec", {"cmd": cmd}))
            for cmd in ("sleep 1000", "id")
        ]
        host.await_approval()
        settles_at(lambda: watched.count_processes("sleep 1000"), 2)

        host.request("DELETE", token.route).expect(204)
        assert_hung_up(tunnel)
        assert "exit" not in [event["type"] for event in events]
        with pytest.raises(http.client.IncompleteRead):
            log.read()
        for call in waiting:
            call.result().expect_error(401, "token_revoked")
    settles_at(lambda: watched.count_processes("sleep 1000"), 0)
    assert host.list("approvals") == []
    assert host.request("GET", token.route).expect(200)["state"] == "revoked"
    host.request("PATCH", token.route, {"ttl_s": 9}).expect_error(409, "token_ended")


def test_vms_end_with_their_token_only_if_asked(host):
    given = host.create(**SMALL)
    keeper, ender = host.token(), host.token(end_vms=True)
    bound = host.token(vm=given.id, end_vms=True)
    kept = keeper.create(**SMALL)
    ender.create(**SMALL).request("POST", "/fork").expect(201)
    host.request("DELETE", bound.route).expect(204)
    assert given.id not in [vm["id"] for vm in host.list()]
    for token in keeper, ender:
        host.request("PATCH", token.route, {"ttl_s": 1}).expect(200)
    settles_at(lambda: [vm["id"] for vm in host.list()], [kept.id])
    keeper.request("GET", "/v1/vms").expect_error(401, "token_expired")


def test_a_token_for_one_vm_can_make_no_other(host):
    vm = host.create(name="task", **SMALL)
    token = host.token(vm="task")
    assert [each["id"] for each in token.list()] == [vm.id]
    assert token.request("POST", "/v1/vms/task/exec", {"cmd": "echo hi"}).json["stdout"] == "hi\n"
    for route in "/v1/vms", "/v1/vms/task/fork", "/v1/snapshots":
        token.request("POST", route).expect_error(403, "forbidden")
    token.view(vm).request("PATCH", "", {"ttl_s": 9999}).expect_error(403, "forbidden")
    snapshot = token.view(vm).snapshot(durable=False)
    token.view(vm).request("POST", "/reset", {"snapshot": snapshot["id"]}).expect(200)


def test_a_given_snapshot_can_be_used_and_not_deleted(host):
    with host.create(**SMALL) as vm:
        vm.run("echo prepared > /note")
        vm.snapshot(name="golden", durable=False)
    token = host.token(snapshots=["golden"])
    assert [each["name"] for each in token.list("snapshots")] == ["golden"]
    assert token.create(snapshot="golden").run("cat /note") == "prepared\n"
    token.request("DELETE", "/v1/snapshots/golden").expect_error(403, "forbidden")
    assert token.usage()["snapshot_bytes"] == 0


def test_an_idempotency_key_is_its_senders_own(host):
    first, second = host.token(), host.token()

    def create(caller):
        key = {"Idempotency-Key": "same"}
        return caller.request("POST", "/v1/vms", SMALL, headers=key).expect(201)["id"]

    assert create(first) == create(first) != create(second)


def test_quotas_hold_for_creates_forks_and_restores(host):
    token = host.token(quota={"vms": 2, "vcpus": 3, "memory_mib": 200, "disk_mib": 99999})

    def refusal(route, **body):
        return token.request("POST", route, body).expect_error(429, "quota_exceeded")

    assert '256 "memory_mib", and the token\'s quota is 200' in refusal("/v1/vms")
    assert '"vcpus"' in refusal("/v1/vms", vcpus=4, **SMALL)
    assert '"disk_mib"' in refusal("/v1/vms", disk_mib=100000, **SMALL)
    vm = token.create(**SMALL)
    assert '3 "vms"' in refusal(f"{vm.route}/fork", count=2)
    assert len(token.list()) == 1
    snapshot = vm.snapshot(durable=False)["id"]
    copy = token.create(snapshot=snapshot)
    copy.request("POST", "/suspend").expect(200)
    assert '"vms"' in refusal("/v1/vms", snapshot=snapshot)
    copy.destroy()
    token.create(snapshot=snapshot)


def test_deleting_an_ancestor_does_not_free_the_quota_that_its_layer_takes(host):
    token = host.token(quota={"snapshot_bytes": 12 * MIB})
    vm = token.create(**SMALL)
    vm.run("head -c 6m /dev/urandom > /dev/shm/first")
    first = vm.snapshot(durable=False)
    vm.snapshot(name="second", durable=False)
    token.request("DELETE", f"/v1/snapshots/{first['id']}").expect(204)
    assert token.usage()["snapshot_bytes"] > 6 * MIB
    archive = token.request("GET", "/v1/snapshots/second/archive").expect(200)
    answer = token.request("POST", "/v1/snapshots", archive, query={"name": "copy"})
    answer.expect_error(429, "quota_exceeded")
    vm.run("head -c 6m /dev/urandom > /dev/shm/second")
    vm.request("POST", "/snapshots", {"durable": False}).expect_error(429, "quota_exceeded")
    assert [each["name"] for each in token.list("snapshots")] == ["second"]


def test_snapshots_that_share_one_layer_still_use_up_the_quota(host):
    token = host.token()
    vm = token.create(**SMALL)
    vm.request("POST", "/suspend").expect(200)
    vm.snapshot(durable=False)
    before = token.usage()["snapshot_bytes"]
    vm.snapshot(durable=False, labels={"note": "x" * 50000})
    assert 0 < token.usage()["snapshot_bytes"] - before - 65536 - 50000 < 2000


def test_a_tokens_images_are_its_own_and_within_its_quota(host):
    tar = oci.tar(oci.entry("file", b"x"))
    owner, other = host.token(scopes=SCOPES), host.token(scopes=SCOPES, quota={"image_bytes": 99})
    host.request("PUT", "/v1/images/private", tar).expect(201)
    image = owner.request("PUT", "/v1/images/own", tar).expect(201)
    assert owner.usage()["image_bytes"] == image["bytes"]
    assert [each["name"] for each in owner.list("images")] == [*BUILT_IN_IMAGES, "own"]
    for name in "own", "private":
        for method in "GET", "DELETE":
            other.request(method, f"/v1/images/{name}").expect_error(404, "image_not_found")
        other.request("POST", "/v1/vms", {"image": name}).expect_error(404, "image_not_found")
    other.request("PUT", "/v1/images/own", tar).expect_error(429, "quota_exceeded")

    host.request("DELETE", "/v1/images/private").expect(204)
    assert image["digest"] in [path.stem for path in host.files("images")]
    host.request("DELETE", owner.route).expect(204)
    assert image["digest"] not in [path.stem for path in host.files("images")]


def test_the_rate_and_the_connections_of_one_token_hold_up_no_other(host):
    hasty = host.token(quota={"requests_per_s": 1})
    answer = wait_for(
        lambda: hasty.send("GET", "/v1/info").getresponse().getheader("Retry-After"), "a 429"
    )
    assert answer == "1"

    greedy = host.token(scopes=["audit"], quota={"connections": 2})
    streams = [greedy.send("GET", "/v1/audit?follow=true") for _ in range(2)]
    responses = [stream.getresponse() for stream in streams]
    assert '"connections"' in greedy.request("GET", "/v1/info").expect_error(
        429, "too_many_requests"
    )
    host.token().request("GET", "/v1/info").expect(200)
    for each in *streams, *responses:
        each.close()
    settles_at(lambda: greedy.request("GET", "/v1/info").status, 200)


def test_usage_is_counted_while_a_vm_has_a_process_and_outlives_the_daemon(host):
    token, revoked = host.token(), host.token()
    host.request("DELETE", revoked.route).expect(204)
    vm = token.create(**SMALL)
    vm.write("/data", bytes(MIB))
    vm.read("/data")
    vm.read("/data")
    vm.request("POST", "/suspend").expect(200)
    settles_at(lambda: host.request("GET", token.route).json["usage"]["requests"], 5)
    usage = host.request("GET", token.route).json["usage"]
    assert (usage["vms"], usage["vcpus"], usage["memory_mib"]) == (1, 1, 64)
    assert (usage["bytes_received"] // MIB, usage["bytes_sent"] // MIB) == (1, 2)
    assert usage["memory_mib_seconds"] == pytest.approx(64 * usage["vcpu_seconds"])
    assert usage["vcpu_seconds"] > 0

    host.restart(signal.SIGKILL)
    assert host.request("GET", token.route).json["usage"] == usage
    revoked.request("GET", "/v1/info").expect_error(401, "token_revoked")
    assert vm.describe()["owner"] == token.id
    vm.resume()
    assert token.usage()["vcpu_seconds"] > usage["vcpu_seconds"]
