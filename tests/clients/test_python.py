"""The Python package, blocking and awaited, over the socket and over TLS."""

import asyncio
import contextlib
import inspect
import io
import multiprocessing
import pickle
import random
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

import cloche
from cloche._folders import Excludes, Unpacker
from cloche.models import Exited, Started, Wrote
from tests import oci, pretended_engine, projects, specification
from tests.clients.daemons import SMALL, TIMEOUT_S, TOP, wait_for

ECHO = "nc -l -p 7000 -e cat & until netstat -ltn | grep -q 7000; do usleep 9999; done"


class Blocked:
    """An asynchronous object whose calls are each run to their end, so that one test fits both."""

    def __init__(self, inner, runner):
        self._inner, self._runner = inner, runner

    def _wrap(self, value):
        if isinstance(value, list):
            return list(map(self._wrap, value))
        return Blocked(value, self._runner) if type(value).__name__.startswith("Async") else value

    def __getattr__(self, name):
        member = getattr(self._inner, "aclose" if name == "close" else name)
        if not inspect.iscoroutinefunction(member):
            return member
        return lambda *given, **options: self._wrap(self._runner.run(member(*given, **options)))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._runner.run(self._inner.__aexit__(*exception))

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return self._runner.run(self._inner.__anext__())
        except StopAsyncIteration:
            raise StopIteration from None


@pytest.fixture(params=["blocking", "awaited"])
def connect(request, daemon):
    with asyncio.Runner() as runner:
        clients = []

        def new_client(*given, **options):
            clients.append(
                cloche.Client(*given, **options)
                if request.param == "blocking"
                else Blocked(cloche.AsyncClient(*given, **options), runner)
            )
            return clients[-1]

        yield new_client
        for each in clients:
            each.close()


def use_files(vm):
    data = random.randbytes(600_000)
    source = io.BytesIO(b"skipped" + data)
    source.seek(7)
    vm.write("/a b/data", source, mode=0o640)
    assert b"".join(vm.read_stream("/a b/data")) == data
    assert vm.read("/a b/data", offset=5, length=3) == data[5:8]
    assert (vm.stat("/a b/data").mode, vm.stat("/a b/data").size) == (0o640, len(data))
    vm.write_archive("/copy", [b"".join(vm.read_archive("/a b"))])
    assert [entry.name for entry in vm.listdir("/copy")] == ["data"]
    vm.remove("/copy", recursive=True)
    vm.write("/array", bytearray(b"abc"))
    assert vm.read("/array") == b"abc"
    with pytest.raises(TypeError, match="binary mode"):
        vm.write("/text", io.StringIO("abc"))


def use_file_changes(vm):
    vm.mkdir("/w/a", parents=True, mode=0o700, user="1000", sudo=True)
    watch = vm.watch("/w")
    vm.write_in_place("/w/b", b"b", create=True, offset=1)
    vm.rename("/w/b", "/w/a/c")
    vm.link("/w/d", "a/c")
    then = datetime(2001, 2, 3, tzinfo=UTC)
    entry = vm.set_stat("/w/d", follow=True, mode=0o600, modified_at=then)
    assert (entry.real_path, entry.size, entry.mode, entry.modified_at) == (
        "/w/a/c",
        2,
        0o600,
        then,
    )
    assert (entry.user, vm.stat("/w/a").user) == ("root", "1000")
    changes = [(each.type, each.name) for each in vm.changes(watch, wait_ms=1).events]
    assert changes == [("create", "b"), ("write", "b"), ("rename", "b"), ("create", "d")]
    vm.unwatch(watch)
    assert 0 < vm.stats().disk_used_bytes < vm.stats().disk_bytes


def use_input_stream(vm):
    with vm.stream("cat", detach=True, stdin_open=True, labels={"a": "b"}) as events:
        process = vm.process(next(iter(events)).id)
    process.write_stream([b"one", b"two"], close=True)
    assert (process.wait().labels, process.output().stdout) == ({"a": "b"}, "onetwo")
    process.delete()


