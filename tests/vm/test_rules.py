"""Tool-call rules on each kind of call, and approvals. The unit tests have the fine points."""

import pytest

from tests import oci
from tests.vm.audit import settles_at
from tests.vm.callers import SMALL, meanwhile, rule


@pytest.fixture(scope="module")
def shared(shared_host):
    return shared_host.create(name="task", **SMALL)


@pytest.fixture
def vm(shared, host):
    yield shared
    govern(shared)


def govern(vm, *rules):
    vm.request("PATCH", "", {"rules": rules}).expect(200)


def assert_denied(vm, method, route, body=None, **options):
    return vm.request(method, route, body, **options).expect_error(403, "denied_by_rule")


def test_an_allowed_prefix_admits_nothing_else(vm):
    govern(vm, rule("allow", "exec", "echo *"), rule("deny", "exec"))
    assert vm.run("echo 'a; b' 2>&1 && echo \"$HOME\"") == "a; b\n/root\n"
    assert vm.run(argv=["echo", "$(touch /escaped)"]) == "$(touch /escaped)\n"
    for tail in "; {}", "&& {}", "| {}", "\n{}", "$({})", '"`{}`"', "> /escaped", "#'\n{} #'":
        body = {"cmd": "echo a " + tail.format("touch /escaped")}
        assert 'rule 1 of the VM (exec "*")' in assert_denied(vm, "POST", "/exec", body)
        assert_denied(vm, "POST", "/processes", body)
    assert_denied(vm, "POST", "/exec", {"cmd": "echo a &>/dev/null echo b"})
    assert_denied(vm, "POST", "/exec", {"cmd": "echo a", "env": {"ENV": "/script"}})
    assert vm.request("GET", "/stat", query={"path": "/escaped"}).status == 404


def test_a_denial_finds_its_command_within_others(vm):
    govern(vm, rule("deny", "exec", "git push*"))
    for cmd in "cd / && git  push", "A=1 /usr/bin/git 'push'", "echo $(sudo -n git push)":
        assert_denied(vm, "POST", "/exec", {"cmd": cmd})
        assert_denied(vm, "POST", "/exec", {"argv": ["sh", "-ec", cmd]})
    assert vm.run("echo git push") == "git push\n"


def test_the_stricter_of_the_vms_and_the_tokens_rules_wins(host, vm):
    govern(vm, rule("allow", "exec", "id"), rule("deny", "exec", "pwd"))
    given = host.token(vm=vm.id, rules=[rule("deny", "exec", "id"), rule("allow", "*")]).view(vm)
    assert "of the token" in assert_denied(given, "POST", "/exec", {"cmd": "id"})
    assert "of the VM" in assert_denied(given, "POST", "/exec", {"cmd": "pwd"})
    assert vm.run("id").startswith("uid=0")


def test_processes_terminals_input_ports_and_users_have_rules(vm):
    process = vm.start("cat")
    tools = "process", "terminal", "input"
    govern(vm, *(rule("deny", tool) for tool in tools), rule("deny", "port", "20-25"))
    upgrade = {"Connection": "Upgrade", "Upgrade": "tcp"}
    assert vm.run("echo ok") == "ok\n"
    assert_denied(vm, "POST", "/processes", {"cmd": "true"})
    assert_denied(vm, "POST", "/exec", {"cmd": "true", "pty": True})
    for route in "/stdin", "/signal", "/attach":
        assert_denied(vm, "POST", process + route, headers=upgrade if route == "/attach" else {})
    assert_denied(vm, "DELETE", process)
    assert_denied(vm, "POST", "/ports/0022", headers=upgrade)
    vm.request("POST", "/ports/26", headers=upgrade).expect_error(422, "connection_refused")

    govern(vm, rule("deny", "user", "root"))
    for user in None, "root", "0", "00:1":
        assert_denied(vm, "POST", "/exec", {"cmd": "true", "user": user})
    assert_denied(vm, "GET", "/stat", query={"path": "/"})
    assert vm.run("id -u", user="1000") == "1000\n"


