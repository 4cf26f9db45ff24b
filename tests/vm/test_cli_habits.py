"""What people type who know Docker, or who are in a hurry. It works, or says what to type."""

import json
import shlex
import socket
import subprocess
from datetime import datetime

import pytest

from tests import oci, pretended_engine
from tests.vm.callers import SMALL
from tests.vm.cloche import CLOCHE, TIMEOUT_S, wait_for
from tests.vm.test_cli import succeed


def refusal(daemon, line):
    outcome = daemon.cli(*shlex.split(line))
    assert (outcome.returncode != 0, outcome.stdout) == (True, b""), outcome
    return outcome.stderr.decode()


def created(daemon, *options):
    vm = json.loads(succeed(daemon, "create", "--json", *options))
    succeed(daemon, "rm", vm["id"])
    return vm


@pytest.fixture
def tiny(daemon):
    """The image "tiny:1", which has the file /tiny, and "ls", which is named like a command."""
    for name in "tiny:1", "tiny", "ls":
        archive = oci.image(oci.tar(*pretended_engine.busybox(), oci.entry("tiny", b"in tiny\n")))
        daemon.request("PUT", f"/v1/images/{name}", archive).expect(201)
    yield
    succeed(daemon, "rmi", "tiny:1", "tiny", "ls")


def test_run_takes_an_image_in_dockers_place_and_a_command_keeps_its_meaning(daemon, tiny):
    assert succeed(daemon, "run", "--rm", "tiny", "cat", "/tiny") == "in tiny\n"
    assert succeed(daemon, "run", "tiny:1", "--", "cat", "/tiny") == "in tiny\n"
    assert succeed(daemon, "run", "--rm", "ls", "-d", "/etc") == "/etc\n"
    assert succeed(daemon, "run", "echo", "-m", "tiny") == "-m tiny\n"

    meant = refusal(daemon, "run tiny sh -c 'cat /tiny'").splitlines()[-1].partition("use: ")[2]
    assert meant == "cloche run --image tiny -- sh -c 'cat /tiny'"
    assert succeed(daemon, *shlex.split(meant)[1:]) == "in tiny\n"
    assert "cloche pull ubuntu && cloche run --image ubuntu -- id" in refusal(
        daemon, "run --rm ubuntu id"
    )
    assert "cloche run [YOUR OPTIONS] --image tiny -- id" in refusal(daemon, "run -e A=b tiny id")
    assert "`cloche pull`" in refusal(daemon, "run ubuntu:24.04 id")
    assert "If that is an image" not in refusal(daemon, "run --rm -- tiny")


@pytest.mark.kvm
def test_run_rm_debian(daemon):
    assert "debian" in succeed(daemon, "run", "--rm", "debian", "cat", "/etc/os-release")


def test_options_may_follow_the_vm_but_not_the_command(shared_vm):
    daemon, vm = shared_vm.daemon, shared_vm.id
    assert "/dev/pts/" in succeed(daemon, "exec", vm, "-it", "sh", input=b"tty; exit\n")
    assert succeed(daemon, "exec", vm, "-w", "/tmp", "--", "pwd") == "/tmp\n"
    assert succeed(daemon, "exec", vm, "echo", "-it", "--help") == "-it --help\n"


