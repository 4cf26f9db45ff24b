"""The two listeners that need a token, their limits, and the CLI against each."""

import contextlib
import os
import random
import resource
import socket
import ssl
import stat
import subprocess
from pathlib import Path

import pytest

from tests.vm import web
from tests.vm.callers import PORT, SMALL, Host, assert_hung_up, dial_plainly
from tests.vm.cloche import CLOCHE, TIMEOUT_S, Daemon, read_to_end, read_until, wait_for

BOTH = pytest.mark.parametrize("listener", ["token", "tls"])


@BOTH
def test_nothing_is_served_without_a_token(host, listener):
    for route in "/v1/info", "/openapi.yaml", "/none":
        with contextlib.closing(host.bearer(None, listener).send("GET", route)) as connection:
            response = connection.getresponse()
            assert (response.status, response.getheader("WWW-Authenticate")) == (401, "Bearer")
            assert response.will_close
    host.token(listener).request("GET", "/v1/info").expect(200)


def test_a_bad_token_is_not_the_operator_on_the_operators_socket(host):
    for header in "Bearer cloche_0", "Bearer", "Basic dXNlcjo=", "":
        assert host.request("GET", "/v1/info", headers={"Authorization": header}).status == 401
    assert stat.S_IMODE(host.socket.stat().st_mode) == 0o600
    assert stat.S_IMODE(host.token_socket.stat().st_mode) == 0o666


def test_the_network_is_served_only_with_tls(host, tmp_path):
    with dial_plainly() as stream:
        header = f"Authorization: Bearer {host.token().text}"
        stream.sendall(f"GET /v1/info HTTP/1.1\r\nHost: x\r\n{header}\r\n\r\n".encode())
        with contextlib.suppress(ConnectionResetError):
            assert b"HTTP" not in read_to_end(stream)

    def complaint(*flags):
        command = Daemon(tmp_path, "--listen", "127.0.0.1:0", *flags).command
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode != 0
        return result.stderr

    assert "only with TLS" in complaint()
    other = web.make_certificate(tmp_path / "other.pem", "Another").with_suffix(".key")
    assert "the certificate's key" in complaint("--tls-cert", host.certificate, "--tls-key", other)
    assert "No such file" in complaint("--tls-cert", tmp_path / "none", "--tls-key", other)


@BOTH
def test_a_stranger_is_refused_before_its_large_body(host, listener):
    connection = host.bearer(None, listener).connection()
    connection.putrequest("PUT", "/v1/images/large")
    connection.putheader("Content-Length", 1 << 40)
    connection.endheaders()
    assert connection.getresponse().status == 401
    answer = host.token(listener).request("POST", "/v1/vms", bytes(2 << 20))
    answer.expect_error(413, "too_large")


@BOTH
def test_failed_attempts_are_limited_and_lock_out_no_live_token(host, listener):
    guesser, start = host.bearer("cloche_0", listener), host.audit(since_s=60)[-1]["seq"]
    statuses = []
    wait_for(
        lambda: statuses.append(guesser.request("GET", "/v1/vms").status) or 429 in statuses,
        "a 429",
    )
    host.token(listener).request("GET", "/v1/vms").expect(200)
    refusals = [each for each in host.audit(after=start) if each["actor"] is None]
    assert [each["status"] for each in refusals] == statuses[:-1]
    assert refusals[0]["peer"] == ("127.0.0.1" if listener == "tls" else "uid 0")


def few_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (512, 512))


def test_a_token_that_reads_no_answers_cannot_fill_the_tls_listener(tmp_path):
    host = Host(tmp_path)
    with host.running(preexec_fn=few_descriptors), contextlib.ExitStack() as stack:
        # In this test's namespace, an answer is too large for the sockets to hold.
        for name in "tcp_rmem", "tcp_wmem":
            Path("/proc/sys/net/ipv4", name).write_text("4096 4096 4096")
        most = host.request("GET", "/v1/info").json["limits"]["token_connections"]
        slow = host.token("tls")
        assert host.request("GET", slow.route).json["quota"]["connections"] == most // 4
        for _ in range(most + 1):
            connection = stack.enter_context(contextlib.closing(slow.connection()))
            headers = {**slow.headers, "Connection": "close"}
            connection.request("GET", "/openapi.yaml", headers=headers)
            assert connection.sock.recv(12) == b"HTTP/1.1 200"
        assert b"openapi:" in host.token("tls").request("GET", "/openapi.yaml").expect(200)


