"""What the console needs of the daemon: the scope all_vms, events of approvals, and /v1/usage."""

import contextlib
import itertools
import json

from tests.native.events import following, kept_events
from tests.vm.callers import SMALL, meanwhile, rule
from tests.vm.cloche import wait_for

SCOPES = ["vms", "exec", "snapshots", "approve", "all_vms"]


def usage(caller, *vms):
    answer = caller.request("GET", "/v1/usage", query={"vms": ",".join(vm.id for vm in vms)})
    assert answer.status == 200, answer.body
    return {line["vm"]: line for line in map(json.loads, answer.body.splitlines())}


def test_all_vms_gives_every_vm_and_snapshot_by_id_and_none_of_the_operators_rights(host):
    tenant, viewer = host.token(), host.token(scopes=SCOPES)
    vms = [owner.create(name="task", **SMALL) for owner in (host, tenant)]
    snapshots = [vm.request("POST", "/snapshots", {"name": "base"}).expect(201) for vm in vms]
    assert {each["id"] for each in viewer.list()} == {vm.id for vm in vms}
    assert {each["id"] for each in viewer.list("snapshots")} == {each["id"] for each in snapshots}
    told = {each.get("snapshot", each["vm"]) for each in kept_events(viewer) if "vm" in each}
    assert told >= {vm.id for vm in vms} | {each["id"] for each in snapshots}
    for vm, snapshot in zip(vms, snapshots, strict=True):
        viewer.view(vm).request("POST", "/reset", {"snapshot": snapshot["id"]}).expect(200)
        [copy] = viewer.view(vm).request("POST", "/fork").expect(201)["vms"]
        assert copy["owner"] == viewer.id
    assert [each["id"] for each in tenant.list()] == [vms[1].id]

    viewer.request("GET", "/v1/vms/task").expect_error(404, "vm_not_found")
    viewer.request("GET", "/v1/snapshots/base").expect_error(404, "snapshot_not_found")
    viewer.request("POST", "/v1/tokens").expect_error(403, "operator_only")
    viewer.request("DELETE", f"/v1/snapshots/{snapshots[0]['id']}").expect_error(403, "forbidden")
    wider = viewer.view(vms[0]).request("PUT", "/network", {"allow": ["example.com"]})
    wider.expect_error(403, "over_ceiling")
    assert [each["id"] for each in viewer.narrow(vms[0]).daemon.list()] == [vms[0].id]


def test_all_vms_opens_no_route_and_does_not_go_with_one_vm(host):
    vm = host.create(**SMALL)
    host.token(scopes=["all_vms"]).view(vm).request("GET").expect_error(403, "scope_missing")
    both = {"scopes": SCOPES, "vm": vm.id}
    host.request("POST", "/v1/tokens", both).expect_error(400, "invalid_field")


def test_only_the_operator_can_give_all_vms(host):
    tenant = host.token()
    vm = tenant.create(**SMALL)
    wish = {"scopes": SCOPES}
    tenant.request("POST", "/v1/tokens", wish).expect_error(403, "operator_only")
    tenant.request("PATCH", tenant.route, wish).expect_error(403, "operator_only")
    vm.request("POST", "/tokens", {"scopes": ["exec", "all_vms"]}).expect_error(
        400, "invalid_field"
    )
    assert "all_vms" not in tenant.request("GET", "/v1/token").expect(200)["scopes"]


def test_events_tell_of_an_approval_to_those_who_may_see_it(host):
    owner = host.token()
    vm = owner.create(name="task", rules=[rule("ask", "exec")], **SMALL)
    approver, stranger = host.token(scopes=["approve"]), host.token(scopes=["vms", "approve"])
    with following(approver) as events, meanwhile(vm.request, "POST", "/exec", {"cmd": "id"}):
        asked = next(events)
        approver.answer({"id": asked["approval"]}, approve=False, reason="private").expect(200)
        ended = next(events)
    about = {"approval": asked["approval"], "vm": vm.id, "name": "task", "owner": owner.id}
    assert asked.items() >= {"type": "approval.asked", **about}.items()
    assert ended.items() >= {"type": "approval.ended", "reason": "denied", **about}.items()
    assert kept_events(host, after=asked["seq"] - 1) == [asked, ended]
    assert kept_events(stranger) == []
    assert [each["type"] for each in kept_events(owner)] == ["vm.created"]


def test_usage_has_the_vms_that_the_caller_sees_and_wakes_none(host):
    tenant = host.token()
    running, asleep, foreign = tenant.create(**SMALL), tenant.create(**SMALL), host.create(**SMALL)
    asleep.request("POST", "/suspend").expect(200)
    lines = usage(tenant, running, asleep, foreign)
    assert list(lines) == [running.id, asleep.id]
    assert lines[running.id]["resident_bytes"] > 0 <= lines[running.id]["processor_ms"]
    assert lines[asleep.id]["resident_bytes"] is lines[asleep.id]["processor_ms"] is None
    assert asleep.describe()["state"] == "suspended"
    for wrong in "task", f"{running.id},", ",".join([running.id] * 101), "vm-" + "0" * 99:
        tenant.request("GET", "/v1/usage", query={"vms": wrong}).expect_error(400, "invalid_field")


def test_usage_counts_one_vms_network_log_for_whoever_may_read_it(host):
    vm = host.create(**SMALL)
    assert usage(host, vm)[vm.id]["network_events"] == 0
    vm.exec("nc 192.0.2.7 1")
    wait_for(lambda: usage(host, vm)[vm.id]["network_events"] == 1, "the count")
    assert "network_events" not in usage(host.token(scopes=["exec"], vm=vm.id), vm)[vm.id]


def test_usage_goes_on_as_one_request_until_its_token_ends(host):
    tenant = host.token()
    vm = tenant.create(**SMALL)
    connection = tenant.send("GET", "/v1/usage", query={"vms": vm.id, "follow": "true"})
    with contextlib.closing(connection), connection.getresponse() as response:
        first, second = map(json.loads, itertools.islice(response, 2))
        assert first["time"] < second["time"]
        host.request("DELETE", tenant.route).expect(204)
        [end] = wait_for(lambda: host.audit(actor=tenant.id, type="stream"), "its end")
    assert end["outcome"] == "token_revoked"
    calls = [each["path"] for each in host.audit(actor=tenant.id, type="call")]
    assert calls == ["/v1/vms", "/v1/usage"]