def test_paths_are_judged_in_their_normal_form_and_where_they_lead(vm):
    vm.run("mkdir -p /work /vault; echo key > /vault/key; ln -s ../vault /work/link")
    vm.run("ln -s /vault/new /work/dangling")
    govern(vm, rule("deny", "file", "/vault/*"))
    ways = "//vault/./key", "/work/../vault/key", "vault/key", "/work/link/key", "/work/dangling"
    for path in *ways, "/proc/self/root/vault/key", "/work/link/../vault/key":
        for method in "GET", "PUT", "DELETE":
            assert_denied(vm, method, "/files", query={"path": path})
    assert_denied(vm, "GET", "/dir", query={"path": "/vault"})
    assert_denied(vm, "GET", "/archive", query={"path": "/"})
    assert_denied(vm, "PUT", "/archive", oci.tar(oci.entry("vault/key")), query={"path": "/"})
    assert_denied(vm, "DELETE", "/files", query={"path": "/", "recursive": "true"})
    vm.request("GET", "/dir", query={"path": "/"}).expect(200)

    govern(vm, rule("allow", "write", "/work/*"), rule("deny", "write"))
    vm.write("/work/new/file", b"ok")
    vm.request("PUT", "/archive", oci.tar(oci.entry("a")), query={"path": "/work"}).expect(204)
    assert_denied(vm, "PUT", "/files", query={"path": "/work/link/key"})
    through = oci.tar(oci.entry("link/key", b"changed"))
    vm.request("PUT", "/archive", through, query={"path": "/work"})
    assert vm.read("/vault/key") == b"key\n"


def test_a_tilde_is_judged_as_the_home_that_it_stands_for(vm):
    govern(vm, rule("deny", "file", "/root/.ssh/*"))
    for path in "~/.ssh/key", "~root/.ssh/key", "~nobody/root/.ssh/key":
        for method in "GET", "PUT", "DELETE":
            assert '"/root/.ssh/key"' in assert_denied(vm, method, "/files", query={"path": path})
    assert_denied(vm, "GET", "/archive", query={"path": "~"})

    govern(vm, rule("allow", "write", "/root/*"), rule("deny", "file"))
    vm.write("~root/allowed", b"ok")
    assert_denied(vm, "PUT", "/files", query={"path": "~/../etc/passwd"})
    assert vm.run("cat /root/allowed") == "ok"


def test_an_approval_is_by_another_and_for_one_exact_call(host, vm):
    asker = host.token(vm=vm.id, scopes=["exec", "approve"], rules=[rule("ask", "exec", "touch *")])
    call = {"cmd": "touch /pushed", "env": {"A": "b"}}
    with meanwhile(asker.view(vm).request, "POST", "/exec", call) as held:
        approval = host.await_approval()
        assert (approval["subject"], approval["asker"]) == ("touch /pushed", asker.id)
        assert host.request("GET", f"/v1/approvals/{approval['id']}").json["call"]["body"] == call
        asker.answer(approval).expect_error(403, "own_call")
        assert vm.exec("test -e /pushed")["exit_code"] == 1
        assert host.answer(approval).expect(200)["state"] == "approved"
        assert held.result().expect(200)["exit_code"] == 0
    vm.run("rm /pushed")
    host.answer(approval).expect_error(404, "approval_not_found")

    with meanwhile(assert_denied, asker.view(vm), "POST", "/exec", call) as held:
        host.answer(host.await_approval(), False, reason="once is enough").expect(200)
        assert "once is enough" in held.result()
    assert vm.exec("test -e /pushed")["exit_code"] == 1


def test_only_those_who_answer_for_a_call_see_it(host, vm):
    asker, stranger = host.token(vm=vm.id), host.token()
    govern(vm, rule("ask", "write"))
    with meanwhile(asker.view(vm).write, "/asked", b"content") as held:
        approval = host.await_approval()
        workers = ({"scopes": [scope, "approve"]} for scope in ("vms", "exec", "snapshots"))
        for terms in *workers, {"approves": [stranger.id]}:
            other = host.token(**{"scopes": ["approve"], **terms})
            assert other.list("approvals") == []
            other.answer(approval).expect_error(404, "approval_not_found")
        for terms in {}, {"vm": vm.id}, {"approves": [asker.id]}:
            approver = host.token(scopes=["approve"], **terms)
            assert approver.list("approvals") == [approval]
        approver.answer(approval).expect(200)
        held.result()
    assert vm.read("/asked") == b"content"