def test_dockers_names_for_commands_work(shared_vm):
    daemon = shared_vm.daemon
    for typed, own in [
        ("images -q", "image ls -q"),
        ("container ls -aq", "ps -q"),
        ("vm list -q", "ps -q"),
        ("snapshots", "snapshot ls"),
        ("help pull", "image pull --help"),
        ("help image pull", "image pull --help"),
    ]:
        assert succeed(daemon, *typed.split()) == succeed(daemon, *own.split()) != ""
    header, row = succeed(daemon, "stats", "--no-stream", shared_vm.id).splitlines()[-2:]
    assert (header.split()[0], row.split()[0]) == ("VM", shared_vm.id)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("exce a b", "did you mean `cloche exec`?"),
        ("snapshot craete a", "did you mean `cloche snapshot create`?"),
        ("create --memroy 1g", "did you mean --memory?"),
        ("pul a", "did you mean `cloche pull`?"),
        ("container prune", "`cloche rm`"),
        ("compose up -p shop", "use --name"),
        ("kill -9 a", "use -s"),
        ("attach a", "`cloche shell VM`"),
        ("compose down", "`cloche rm VM`"),
        ("run -v /data:/data id", "`cloche run --workdir /data`"),
        ("run -v .:/data id", "`cloche cp`"),
        ("create -p 8080:80", "`cloche forward VM 8080:80`"),
        ("run -d -p 8080:80 id", "`cloche forward VM LOCAL:GUEST`"),
        ("run --network host id", "--allow"),
        ("logs --since 1h a", "--tail N"),
        ("create --cpus 0.5", "--limit cpu_percent=50"),
        ("create --ttl soon", 'a time such as 30s, 10m or 1h30m, not "soon"'),
        ("create -m 1,5g", 'a size such as 512m or 1.5g, not "1,5g"'),
    ],
)
def test_a_refusal_names_what_to_use(shared_vm, line, advice):
    assert advice in refusal(shared_vm.daemon, line)


def test_sizes_and_times_have_units(daemon):
    for size, mib in ("0.125g", 128), ("64MB", 64), ("64MiB", 64), ("65536k", 64), ("64", 64):
        assert created(daemon, "-m", size)["memory_mib"] == mib
    vm = created(daemon, "-m", "64m", "--ttl", "10m", "--idle", "1h30m")
    life = datetime.fromisoformat(vm["expires_at"]) - datetime.fromisoformat(vm["created_at"])
    assert (600 <= life.total_seconds() < 600 + TIMEOUT_S, vm["idle_s"]) == (True, 5400)
    assert vm["id"] in succeed(daemon, "audit", "--since", "1h")
    result = daemon.cli("run", "--json", "--timeout", "0.5", "sleep", "1000")
    assert json.loads(result.stdout)["timed_out"]


def test_a_unique_prefix_stands_for_an_id_and_a_name_goes_first(daemon):
    first, second = daemon.create(**SMALL), daemon.create(**SMALL)
    snapshot = first.snapshot(durable=False)["id"]
    for prefix in first.id[:-3], first.id[3:-3]:
        assert json.loads(succeed(daemon, "inspect", prefix))["id"] == first.id
    succeed(daemon, "cp", f"{first.id[:-3]}:/etc/passwd", "-")
    succeed(daemon, "reset", first.id[:-3], snapshot[:-3])
    assert created(daemon, "--snapshot", snapshot[:-3])["snapshot"] == snapshot
    assert "starts several ids" in refusal(daemon, f"rm {first.id[:6]}")

    named = daemon.create(name=second.id[3:-3], **SMALL)
    succeed(daemon, "rm", second.id[3:-3])
    assert {first.id, second.id, named.id} & {vm["id"] for vm in daemon.list()} == {
        first.id,
        second.id,
    }


def test_a_short_prefix_finds_a_vm_but_does_not_delete_it(host):
    vm = host.create(**SMALL)
    assert succeed(host, "exec", vm.id[3:6], "echo") == "\n"
    assert f"did you mean {vm.id}?" in refusal(host, f"rm {vm.id[:9]}")
    assert succeed(host, "rm", vm.id[:10]) == f"{vm.id}\n"


def test_a_line_of_a_script_with_crlf_endings_works(daemon):
    vm = created(daemon, "-m", "64m\r", "--allow", "example.com\r", "--name", "crlf\r")
    assert (vm["name"], vm["network"]["allow"]) == ("crlf", ["example.com"])
    assert succeed(daemon, "image", "ls", "-q\r") == succeed(daemon, "image", "ls", "-q")
    assert succeed(daemon, "run", "-e", "A=b\r", "sh", "-c", 'printf %s "$A$0"', "\r") == "b\r\r"