def use_sharing(client, vm):
    one, ranges = vm.share(80, ttl_s=60), vm.share([(1, 2)], public=True)
    assert (vm.shares(), ranges.ports, one.key in repr(one)) == ([one, ranges], [[1, 2]], False)
    vm.revoke_share(one)
    with cloche.Client(token=vm.narrow_token(["files"])) as narrow:
        assert narrow.vm(vm.id).stat("/").type == "directory"
    line = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" + "A" * 43
    assert [client.set_ssh_key("laptop", line)] == client.ssh_keys()
    client.delete_ssh_key("laptop")


def use_processes(vm):
    result = vm.exec(["sh", "-c", "cat; echo $A >&2; exit 3"], stdin=b"\xff\0", env={"A": "é"})
    assert (result.stdout_bytes, result.stdout, result.stderr) == (b"\xff\0", "\ufffd\0", "é\n")
    assert result.exit_code == 3

    started, *wrote, ended = vm.stream(r"printf '\303'; usleep 200000; printf '\251'")
    assert (type(started), type(ended), ended.exit_code) == (Started, Exited, 0)
    assert (
        b"".join(each.data for each in wrote).decode()
        == "".join(each.text for each in wrote)
        == "é"
    )

    process = vm.start("read line; stty size; echo got $line; cat", pty=True)
    process.resize(30, 100)
    process.write("one\n")
    with process.follow() as events:
        text = ""
        for event in events:
            text += event.text if isinstance(event, Wrote) else ""
            if "got one\r\n" in text:
                break
    assert process.output().stdout == text == "one\r\n30 100\r\ngot one\r\n"
    with process.attach(len(text)) as terminal:
        terminal.send(b"x")
        assert terminal.receive() == b"x"
    assert [each.id for each in vm.processes()] == [process.id]
    vm.process(process.id).signal("KILL")
    assert process.wait().signal == 9
    process.delete()


def use_port(vm):
    vm.exec(ECHO).check()
    with vm.connect(7000) as tunnel:
        tunnel.send(b"ping")
        tunnel.end_input()
        assert b"".join(iter(tunnel.receive, b"")) == b"ping"


def use_snapshots(client, vm):
    vm.write("/note", "clean")
    clean = vm.snapshot("clean", durable=False, labels={"step": "1"})
    assert vm.info.snapshot == clean.id
    children = vm.fork(2)
    vm.write("/note", "dirty")
    later = vm.snapshot(durable=False)
    assert vm.reset(clean).snapshot == clean.id
    assert [each.read("/note") for each in (vm, *children)] == [b"clean"] * 3
    assert client.snapshots({"step": "1"}) == [client.snapshot("clean")] == [clean]
    copy = client.import_snapshot(b"".join(client.export_snapshot(later, base=clean)), "copy")
    assert (copy.parent, client.verify_snapshot(copy) > 0) == (clean.id, True)
    client.delete_snapshot(copy)


def use_disks(client, vm):
    states = vm.stop(timeout_ms=0).state, vm.update(vcpus=2).state, vm.boot().state
    assert (*states, vm.reboot(force=True).vcpus) == ("stopped", "stopped", "running", 2)
    assert vm.commit("built") == client.image("built")
    client.delete_image("built")
    assert [client.create_volume("data", 16)] == [client.volume("data")] == client.volumes()
    assert client.storage().volumes["count"] == 1
    client.delete_volume("data")
    assert client.prune() >= 0