def test_a_crowd_of_strangers_pushes_out_only_strangers(tmp_path):
    host = Host(tmp_path)
    with host.running(preexec_fn=few_descriptors), contextlib.ExitStack() as stack:
        most = host.request("GET", "/v1/info").json["limits"]["token_connections"]
        assert most == 64
        for listener in "token", "tls":
            token = host.token(listener)
            known = stack.enter_context(contextlib.closing(token.send("GET", "/v1/info")))
            known.getresponse().read()
            crowd = [token.connection() for _ in range(most)]
            for each in crowd:
                stack.enter_context(contextlib.closing(each)).connect()
            crowd = [each.sock for each in crowd]
            crowd += [stack.enter_context(dial_plainly()) for _ in range(most)]
            assert_hung_up(crowd[0])
            assert_hung_up(crowd[most])
            token.request("GET", "/v1/info").expect(200)
            known.request("GET", "/v1/info", headers=token.headers)
            assert known.getresponse().status == 200


def test_a_tokens_idle_connections_push_out_only_its_own(tmp_path):
    host = Host(tmp_path)
    with host.running(preexec_fn=few_descriptors), contextlib.ExitStack() as stack:
        most = host.request("GET", "/v1/info").json["limits"]["token_connections"]

        def idle(token):
            connection = stack.enter_context(contextlib.closing(token.send("GET", "/v1/info")))
            connection.getresponse().read()
            return connection

        for listener in "token", "tls":
            modest, greedy = host.token(listener), host.token(listener)
            known = idle(modest)
            crowd = [idle(greedy) for _ in range(most // 2)]
            assert_hung_up(crowd[0].sock)
            known.request("GET", "/v1/info", headers=modest.headers)
            assert known.getresponse().status == 200


@BOTH
def test_the_cli_works_with_a_token(host, listener, tmp_path):
    made = host.cli("token", "create", listener, "--quota", "vms=1", "--rule", "deny exec id")
    caller = host.bearer(made.stdout.decode().strip(), listener)

    def cli(*arguments, **options):
        result = caller.cli(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    cli("create", "--name", "task", "-m", "64m")
    data = random.randbytes(1 << 20)
    assert cli("exec", "-i", "task", "cat", input=data) == data
    (tmp_path / "data").write_bytes(data)
    cli("cp", tmp_path / "data", "task:/data")
    cli("cp", "task:/data", tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == data
    assert b"rule 0 of the token" in caller.cli("exec", "task", "id").stderr
    assert b"quota is 1" in caller.cli("run", "true").stderr

    # The server answers only after a half-close.
    listening = "nc -l -p 7000 -e wc -c & until netstat -ltn | grep -q 7000; do usleep 9999; done"
    cli("exec", "task", "--", "sh", "-c", listening)
    environment = {**os.environ, **caller.variables}
    command = [CLOCHE, "forward", "task", "7001:7000"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as forward:
        try:
            forward.stdout.readline()
            with socket.create_connection(("127.0.0.1", 7001), TIMEOUT_S) as stream:
                stream.sendall(data)
                stream.shutdown(socket.SHUT_WR)
                assert read_to_end(stream) == b"1048576\n"
        finally:
            forward.terminate()

    assert host.cli("token", "ls").stdout.split(b"\n")[-2].split()[1:3] == [
        listener.encode(),
        b"active",
    ]
    assert host.cli("token", "revoke", listener).returncode == 0
    assert b"revoked" in caller.cli("ps").stderr


def test_the_cli_sends_its_token_to_no_unverified_server(host):
    caller = host.token("tls")
    del caller.variables["CLOCHE_CACERT"]
    assert b"is not trusted" in caller.cli("ps").stderr
    assert (
        b"must start with https://"
        in caller.cli("ps", "--url", f"http://example.com:{PORT}").stderr
    )
    assert host.audit(actor=caller.id) == []
    caller.variables = {**host.variables, "CLOCHE_TOKEN": ""}
    assert b"must hold a token" in caller.cli("ps").stderr


def test_a_tls_client_that_leaves_takes_its_command_along(host):
    vm = host.token("tls").create(**SMALL)
    connection = vm.send("POST", "/exec", {"cmd": "sleep 1000"})
    wait_for(lambda: vm.count_processes("sleep 1000"), "the command")
    connection.close()
    wait_for(lambda: not vm.count_processes("sleep 1000"), "its end")

    with vm.upgrade(vm.start("echo ready; cat", pty=True) + "/attach") as terminal:
        assert isinstance(terminal, ssl.SSLSocket)
        read_until(terminal, b"ready\r\n")
        host.restart()
        assert_hung_up(terminal)