def test_an_env_file_sets_variables_and_an_option_overrides_it(shared_vm, tmp_path):
    (tmp_path / ".env").write_bytes(
        b'\xef\xbb\xbfA=1\r\n# note\r\n\r\n\xef\xbb\xbfexport B="x y"\r\nC=3\r\n'
    )
    daemon, options = shared_vm.daemon, ["-e", "C=4", "--env-file", tmp_path / ".env"]
    for verb in ["run"], ["exec", shared_vm.id]:
        assert succeed(daemon, *verb, *options, "sh", "-c", "echo $A,$B,$C") == "1,x y,4\n"
    (tmp_path / ".env").write_text("A=1\nB='a secret\n")
    said = refusal(daemon, f"run --env-file {tmp_path}/.env id")
    assert ("line 2: its quote is not closed" in said, "secret" in said) == (True, False)


def test_run_d_leaves_a_vm_whose_log_has_a_tail(daemon):
    script = "seq 100000; until [ -e /go ]; do sleep 0.1; done; echo end"
    vm = succeed(daemon, "run", "-d", "-m", "64m", "sh", "-c", script).strip()
    [process] = succeed(daemon, "ps", "-q", vm).split()
    tail = "logs", "--tail", "2", vm, process
    wait_for(lambda: succeed(daemon, *tail) == "99999\n100000\n", "the output")
    command = [CLOCHE, "logs", "--socket", daemon.socket, "-f", "--tail", "1", vm]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as follower:
        assert follower.stdout.readline() == b"100000\n"
        succeed(daemon, "exec", vm, "sh", "-c", "touch /go; seq 3 > /dev/console")
        assert follower.communicate(timeout=TIMEOUT_S)[0] == b"end\n"
    wait_for(lambda: succeed(daemon, "logs", "-n", "2", vm).split() == ["2", "3"], "the console")


def test_run_p_forwards_a_port_while_the_command_runs(host):
    command = [CLOCHE, "run", "--socket", host.socket, "-p", "18080:80", "sh", "-c"]
    server = "echo hello | nc -l -p 80"
    with subprocess.Popen([*command, server], stderr=subprocess.PIPE) as run:
        assert b"18080" in run.stderr.readline()

        def greeting():
            with socket.create_connection(("127.0.0.1", 18080), TIMEOUT_S) as stream:
                return stream.recv(100)

        assert wait_for(greeting, "the server") == b"hello\n"
        run.communicate(timeout=TIMEOUT_S)
    assert (run.returncode, host.list()) == (0, [])


@pytest.mark.kvm_too
def test_background_processes_are_listed_and_killed(vm):
    daemon = vm.daemon
    ids = [succeed(daemon, "exec", "-d", vm.id, "sleep", f"300{n}").strip() for n in range(3)]

    def listed():
        return {each["id"]: each for each in json.loads(succeed(daemon, "ps", "--json", vm.id))}

    header, *rows = (line.split() for line in succeed(daemon, "ps", vm.id).splitlines())
    assert header == ["ID", "PID", "STATE", "EXIT", "STARTED", "COMMAND"]
    assert {row[0]: row[-1] for row in rows} == {each: f"300{n}" for n, each in enumerate(ids)}
    assert 'no background process "nginx"' in refusal(daemon, f"kill {vm.id} -p nginx")
    assert f"`cloche kill {vm.id} -p {ids[0]}`" in refusal(daemon, f"kill {vm.id} {ids[0]}")
    assert "-p needs a value" in refusal(daemon, f"kill {vm.id} -p")
    succeed(daemon, "kill", vm.id, "-p", str(listed()[ids[0]]["pid"]))
    assert "fits several processes" in refusal(daemon, f"kill {vm.id} -p {ids[1][:12]}")
    succeed(daemon, "kill", "-s", "TERM", vm.id, "-p", ids[1])
    assert [vm.wait(f"/processes/{each}")["exit_code"] for each in ids[:2]] == [137, 143]
    succeed(daemon, "kill", "--rm", vm.id, "-p", ids[2])
    assert listed().keys() == set(ids[:2])
    wait_for(lambda: vm.count_processes("sleep 3002") == 0, "the end of the third")

    vm.write("/kept", b"kept")
    assert succeed(daemon, "kill", vm.id) == f"{vm.id}\n"
    assert vm.describe()["state"] == "stopped"
    succeed(daemon, "start", vm.id)
    assert vm.read("/kept") == b"kept"