def use_host(client, vm):
    image = client.import_image("team/tiny", io.BytesIO(oci.tar(oci.entry("file"))))
    assert client.image("team/tiny") == image in client.images()
    client.import_image("docker", pretended_engine.image())
    with client.create(image="docker", **SMALL) as engine, tempfile.TemporaryDirectory() as empty:
        engine.load_image("team/tiny")
        assert client.build(empty, "team/tiny", text="true").digest != image.digest
    client.delete_snapshot(*client.snapshots({"cloche.build-cache": None}))
    client.delete_image("docker")
    client.delete_image("team/tiny")
    [tagged] = client.import_tagged_image(oci.tar(oci.entry("file")), "team/tiny")
    assert (tagged.name, tagged.digest) == ("team/tiny", image.digest)
    client.delete_image("team/tiny")
    secret = client.set_secret("key", "0123456789", ["example.com"], env="KEY")
    assert client.secrets() == [client.secret("key")] == [secret]
    vm.set_network(["example.com"], ["key"])
    assert vm.network() == vm.info.network == {"allow": ["example.com"], "secrets": ["key"]}
    assert vm.exec("echo $KEY; nc 192.0.2.7 1").stdout == f"{secret.placeholder}\n"
    assert wait_for(vm.network_log, "the log")[0].outcome == "denied"
    client.delete_secret("key")
    assert client.inventory(kind="vm")[0].id == vm.id
    assert list(client.events(0, follow=False))
    assert [each.vm for each in client.vm_usage(vm.id) if each.resident_bytes] == [vm.id]
    assert client.info().host["processors"] >= 1
    assert "cloche_vms" in client.metrics()
    assert client.specification() == specification.PATH.read_text()


def use_access(client, vm, daemon):
    token = client.create_token(vm=vm.id, rules=[{"tool": "exec", "action": "ask"}])
    assert token.token not in repr(token)
    assert client.renew_token(token, 99).expires_at < token.expires_at
    assert client.set_token_quota(token, vms=7).quota["vms"] == 7
    assert client.token(token).id == client.tokens()[-1].id == token.id
    with cloche.Client(token=token.token) as agent, ThreadPoolExecutor(1) as pool:
        assert agent.token().vm == vm.id
        held = pool.submit(agent.vm(vm.id).exec, "id")
        [approval] = wait_for(client.approvals, "the call")
        assert client.approval(approval).call["body"]["cmd"] == "id"
        client.answer(approval, approve=False, reason="no")
        with pytest.raises(cloche.DeniedByRule, match="not approved: no"):
            held.result()
    client.revoke_token(token)
    outcomes = [each["outcome"] for each in client.audit(vm=vm.id, type="approval")]
    assert outcomes == ["asked", "denied"]


def use_volume_files(client):
    volume = client.create_volume("files", 16).id
    client.make_volume_dir(volume, "/a/b", parents=True)
    client.write_volume_file(volume, "/a/file", b"one", owner="1:2")
    assert client.read_volume_file(volume, "/a/file") == b"one"
    assert b"".join(client.read_volume_stream(volume, "/a/file")) == b"one"
    changed = client.change_volume_file(volume, "/a/file", mode=0o600)
    assert (changed.uid, changed.gid) == (1, 2)
    assert client.stat_volume_file(volume, "/a/file") == changed
    with cloche.Client(token=client.volume_token(volume)) as narrow:
        assert [entry.name for entry in narrow.list_volume_dir(volume, "/a")] == ["b", "file"]
    client.remove_volume_file(volume, "/a", recursive=True)
    assert client.list_volume_dir(volume) == []
    client.delete_volume(volume)


def use_headers(client, vm):
    client.set_secret("for-headers", "one", None)
    assert client.update_secret("for-headers", "two", labels={"a": "b"}).version == 2
    header = {"host": "api.example.com", "name": "A"}
    vm.set_network(secrets=["for-headers"], headers=[header | {"value": "${secret:for-headers}"}])
    assert vm.network()["headers"] == [header | {"secrets": ["for-headers"]}]
    vm.set_network()
    client.delete_secret("for-headers")


def use_shell(vm):
    shell = vm.open_shell(cwd="/tmp")
    vm.exec("a=1", shell=shell.id)
    assert vm.exec("echo $a $PWD", shell=shell.id).stdout == "1 /tmp\n"
    shell.delete()


def files_below(top):
    return sorted(str(path.relative_to(top)) for path in top.rglob("*") if path.is_file())


