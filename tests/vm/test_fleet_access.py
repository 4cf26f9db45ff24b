"""Tokens, quotas and secrets on several hosts, and hosts that are lost."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.vm.callers import SMALL, await_refusal, meanwhile
from tests.vm.cloche import TIMEOUT_S, wait_for
from tests.vm.fleet import IMPATIENT, move
from tests.vm.store import Response, is_request


def status_of(caller):
    return caller.request("GET", "/v1/token").status


def test_a_token_is_good_on_every_host_at_once_until_any_revokes_it(fleet):
    first, second = fleet.add(), fleet.add()
    tenant = first.token(scopes=["vms", "exec", "move"], end_vms=True)
    elsewhere = second.bearer(tenant.text, "tls")
    vm = elsewhere.create(**SMALL)
    narrow = vm.request("POST", "/tokens", {}).expect(201)["token"]
    move(vm, first)
    assert first.bearer(narrow).view(vm).run("echo ok") == "ok\n"

    second.request("DELETE", tenant.route).expect(204)
    assert status_of(tenant) == status_of(elsewhere) == 401
    first.bearer(narrow).view(vm).request("GET").expect(401)
    wait_for(lambda: first.list() == [], "its VM to go")


def test_a_revocation_reaches_a_host_that_was_not_told_or_was_down(fleet):
    first, untold, down = fleet.add(), fleet.add("--advertise=https://127.0.0.1:1"), fleet.add()
    tenant = first.token()
    wait_for(lambda: status_of(untold.bearer(tenant.text)) == 200, "the token")
    down.stop()
    first.request("DELETE", tenant.route).expect(204)
    await_refusal(untold.bearer(tenant.text))
    assert status_of(down.start().bearer(tenant.text)) == 401


def test_a_revocation_without_the_store_holds_at_once_and_spreads_later(fleet):
    first, second = fleet.add(IMPATIENT), fleet.add()
    tenant = first.token()
    with first.proxy.down("records/"):
        first.request("DELETE", tenant.route).expect_error(503, "store_unreachable")
        assert (status_of(tenant), status_of(second.bearer(tenant.text))) == (401, 200)
    await_refusal(second.bearer(tenant.text))


def test_a_token_that_was_renewed_elsewhere_does_not_end_on_a_host_without_the_news(fleet):
    host = fleet.add()
    tenant = host.token(end_vms=True)
    vm = tenant.create(**SMALL)
    [key] = fleet.objects.sizes("records/token")
    lasting = fleet.objects.read(key)

    def renew(request):
        """Puts the first expiry back, and leaves no note of that."""
        if is_request("PUT", "changes/")(request):
            fleet.objects.write(key, lasting)
            return Response(200)

    with host.proxy.holding(lambda request: request.is_list and request.key == "changes/") as held:
        assert held.wait(TIMEOUT_S)
        with host.proxy.injecting(renew):
            brief = host.request("PATCH", tenant.route, {"ttl_s": 1}).expect(200)["expires_at"]
        wait_for(
            lambda: host.request("GET", tenant.route).json["expires_at"] > brief, "the renewal"
        )
        assert vm.run("echo ok") == "ok\n"


def test_an_expired_token_has_its_calls_cut_while_the_store_is_out_of_reach(fleet):
    host = fleet.add(IMPATIENT)
    tenant = host.token()
    vm = tenant.create(**SMALL)
    with meanwhile(vm.request, "POST", "/exec", {"cmd": "touch /begun; sleep 1000"}) as call:
        wait_for(lambda: host.view(vm).exec("test -e /begun")["exit_code"] == 0, "the command")
        with host.proxy.holding(is_request("PUT", "changes/"), after=True) as arrived:
            patch = host.send("PATCH", tenant.route, {"ttl_s": 1})
            assert arrived.wait(TIMEOUT_S)
            fleet.enter_context(host.proxy.down("records/"))
        patch.getresponse().read()
        patch.close()
        assert call.result().status == 401


def test_a_404_that_is_not_the_stores_revokes_nothing(fleet):
    host = fleet.add(IMPATIENT)
    tenant = host.token()
    with host.proxy.injecting(lambda _: Response(404, b"<html>no such site</html>")):
        host.request("PATCH", tenant.route, {"ttl_s": 60}).expect_error(503, "store_unreachable")
    wait_for(lambda: status_of(tenant) == 200, "the news")


def test_a_host_that_has_long_had_no_news_refuses_tokens(fleet):
    host = fleet.add(IMPATIENT)
    tenant = host.token()
    vm = tenant.create(**SMALL)
    with host.proxy.down():
        wait_for(lambda: status_of(tenant) != 200, "the refusal")
        tenant.request("GET", "/v1/token").expect_error(503, "store_unreachable")
        assert host.view(vm).run("echo ok") == "ok\n"
    wait_for(lambda: status_of(tenant) == 200, "the news")


def test_a_quota_bounds_all_hosts_together_and_what_is_freed_can_be_used_anywhere(fleet):
    hosts = [fleet.add() for _ in range(3)]
    tenant = hosts[0].token(quota={"vms": 5})
    callers = [host.bearer(tenant.text) for host in hosts]
    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(lambda each: each.request("POST", "/v1/vms", SMALL), callers * 4))
    for answer in answers:
        assert answer.status == 201 or answer.expect_error(429, "quota_exceeded")
    made = sum(answer.status == 201 for answer in answers)
    assert made == sum(len(host.list()) for host in hosts) <= 5
    for _ in range(5 - made):
        callers[0].create(**SMALL)
    for caller in callers:
        caller.request("POST", "/v1/vms", SMALL).expect_error(429, "quota_exceeded")

    for caller in callers:
        for vm in caller.list():
            caller.request("DELETE", f"/v1/vms/{vm['id']}").expect(204)
    vms = [callers[2].create(**SMALL) for _ in range(5)]
    move(hosts[2].view(vms[0]), hosts[1])
    callers[0].request("POST", "/v1/vms", SMALL).expect_error(429, "quota_exceeded")
    hosts[1].request("PATCH", tenant.route, {"quota": {"vms": 6}}).expect(200)
    callers[0].create(**SMALL)


def test_a_secret_is_on_every_host_and_not_readable_in_its_record(fleet):
    first, second = fleet.add(), fleet.add()
    secret = {"value": "a-very-hidden-value", "hosts": ["example.com"]}
    first.request("PUT", "/v1/secrets/KEY", secret).expect(200)
    assert second.list("secrets") == first.list("secrets") != []
    second.create(network={"secrets": ["KEY"]}, **SMALL).destroy()
    [record] = fleet.objects.sizes("records/secret")
    assert secret["value"].encode() not in fleet.objects.read(record)
    second.request("DELETE", "/v1/secrets/KEY").expect(204)
    assert first.list("secrets") == []


@pytest.mark.parametrize("header", [None, "Peer " + "0" * 64, "Bearer {token}"])
def test_only_a_host_of_the_store_can_make_the_calls_between_hosts(fleet, header):
    host = fleet.add()
    headers = {"Authorization": header.format(token=host.token().text)} if header else {}
    answer = host.bearer(None, "tls").request("POST", "/v1/peer/room", {}, headers=headers)
    assert answer.status == (403 if "Bearer" in (header or "") else 401)


def test_a_lost_host_is_listed_with_its_vms_until_it_is_given_up(fleet):
    first, second = fleet.add(), fleet.add(on_exit="suspend")
    tenant = first.token(quota={"vms": 1})
    vm, _ = second.bearer(tenant.text).create(**SMALL), second.create(**SMALL)
    tenant.request("POST", "/v1/vms", SMALL).expect_error(429, "quota_exceeded")
    route = f"/v1/hosts/{second.id}"
    first.request("DELETE", route).expect_error(409, "host_is_up")
    second.stop()

    assert {host["id"]: host["state"] for host in tenant.list("hosts")}[second.id] == "lost"
    assert {host["url"] for host in tenant.list("hosts")} == {None}
    [lost] = tenant.request("GET", f"{route}/vms").expect(200)["vms"]
    assert (lost["id"], lost["state"], lost["host"]) == (vm.id, "lost", second.name)
    assert len(first.request("GET", f"{route}/vms").expect(200)["vms"]) == 2
    tenant.create(**SMALL)
    first.request("DELETE", route).expect(204)
    assert [host["id"] for host in first.list("hosts")] == [first.id]


def test_a_killed_host_counts_as_lost_once_its_sign_of_life_is_old(fleet):
    first, second = fleet.add(), fleet.add()
    second.stop(signal.SIGKILL)

    def state():
        return {host["id"]: host["state"] for host in first.list("hosts")}[second.id]

    assert state() == "up"
    first.proxy.ahead_s = 36
    wait_for(lambda: state() == "lost", "the host to be lost")
