"""One front before three daemons that share a store: every way in, and what it merges."""

import contextlib
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.vm.callers import SCOPES, SMALL, meanwhile, rule
from tests.vm.cloche import read_until, wait_for
from tests.vm.fleet import Fleet, move
from tests.vm.front import GUEST_PORT, Caller, front_of, key_of, share, without_key
from tests.vm.test_front_ssh import User
from tests.vm.test_narrow_tokens import signed

ALL_SCOPES = [scope for scope in SCOPES if scope != "ssh"]


@pytest.fixture(scope="module")
def fleet(store_server, tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        for _ in range(3):
            fleet.add("--front-url=http://localhost", "--max-memory-mib=16384")
        yield fleet


@pytest.fixture(scope="module")
def front(fleet, tmp_path_factory):
    with front_of(fleet, tmp_path_factory.mktemp("front")) as front:
        yield front


@pytest.fixture
def new_tenant(fleet, front):
    yield lambda **terms: Caller(front, fleet.hosts[0].token(scopes=ALL_SCOPES, **terms).text)
    for host in fleet.hosts:
        for vm in host.list():
            host.request("DELETE", f"/v1/vms/{vm['id']}").expect(204)


@pytest.fixture
def tenant(new_tenant):
    return new_tenant()


def holders(fleet, vm):
    return [host for host in fleet.hosts if host.has(vm)]


def send_to(fleet, vm, host):
    """Behind the front's back."""
    [old] = holders(fleet, vm)
    move(old.find(vm), host)


def all_pages(caller, kind, **query):
    pages = [caller.request("GET", f"/v1/{kind}", query=query).expect(200)]
    while after := pages[-1]["next"]:
        pages.append(
            caller.request("GET", f"/v1/{kind}", query={**query, "after": after}).expect(200)
        )
    assert not any("unreachable_hosts" in page for page in pages)
    return [page[kind] for page in pages]


def test_calls_reach_each_host_by_id_and_by_name_and_follow_a_move(fleet, tenant):
    vms = [tenant.create_on(host, name=host.name, **SMALL) for host in fleet.hosts]
    for vm, host in zip(vms, fleet.hosts, strict=True):
        assert holders(fleet, vm) == [host]
        vm.write("/tmp/place", host.name.encode())
        assert tenant.request("GET", f"/v1/vms/{host.name}").expect(200)["id"] == vm.id

    vm, name = vms[0], fleet.hosts[0].name
    vm.request("POST", "/move", {"to": fleet.hosts[1].name}).expect(200)
    assert holders(fleet, vm) == [fleet.hosts[1]]
    assert vm.run("cat /tmp/place") == name
    by_name = tenant.request("POST", f"/v1/vms/{name}/exec", {"cmd": "cat /tmp/place"})
    assert by_name.expect(200)["stdout"] == name

    # The front holds neither of these bodies, so it cannot send them twice.
    content = random.randbytes(3 << 20)
    for host, body in (fleet.hosts[2], content), (fleet.hosts[0], iter([content])):
        send_to(fleet, vm, host)
        vm.write("/tmp/large", body)
        assert vm.read("/tmp/large") == content
        vm.run("rm /tmp/large")

    send_to(fleet, vm, fleet.hosts[1])
    process = vm.start("cat")
    with vm.upgrade(f"{process}/attach") as stream:
        stream.sendall(b"both ways\n")
        assert read_until(stream, b"\n") == b"both ways\n"
    vm.destroy()
    vm.request("GET").expect_error(404, "vm_not_found")
    vm.request("PUT", "/files", content, query={"path": "/a"}).expect_error(404, "vm_not_found")


def test_the_host_that_had_an_expired_vm_says_so(fleet, tenant):
    vms = [tenant.create_on(host, name=host.name, ttl_s=1, **SMALL) for host in fleet.hosts]
    wait_for(lambda: not tenant.list(), "the expiry")
    for vm in vms:
        for key in vm.id, vm.created["name"]:
            answer = tenant.request("GET", f"/v1/vms/{key}")
            assert "it expired at" in answer.expect_error(404, "vm_not_found")
    marked = tenant.request("POST", "/v1/vms", b'\xef\xbb\xbf{"memory_mib": 64.0}')
    assert marked.expect(201)["memory_mib"] == 64


def test_no_call_misses_a_vm_that_keeps_moving(fleet, tenant):
    vm = tenant.create_on(fleet.hosts[0], **SMALL)

    def go_round():
        for host in *fleet.hosts[1:], fleet.hosts[0]:
            vm.request("POST", "/move", {"to": host.name}).expect(200)

    with meanwhile(go_round) as moves:
        while not moves.done():
            answer = vm.request("POST", "/exec", {"argv": ["true"]})
            if answer.status != 200:
                answer.expect_error(409, "vm_moved")
            assert [each["id"] for each in tenant.list()] == [vm.id]
    moves.result()
    assert holders(fleet, vm) == [fleet.hosts[0]]


def test_urls_and_ssh_reach_each_host_and_follow_a_move(fleet, front, tenant, tmp_path):
    vms = [tenant.create_on(host, name=host.name, **SMALL) for host in fleet.hosts[:2]]
    urls = [share(vms[0], "id"), share(vms[1], "id", public=True)]
    user = User(front, tmp_path, fleet.hosts[2].bearer(tenant.text))
    for vm in vms:
        vm.write("/tmp/id", vm.id.encode())

    def assert_reached():
        for vm, url in zip(vms, urls, strict=True):
            # No process of the stand-in's guests outlasts a move.
            vm.run(f"pidof httpd || httpd -p {GUEST_PORT} -h /tmp")
            assert front.request("GET", url).expect(200) == vm.id.encode()
            for login in vm.id, vm.created["name"]:
                user.target = f"{login}@127.0.0.1"
                assert user.ssh("cat /tmp/id").stdout.decode() == vm.id

    assert_reached()
    send_to(fleet, vms[0], fleet.hosts[2])
    send_to(fleet, vms[1], fleet.hosts[0])
    assert_reached()
    assert user.ssh("wc -c", input=bytes(3 << 20)).stdout == b"%d\n" % (3 << 20)
    front.request("GET", without_key(urls[0])).expect(403)
    front.request("GET", urls[0].replace(key_of(urls[0]), "0" * 64)).expect(403)


def test_a_name_that_two_owners_of_a_key_have_on_two_hosts_lets_nobody_in(
    fleet, front, new_tenant, tmp_path
):
    alice, mallory = new_tenant(), new_tenant()
    vm = alice.create_on(fleet.hosts[0], name="box", **SMALL)
    user = User(front, tmp_path, fleet.hosts[0].bearer(alice.text))
    user.ssh("true")
    key = {"public_key": user.key.with_suffix(".pub").read_text()}
    assert mallory.request("PUT", "/v1/ssh-keys/copied", key).status < 300

    mallory.create_on(fleet.hosts[1], name="box", **SMALL)
    user.ssh("true", status=255)
    user.target = f"{vm.id}@127.0.0.1"
    user.ssh("true")

    voucher = alice.bearer(fleet.hosts[0].token(scopes=["ssh"]).text)
    login = voucher.request("POST", "/v1/ssh-logins", {**key, "vm": "box"})
    login.expect_error(409, "ambiguous_name")
    login = voucher.request("POST", "/v1/ssh-logins", {**key, "vm": vm.id})
    assert login.expect(201)["vm"] == vm.id


def test_a_signature_finds_its_vm_on_any_host(fleet, front, tenant):
    def redeem(fields):
        """In one piece, since a body that follows its head needs a token."""
        body = json.dumps(fields)
        head = f"POST /v1/signatures HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n\r\n"
        with front.dial((head + body).encode()) as stream:
            read_until(stream, b"\r\n\r\n")
            return json.loads(read_until(stream, b"\n"))

    for host in fleet.hosts[:2]:
        vm = tenant.create_on(host, **SMALL)
        token = vm.request("POST", "/tokens").expect(201)["token"]
        assert redeem(signed(token, "/a", "read"))["vm"] == vm.id
        assert redeem(signed(token, "/a", "read", vm=vm.id))["vm"] == vm.id
    assert redeem(signed(token, "/a", "read", expires=1))["error"]["code"] == "signature_expired"


def test_a_tenant_reaches_nothing_of_another_on_any_host(fleet, front, new_tenant):
    alice, bob = new_tenant(), new_tenant()
    theirs = alice.create_on(fleet.hosts[0], name="box", **SMALL)
    snapshot = theirs.snapshot(name="saved")
    assert alice.request("GET", "/v1/vms/box").expect(200)["id"] == theirs.id
    for caller in bob, bob.on(fleet.hosts[0]):
        for route in theirs.route, "/v1/vms/box":
            caller.request("POST", f"{route}/exec", {"cmd": "id"}).expect_error(404, "vm_not_found")
        for reference in snapshot["id"], "saved":
            refused = caller.request("POST", "/v1/vms", {"snapshot": reference})
            refused.expect_error(404, "snapshot_not_found")
        assert caller.list() == caller.list("snapshots") == []

    own = bob.create_on(fleet.hosts[1], name="box", **SMALL)
    for caller, vm in (bob, own), (alice, theirs):
        assert caller.request("GET", "/v1/vms/box").expect(200)["id"] == vm.id
    narrow = bob.narrow(own).daemon
    assert [vm["id"] for vm in narrow.list()] == [own.id]
    narrow.view(theirs).request("GET").expect_error(404, "vm_not_found")
    for route in "/v1/vms", theirs.route, "/v1/events":
        assert front.request("GET", route).expect(401)["error"]["code"] == "token_required"
    for route in "/v1/peer/room", "/v1/%70eer/room":
        refused = front.request("POST", route, headers=bob.headers).expect(404)
        assert "for daemons" in refused["error"]["message"]


def test_lists_are_merged_in_order_at_any_page_size(fleet, tenant):
    vms = [
        tenant.create_on(fleet.hosts[place], labels={"odd": str(number % 2)}, **SMALL)
        for number, place in enumerate([0, 0, 0, 1, 2, 1, 0])
    ]
    ids = sorted(vm.id for vm in vms)
    for limit in 1, 2, 3, 7, 1000:
        pages = [[vm["id"] for vm in page] for page in all_pages(tenant, "vms", limit=limit)]
        assert pages == [ids[start : start + limit] for start in range(0, len(ids), limit)]
    odd = [vm["id"] for page in all_pages(tenant, "vms", limit=2, label="odd=1") for vm in page]
    assert odd == sorted(vm.id for vm in vms[1::2])

    snapshots = sorted(vm.snapshot()["id"] for vm in vms[2:5])
    tenant.request("POST", f"/v1/snapshots/{snapshots[1]}/publish").expect(200)
    pages = all_pages(tenant, "snapshots", limit=1)
    assert [(each["id"], each["cached"]) for [each] in pages] == [(id, True) for id in snapshots]
    inventory = [each["id"] for page in all_pages(tenant, "inventory", limit=4) for each in page]
    assert inventory == snapshots + ids
    tenant.request("GET", "/v1/vms", query={"limit": 0}).expect_error(400, "invalid_field")
    tenant.request("GET", "/v1/vms", query={"colour": "red"}).expect_error(400, "unknown_field")


def test_names_are_unique_across_hosts(fleet, tenant):
    first, second = (tenant.create_on(host, name=host.name, **SMALL) for host in fleet.hosts[:2])
    for caller in tenant, tenant.on(fleet.hosts[2]):
        again = caller.request("POST", "/v1/vms", {"name": first.created["name"], **SMALL})
        again.expect_error(409, "name_taken")
    saved = first.snapshot(name="saved")
    second.request("POST", "/snapshots", {"name": "saved"}).expect_error(409, "name_taken")
    archive = tenant.request("GET", f"/v1/snapshots/{saved['id']}/archive").expect(200)
    elsewhere = tenant.on(fleet.hosts[2])
    taken = elsewhere.request("POST", "/v1/snapshots", archive, query={"name": "saved"})
    taken.expect_error(409, "name_taken")
    assert (len(tenant.list()), len(tenant.list("snapshots"))) == (2, 1)


def test_a_repeated_key_makes_one_vm_also_through_another_front(fleet, tenant, tmp_path):
    def create(caller, key):
        headers = {"Idempotency-Key": key}
        return caller.request("POST", "/v1/vms", SMALL, headers=headers).expect(201)["id"]

    keys = [f"key-{number}" for number in range(4)]
    made = [create(tenant, key) for key in keys]
    with front_of(fleet, tmp_path) as second, ThreadPoolExecutor(4) as pool:
        other = Caller(second, tenant.text)
        assert list(pool.map(lambda key: create(other, key), keys)) == made
    assert [vm["id"] for vm in tenant.list()] == sorted(made)


def test_a_vm_goes_to_its_snapshot_and_a_snapshot_to_a_vm_that_is_reset(fleet, tenant, tmp_path):
    home = fleet.hosts[1]
    vm = tenant.create_on(home, **SMALL)
    vm.write("/tmp/mark", b"saved")
    snapshot = vm.snapshot(name="saved")
    route = f"/v1/snapshots/{snapshot['id']}"
    for reference in snapshot["id"], "saved":
        assert holders(fleet, tenant.create(snapshot=reference)) == [home]
    assert not tenant.request("GET", route).expect(200)["published"]

    later = vm.snapshot()
    vm.write("/tmp/mark", b"changed")
    tenant.request("POST", f"/v1/snapshots/{later['id']}/publish").expect(200)
    with front_of(fleet, tmp_path) as unaware:
        key = {"Idempotency-Key": "waits-for-every-answer"}
        made = Caller(unaware, tenant.text).request(
            "POST", "/v1/vms", {"snapshot": later["id"]}, headers=key
        )
    assert made.expect(201)["host"] == home.name

    send_to(fleet, vm, fleet.hosts[2])
    vm.request("POST", "/reset", {"snapshot": "saved"}).expect(200)
    assert vm.read("/tmp/mark") == b"saved"
    assert tenant.request("GET", route).expect(200)["published"]
    tenant.request("DELETE", route).expect(204)
    tenant.request("GET", route).expect_error(404, "snapshot_not_found")


def test_a_vm_goes_to_its_volumes(fleet, tenant):
    def put(caller, name, size_mib=16):
        return caller.request("PUT", f"/v1/volumes/{name}", {"size_mib": size_mib})

    def create(*names):
        volumes = [{"name": name, "path": f"/{name}"} for name in names]
        return tenant.request("POST", "/v1/vms", {"volumes": volumes, **SMALL})

    for host, name in zip(fleet.hosts[1:], "ab", strict=True):
        assert put(tenant.on(host), name).status < 300
    put(tenant.on(fleet.hosts[0]), "a").expect_error(409, "name_taken")
    assert put(tenant, "b", 32).status < 300
    assert [(each["name"], each["size_mib"]) for each in tenant.list("volumes")] == [
        ("a", 16),
        ("b", 32),
    ]
    create("a", "b").expect_error(409, "volumes_apart")
    create("a", "none").expect_error(404, "volume_not_found")
    assert create("b").expect(201)["host"] == fleet.hosts[2].name
    for name in "cd":
        assert put(tenant, name).status < 300
    create("c", "d").expect(201)


def test_an_approval_is_listed_and_answered_on_its_host(fleet, new_tenant):
    asker = new_tenant(rules=[rule("ask", "exec")])
    vm = asker.create_on(fleet.hosts[2], **SMALL)
    asker_id = asker.request("GET", "/v1/token").expect(200)["id"]
    approver = new_tenant(approves=[asker_id])
    with meanwhile(vm.run, "echo allowed") as call:
        approver.answer(approver.await_approval()).expect(200)
    assert call.result() == "allowed\n"


@contextlib.contextmanager
def lines_of(caller, route, **query):
    accept = {"Accept": "application/x-ndjson"}
    connection = caller.send("GET", route, query=query, headers=accept)
    with contextlib.closing(connection), connection.getresponse() as response:
        assert response.status == 200, response.read()
        yield map(json.loads, response)


def test_events_of_all_hosts_are_one_stream_that_can_be_resumed(fleet, tenant):
    with lines_of(tenant, "/v1/events") as events:
        vms = {host.id: tenant.create_on(host, **SMALL) for host in fleet.hosts}
        created = [next(events) for _ in vms]
    assert {each["host_id"]: each["vm"] for each in created} == {
        host: vm.id for host, vm in vms.items()
    }
    for vm in vms.values():
        vm.pause()
    after = ",".join(f"{each['host_id']}:{each['seq']}" for each in created)
    with lines_of(tenant, "/v1/events", after=after, follow="false") as events:
        assert sorted((each["type"], each["vm"]) for each in events) == sorted(
            ("vm.paused", vm.id) for vm in vms.values()
        )
    with lines_of(tenant, "/v1/events", after=0, follow="false") as events:
        assert len(list(events)) == 6

    query = {"after": created[0]["seq"], "follow": "false"}
    tenant.request("GET", "/v1/events", query=query).expect_error(410, "events_lost")
    [host] = [host for host in fleet.hosts if host.id == created[0]["host_id"]]
    with lines_of(tenant.on(host), "/v1/events", **query) as events:
        assert [each["type"] for each in events] == ["vm.paused"]


def test_the_audit_logs_are_paged_in_the_order_of_time(fleet, tenant):
    vms = [tenant.create_on(host, **SMALL) for host in fleet.hosts]
    order = [0, 1, 1, 2, 0, 0, 0, 2]
    for number, place in enumerate(order):
        vms[place].run(f"sleep 0.002; echo {number}")
    expected = [(fleet.hosts[place].id, str(number)) for number, place in enumerate(order)]

    def summary(records):
        return [(each["host_id"], each["arguments"]["cmd"][-1]) for each in records]

    for limit in 1, 3, 1000:
        pages = all_pages(tenant, "audit", type="command", limit=limit)
        assert summary(each for page in pages for each in page) == expected
    with lines_of(tenant, "/v1/audit", type="command") as records:
        assert sorted(summary(records)) == sorted(expected)
    refused = tenant.request("GET", "/v1/audit", query={"after": 5})
    assert "Cloche-Host" in refused.expect_error(400, "invalid_field")


def test_a_header_chooses_the_host(fleet, front, tenant):
    for host in fleet.hosts:
        for reference in host.id, host.name:
            headers = {**tenant.headers, "Cloche-Host": reference}
            metrics = front.request("GET", "/metrics", headers=headers)
            assert b"cloche_vms" in metrics.expect(200)
            assert metrics.headers["Cloche-Host"] == host.id
    front.request("GET", "/metrics", headers=tenant.headers).expect(400)
    unknown = tenant.request("GET", "/v1/info", headers={"Cloche-Host": "nobody"})
    unknown.expect_error(404, "host_not_found")


def test_a_killed_front_costs_nothing_that_another_cannot_serve(fleet, tenant, tmp_path):
    with front_of(fleet, tmp_path) as first:
        vm = Caller(first, tenant.text).create_on(fleet.hosts[0], name="box", **SMALL)
        send_to(fleet, vm, fleet.hosts[1])
        process = vm.start("read line; echo got $line", stdin_open=True)
        first.kill()
        line = {"data": "this\n"}
        tenant.request("POST", f"/v1/vms/box{process}/stdin", line).expect(200)
        assert tenant.view(vm).wait_for_output(process, "\n") == "got this\n"
        wait_for(lambda: "takes its place" in first.log.read_text(), "the front's next process")
        assert [each["state"] for each in vm.daemon.list()] == ["running"]