def test_a_folder_goes_up_and_down_without_what_is_excluded(connect, tmp_path):
    top, back, noise = tmp_path / "project", tmp_path / "a/back", random.randbytes(700_000)
    projects.make_with_ignored_files(top)
    with connect().create(**SMALL) as vm:
        with pytest.warns(cloche.IgnoredFilesWarning, match=r": '\.env', 'src/build/'\. Pass"):
            vm.upload(top, "/some", exclude=projects.EXCLUDES)
        vm.download("/some", back)
        assert files_below(back) == projects.KEPT

        (top / ".gitignore").write_text("")
        (top / "a.pdf").write_bytes(noise)
        (top / "a.pdf").chmod(0o4755)
        (top / "src/twin").hardlink_to(top / "a.pdf")
        (top / "link").symlink_to("src")
        vm.upload(top, "/all")
        vm.download("/all", back, exclude=projects.EXCLUDES)
        assert files_below(back) == [*projects.KEPT, "src/twin"]
        twin = back / "link/twin"
        assert (twin.read_bytes(), twin.stat().st_mode & 0o7700) == (noise, 0o700)
        assert twin.samefile(back / "a.pdf")

        with pytest.raises(FileNotFoundError):
            vm.upload(tmp_path / "none", "/none")
        with pytest.raises(cloche.NotFound):
            vm.download("/none", tmp_path / "none")
        with pytest.raises(OSError, match="max_bytes"):
            vm.download("/all", tmp_path / "none", max_bytes=len(noise))
        assert not (tmp_path / "none").exists()
        vm.exec("cd /all; for n in 1 2 3 4; do ln a.pdf z$n; done").check()
        with pytest.raises(OSError, match="max_bytes"):
            vm.download("/all", tmp_path / "copies", exclude="*.pdf", max_bytes=2 * len(noise))


@pytest.mark.parametrize("name", ["../outside/a", "{outside}/a", "link/a", "link/"])
def test_a_download_writes_nothing_outside_its_folder(tmp_path, name):
    outside = tmp_path / "outside"
    outside.mkdir()
    entries = oci.entry("link", symlink=str(outside)), oci.entry(name.format(outside=outside))
    with contextlib.closing(Unpacker(tmp_path / "folder", Excludes(()), 1 << 20)) as unpacker:
        unpacker.write(oci.tar(*entries))
        with pytest.raises(OSError, match=r"leads out|is a link"):
            unpacker.finish()
    assert list(outside.iterdir()) == []


def test_every_route_has_a_call(connect, daemon):
    client = connect()
    start = list(client.audit(since_s=600))[-1]["seq"]
    with client.create(name="task", idempotency_key=str(start), **SMALL) as vm:
        assert abs(datetime.now(UTC) - vm.info.created_at).total_seconds() < 600
        assert vm.update(labels={"a": "b"}).labels == client.vm("task").info.labels == {"a": "b"}
        assert [each.id for each in client.vms({"a": None})] == [vm.id]
        states = vm.pause().state, vm.resume().state, vm.suspend().state, vm.refresh().state
        assert states == ("paused", "running", "suspended", "suspended")
        vm.exec("echo hello > /dev/console")
        wait_for(lambda: "hello" in vm.console(), "the line on the console")
        for use in use_files, use_file_changes, use_processes, use_input_stream, use_shell:
            use(vm)
        use_port(vm)
        use_sharing(client, vm)
        use_snapshots(client, vm)
        use_disks(client, vm)
        use_volume_files(client)
        use_headers(client, vm)
        use_host(client, vm)
        use_access(client, vm, daemon)
    assert vm.id not in [each.id for each in client.vms()]

    calls = [each for each in client.audit(after=start, type="call") if each["status"] < 300]
    for_fronts = {("POST", f"/v1/{name}") for name in ("front", "signatures", "ssh-logins")}
    of_fleets = re.compile("/v1/(hosts|drain|peer|storage/collect)|.*/(move|publish)$")
    for method, path in specification.operations().keys() - {("GET", "/healthz"), *for_fronts}:
        if of_fleets.match(path):
            continue  # test_python_fleet.py has those
        pattern = re.sub(r"\{\w+\}", "[^/]+", path.replace("{image}", ".+"))
        assert any(
            each["method"] == method and re.fullmatch(pattern, each["path"]) for each in calls
        ), (method, path)