def test_a_call_that_nobody_approves_is_denied(host, vm):
    govern(vm, rule("ask", "exec", "id", timeout_s=1), rule("ask", "exec"))
    assert "within 1 s" in assert_denied(vm, "POST", "/exec", {"cmd": "id"})

    connection = vm.send("POST", "/exec", {"cmd": "true"})
    host.await_approval()
    connection.close()
    settles_at(lambda: host.list("approvals"), [])

    with meanwhile(assert_denied, vm, "POST", "/exec", {"cmd": "true"}) as held:
        approval = host.await_approval()
        govern(vm, rule("deny", "exec"))
        host.token(scopes=["approve"]).answer(approval).expect(200)
        assert "rule 0" in held.result()

    doomed = host.create(rules=[rule("ask", "exec")], **SMALL)
    with meanwhile(doomed.request, "POST", "/exec", {"cmd": "true"}) as held:
        host.await_approval()
        doomed.destroy()
        held.result().expect_error(404, "vm_not_found")


def test_the_cli_sets_rules_and_answers_and_shows_no_escapes(host, vm):
    assert host.cli("update", "task", "--rule", "ask exec echo *").returncode == 0
    assert vm.describe()["rules"] == [rule("ask", "exec", "echo *")]
    approver = host.token("tls", scopes=["approve"])
    hostile = "echo '\x1b[2K\nask-1 forged\u202e'"
    for verb, status in ("approve", 200), ("deny", 403):
        with meanwhile(vm.request, "POST", "/exec", {"cmd": hostile}) as held:
            approval = host.await_approval()
            _, row = approver.cli("approvals").stdout.decode().splitlines()
            assert row.split()[:3] == [approval["id"], "task", "operator"]
            assert row.endswith(r"echo '\x1b[2K\x0aask-1 forged\xe2\x80\xae'")
            assert approver.cli("approvals", verb, approval["id"]).returncode == 0
            assert held.result().status == status
    assert host.cli("update", "task", "--rule", "none").returncode == 0
    assert vm.describe()["rules"] == []


SAVED = '# No deleting.\n\nDeny\texec  "rm *" \n  deny write /etc/\nask port\n'


@pytest.mark.parametrize(
    "content",
    [
        SAVED,
        SAVED.replace("\n", "\r\n"),
        SAVED.replace("\n", "\r"),
        "\ufeff" + SAVED,
        SAVED.rstrip(),
    ],
    ids=["plain", "crlf", "cr", "marked", "unended"],
)
def test_rules_come_from_a_file_however_it_was_saved(host, vm, tmp_path, content):
    (tmp_path / "rules").write_bytes(content.encode())
    done = host.cli(
        "update", "task", "--rule", "allow exec id\r", "--rules-file", tmp_path / "rules"
    )
    assert done.returncode == 0, done.stderr
    assert vm.describe()["rules"] == [
        rule("allow", "exec", "id"),
        rule("deny", "exec", '"rm *"'),
        rule("deny", "write", "/etc/"),
        rule("ask", "port"),
    ]
    vm.request("POST", "/exec", {"cmd": "rm -f /x"}).expect_error(403, "denied_by_rule")
    vm.request("PUT", "/files", b"x", query={"path": "/etc/x"}).expect_error(403, "denied_by_rule")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (SAVED.encode("utf-16"), "save it as UTF-8"),
        (b"# nothing\n", "no rule"),
        (b"deny exec rm *\n- deny exec mv *\n", "line 2"),
        (b"deny exec caf\xe9\n", "UTF-8"),
        (b"deny rm *\n", '"exec"'),
    ],
)
def test_a_file_of_rules_that_is_unclear_changes_nothing(host, vm, tmp_path, content, cause):
    (tmp_path / "rules").write_bytes(content)
    refused = host.cli("update", "task", "--rules-file", tmp_path / "rules")
    assert refused.returncode != 0 and cause in refused.stderr.decode(errors="replace")
    assert vm.describe()["rules"] == []