def test_errors_have_types_and_survive_pickling(connect, tmp_path):
    client = connect()
    vm = client.create(name="task", **SMALL)
    poor = connect(token=client.create_token(quota={"vms": 0}).token)

    def reset_in_stream():
        events = vm.stream("sleep 100")
        next(events)
        client.vm("task").reset()
        list(events)

    for action, kind, code in [
        (lambda: client.create(vcpus=0), cloche.BadRequest, "invalid_field"),
        (connect(token="none").info, cloche.Unauthorized, "invalid_token"),
        (poor.tokens, cloche.Forbidden, "operator_only"),
        (lambda: client.vm(".."), cloche.NotFound, "vm_not_found"),
        (lambda: vm.read_stream("/none"), cloche.NotFound, "file_not_found"),
        (lambda: client.create(name="task"), cloche.Conflict, "name_taken"),
        (reset_in_stream, cloche.Conflict, "vm_reset"),
        (lambda: vm.exec(["x" * 200_000]), cloche.TooLarge, "too_large"),
        (lambda: vm.connect(1), cloche.GuestRefused, "connection_refused"),
        (poor.create, cloche.LimitReached, "quota_exceeded"),
        (lambda: vm.exec("echo why >&2; exit 4").check(), cloche.CommandFailed, "command_failed"),
        (lambda: vm.exec("poweroff -f; sleep 100"), cloche.VmDied, "vm_died"),
        (connect(tmp_path / "none").info, cloche.Unreachable, "no_daemon"),
    ]:
        with pytest.raises(kind) as raised:
            action()
        copy = pickle.loads(pickle.dumps(raised.value))
        assert (type(copy), copy.code, str(copy)) == (kind, code, str(raised.value))


def test_a_result_shows_that_it_timed_out(connect):
    vm = connect().create(**SMALL)
    result = vm.exec("sleep 1000", timeout_ms=100)
    assert repr(result) == "Result(exit_code=137, timed_out=True, stdout='', stderr='')"
    assert repr(vm.exec("echo")) == "Result(exit_code=0, stdout='\\n', stderr='')"


def test_a_wrong_argument_gets_a_sentence(connect):
    client = connect()
    vm = client.create(**SMALL)
    for action, sentence in [
        (lambda: vm.exec(5), "exec() takes a string or a list of strings as `command`, not int"),
        (lambda: vm.exec(b"id"), "as `command`, not bytes"),
        (lambda: vm.exec("id", timeout=5), 'did you mean "timeout_ms"?'),
        (lambda: vm.exec("id", env=["A=b"]), '"env" must be an object'),
        (lambda: vm.exec("ls", "-l"), "it takes: command, "),
        (lambda: vm.write("/a", {"b": 1}), "not dict"),
        (lambda: vm.read(None), "path"),
        (lambda: vm.fork("2"), '"count" must be an integer'),
        (lambda: vm.reset(7), '"snapshot" must be a string'),
        (lambda: client.vm_usage(7), "or a string as `vms`, not int"),
        (lambda: client.create("debian"), "image=…"),
        (lambda: client.create(memory="1g"), 'did you mean "memory_mib"?'),
        (lambda: client.import_image("a", "a.tar"), 'open(path, "rb")'),
        (lambda: connect(token=5), "Client() takes a string or None as `token`"),
        (lambda: client.vm(None), "not NoneType"),
        (lambda: client.vms("a=b"), "as `labels`, not str"),
    ]:
        with pytest.raises((TypeError, cloche.BadRequest), match=re.escape(sentence)):
            action()


def test_it_finds_a_tls_listener_in_the_environment(connect, daemon, monkeypatch):
    monkeypatch.setenv("CLOCHE_URL", daemon.url)
    monkeypatch.setenv("CLOCHE_TOKEN", daemon.client.create_token().token)
    with pytest.raises(cloche.Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
        connect().info()
    monkeypatch.setenv("CLOCHE_CACERT", str(daemon.certificate))
    with connect().create(**SMALL) as vm:
        use_port(vm)
    assert list(daemon.client.audit(vm=vm.id))[-1]["listener"] == "tls"
    for wrong in {"url": "http://example.com"}, {"token": ""}:
        with pytest.raises(ValueError, match=r"https://|empty"):
            connect(**wrong)


def test_leaving_a_stream_kills_its_command_and_long_lists_come_whole(connect):
    vm = connect().create(**SMALL)
    with vm.stream("sleep 1000") as events:
        next(events)
    wait_for(lambda: "sleep 1000" not in vm.exec("ps").stdout, "the command's end")
    names = [f"{number:04}" for number in range(1001)]
    vm.write_archive("/many", oci.tar(*map(oci.entry, names)))
    assert [entry.name for entry in vm.listdir("/many")] == names


def test_a_vm_can_be_pickled_and_a_socket_can_have_a_long_path(daemon, tmp_path):
    directory = tmp_path / ("long" * 30)
    directory.mkdir()
    (directory / "socket").symlink_to(daemon.socket)
    vm = cloche.Client(directory / "socket").create(**SMALL)
    assert pickle.loads(pickle.dumps(vm)).exec("echo hi").stdout == "hi\n"


def test_children_of_a_fork_get_their_own_answers(client):
    vm = client.create(**SMALL)

    def echo(word):
        sys.exit(vm.exec(f"usleep 300000; echo {word}").stdout != f"{word}\n")

    forking = multiprocessing.get_context("fork")
    children = [forking.Process(target=echo, args=[word]) for word in ("one", "two", "three")]
    for step in forking.Process.start, forking.Process.join:
        for child in children:
            step(child)
    assert [child.exitcode for child in children] == [0, 0, 0]
    assert vm.exec("echo parent").stdout == "parent\n"


def test_another_thread_can_close_a_stream(client):
    with (
        client.audit(follow=True, type="token", since_s=0) as records,
        ThreadPoolExecutor(1) as pool,
    ):
        reading = pool.submit(list, records)
        wait_for(reading.running, "the reader")
        client.info()
        records.close()
        assert reading.result(TIMEOUT_S) == []


def test_it_installs_from_a_git_url_and_its_types_reach_the_user(tmp_path):
    """All other tests here use a copy that scripts/test has installed from a wheel."""
    assert not cloche.__file__.startswith(str(TOP / "api"))
    git = ["git", "--git-dir", tmp_path / "repository", "--work-tree", TOP]
    author = "-c", "user.name=test", "-c", "user.email=test@example.com"
    for step in ["init", "-q"], ["add", TOP / "api/python"], [*author, "commit", "-qm", "Copy"]:
        subprocess.run([*git, *step], check=True)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-build-isolation"]
    url = f"git+file://{tmp_path}/repository#subdirectory=api/python"
    subprocess.run([*pip, "--no-deps", "--target", tmp_path / "site", url], check=True)

    (tmp_path / "user.py").write_text("""import cloche
reveal_type(cloche.Client().create(image="debian").fork(8)[0].exec("ls").stdout)
async def main() -> None:
    reveal_type(await (await cloche.AsyncClient().create()).start("ls"))
cloche.Client().create(cpus=2)
""")
    command = [sys.executable, "-m", "mypy", "user.py"]
    environment = {"PYTHONPATH": str(tmp_path / "site")}
    said = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True
    ).stdout
    assert re.findall(r'Revealed type is "(?:.*\.)?(\w+)"', said) == ["str", "AsyncProcess"]
    assert 'user.py:5: error: Unexpected keyword argument "cpus"' in said
