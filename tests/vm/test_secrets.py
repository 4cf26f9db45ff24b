"""Secrets: when a placeholder becomes its value, and that the value never comes back."""

import base64
import contextlib
import gzip
import http.client
import os
import queue
import signal
import ssl
import stat
import subprocess

import pytest

from tests.vm import web
from tests.vm.cloche import CLOCHE, TIMEOUT_S
from tests.vm.guests import fork, reset
from tests.vm.interception import (
    API,
    VALUE,
    authority_of,
    connect,
    put_secret,
    say_ok,
    send,
    status_of,
    token_seen,
)
from tests.vm.internet import Guest, assert_reaches, with_own_resolver
from tests.vm.namespaces import LOOPBACK, OTHER, PUBLIC

MIB = 1 << 20
NEW_VALUE, UNRELATED = "rotated-fedcba9876543210-and-longer", "www.example.com"
REAL_SERVER = ((("commonName", "The real server"),),)


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return web.make_certificate(tmp_path_factory.mktemp("authority") / "ca.pem", "A private CA")


@pytest.fixture(scope="module")
def _internet(tmp_path_factory, authority):
    with with_own_resolver(tmp_path_factory.mktemp("secrets"), "--ca-file", authority) as internet:
        yield internet


@pytest.fixture(scope="module")
def context(authority):
    return web.server_context(authority.parent, authority)


@pytest.fixture
def internet(_internet):
    _internet.names.update({API: [PUBLIC], UNRELATED: [PUBLIC]})
    yield _internet
    _internet.clear()


@pytest.fixture
def server(internet, context):
    with web.Server((PUBLIC, 443), context, say_ok) as server:
        yield server


@pytest.fixture
def placeholder(internet):
    return put_secret(internet.daemon)["placeholder"]


@pytest.fixture
def guest(internet, placeholder):
    return internet.guest("*.example.com:*", secrets=["token"])


@pytest.fixture(scope="module")
def https(authority):
    """Opens a connection as a guest's program would that trusts the gateway and the private CA."""

    def open_connection(guest, *arguments, **options):
        return connect(guest, authority.read_text() + authority_of(guest), *arguments, **options)

    return open_connection


def is_intercepted(connection):
    return connection.sock.getpeercert()["subject"] != REAL_SERVER


def test_a_secret_reaches_the_host_by_dockers_name_for_it(internet, context, https):
    name = "host.docker.internal"
    placeholder = put_secret(internet.daemon, hosts=[f"{name}:8443"])["placeholder"]
    guest = internet.guest(f"{name}:8443", secrets=["token"])
    with web.Server((LOOPBACK, 8443), context, say_ok) as server:
        assert token_seen(server, https(guest, name, 8443), placeholder) == VALUE


def test_a_value_is_write_only_and_stored_for_its_owner_alone(internet):
    daemon, route = internet.daemon, "/v1/secrets/token"
    described = put_secret(daemon, methods=["GET"], paths=["/v1/"])
    assert daemon.request("GET", route).expect(200) == described
    assert daemon.list("secrets") == [described]
    assert VALUE not in str(described)
    expected = {"name": "token", "hosts": [API], "env": "TOKEN", "paths": ["/v1/"]}
    assert expected.items() <= described.items()

    [stored] = (path for path in daemon.files("secrets") if VALUE.encode() in path.read_bytes())
    assert stat.S_IMODE(stored.stat().st_mode) == 0o600
    assert put_secret(daemon, "second")["placeholder"] != described["placeholder"]
    daemon.request("DELETE", route).expect(204)
    assert not stored.exists()
    for method in "GET", "DELETE":
        daemon.request(method, route).expect_error(404, "secret_not_found")


def test_a_malformed_secret_is_refused_without_repeating_its_value(internet):
    good = {"value": VALUE, "hosts": [API], "env": "TOKEN"}
    for fields in (
        *({"value": ""}, {"value": f"{VALUE}\r\nX-Injected: 1"}, {"env": "A=B"}),
        *({"hosts": []}, {"hosts": ["*"]}, {"hosts": [f"https://{API}/"]}),
        *({"methods": ["GET /"]}, {"paths": ["v1"]}),
    ):
        answer = internet.daemon.request("PUT", "/v1/secrets/token", good | fields)
        assert answer.status == 400, fields
        assert VALUE not in answer.expect_error(400, "invalid_field")
    assert internet.daemon.list("secrets") == []


@pytest.mark.kvm_too
def test_the_placeholder_becomes_the_value_in_headers_alone(guest, placeholder, server, https):
    assert guest.run("echo $TOKEN") == f"{placeholder}\n"
    connection, path = https(guest), f"/?key={placeholder}"
    assert is_intercepted(connection)
    assert status_of(connection, placeholder, "POST", path, placeholder, Key=placeholder) == 200
    [request] = server.requests
    assert (request.headers["Authorization"], request.headers["Key"]) == (f"Bearer {VALUE}", VALUE)
    assert (request.path, request.body) == (path, placeholder.encode())
    guest.assert_logged(host=API, port=443, protocol="https", outcome="allowed", secret="token")


def test_a_secret_can_opt_in_to_the_query(internet, guest, placeholder, server, https):
    assert put_secret(internet.daemon, value="a&b=c", query=True)["query"]
    assert status_of(https(guest), "", "QUERY", f"/?key={placeholder}", b"{}") == 200
    assert server.requests.pop().path == "/?key=a%26b%3Dc"
    guest.assert_logged(protocol="https", outcome="allowed", secret="token")
    guest.assert_logged(0, outcome="failed")


def test_a_placeholder_that_leaves_unreplaced_is_logged(internet, placeholder, server, https):
    second = put_secret(internet.daemon, "second", hosts=[UNRELATED])["placeholder"]
    guest = internet.guest("*", secrets=["token", "second"])
    connection = https(guest)
    assert status_of(connection, "", "GET", f"/?key={placeholder}") == 200
    assert (
        status_of(connection, "", "POST", "/", [placeholder[:9].encode(), placeholder[9:].encode()])
        == 200
    )
    assert status_of(connection, second) == 200
    with web.Server((PUBLIC, 80), None, say_ok):
        connection = http.client.HTTPConnection(API)
        connection.sock = guest.connect(API, 80)
        assert status_of(connection, placeholder) == 200
    for count, port, secret in (2, 443, "token"), (1, 443, "second"), (1, 80, "token"):
        [entry] = guest.assert_logged(count, host=API, port=port, outcome="failed", secret=secret)
        assert entry["reason"].startswith("a placeholder left unreplaced")


def test_basic_authentication_is_rewritten_and_its_echo_masked(guest, placeholder, server, https):
    def basic(credentials):
        return f"Basic {base64.b64encode(credentials.encode()).decode()}"

    server.answer = lambda request: (200, {}, request.headers["Authorization"].encode())
    connection = https(guest)
    for form in "user:{}", "{}:", "ab:{}":
        echoed = send(connection, "", Authorization=basic(form.format(placeholder))).read()
        real = basic(form.format(VALUE))
        assert server.requests.pop().headers["Authorization"] == real
        assert len(echoed) == len(real)
        assert real[-20:-4].encode() not in echoed


def test_other_hosts_and_ports_pass_untouched(internet, guest, placeholder, server, https):
    connection = https(guest, UNRELATED)
    assert not is_intercepted(connection)
    assert token_seen(server, connection, placeholder) == placeholder

    put_secret(internet.daemon, hosts=["*.example.com:8443"])
    assert token_seen(server, https(guest), placeholder) == placeholder
    with web.Server((PUBLIC, 8443), server.socket.context, say_ok) as named:
        assert token_seen(named, https(guest, UNRELATED, 8443), placeholder) == VALUE


def test_each_secret_goes_to_its_own_hosts_alone(internet, placeholder, server, https):
    second = put_secret(internet.daemon, "second", value=NEW_VALUE, hosts=[UNRELATED])
    guest = internet.guest("*.example.com", secrets=["token", "second"])
    both = f"{placeholder} {second['placeholder']}"
    assert token_seen(server, https(guest), both) == f"{VALUE} {second['placeholder']}"
    assert token_seen(server, https(guest, UNRELATED), both) == f"{placeholder} {NEW_VALUE}"


def test_no_value_goes_over_plain_http(guest, placeholder):
    for port in 80, 443:
        with web.Server((PUBLIC, port), None, say_ok) as plain:
            connection = http.client.HTTPConnection(API)
            connection.sock = guest.connect(API, port)
            assert token_seen(plain, connection, placeholder) == placeholder


def test_a_secrets_host_may_speak_first_in_another_protocol(internet, guest):
    assert_reaches(guest, internet.listen(PUBLIC, 22), API)


def test_a_vm_needs_both_the_grant_and_the_entry(internet, placeholder, server, https):
    guest = internet.guest(API)
    assert guest.run("echo $TOKEN") == "\n"
    assert token_seen(server, https(guest), placeholder) == placeholder

    guest.allow(secrets=["token"])
    assert guest.look_up(API) is None
    guest.allow(API, secrets=["token"])
    assert guest.run('echo $TOKEN; head -n 1 "$NODE_EXTRA_CA_CERTS"').splitlines() == [
        placeholder,
        "-----BEGIN CERTIFICATE-----",
    ]
    assert token_seen(server, https(guest), placeholder) == VALUE


def test_host_sni_and_destination_have_to_agree(internet, guest, placeholder, server, https):
    for host in UNRELATED, f"{API}.example.org":
        assert 400 <= status_of(https(guest), placeholder, Host=host) < 500
    assert (
        400 <= status_of(https(guest), placeholder, "GET", f"https://{UNRELATED}/", Host=API) < 500
    )
    with contextlib.suppress(ssl.SSLError, ConnectionError):
        assert 400 <= status_of(https(guest, server_name=UNRELATED), placeholder) < 500
    assert server.requests == []
    guest.assert_logged(4, host=API, protocol="https", outcome="denied")

    assert token_seen(server, https(guest), placeholder) == VALUE
    fronted = https(guest, UNRELATED, server_name=API)
    assert status_of(fronted, placeholder, Host=API) == 200
    assert server.requests.pop().headers["Authorization"] == f"Bearer {placeholder}"

    elsewhere = internet.listen(OTHER, 443)
    guest.assert_refused(OTHER, 443)
    assert not elsewhere.was_dialled()


def test_a_server_that_cannot_be_verified_gets_no_request(
    internet, guest, placeholder, server, https, tmp_path
):
    with web.Server((PUBLIC, 8443), web.server_context(tmp_path), say_ok) as self_signed:
        assert status_of(https(guest, port=8443), placeholder) == 502
    guest.assert_logged(host=API, port=8443, protocol="https", outcome="failed")

    uncertified = "a.b.example.com"
    internet.names[uncertified] = [PUBLIC]
    put_secret(internet.daemon, hosts=[uncertified])
    assert status_of(https(guest, uncertified), placeholder) == 502
    assert self_signed.requests == server.requests == []


def test_a_secret_keeps_to_its_methods_and_paths(internet, guest, placeholder, server, https):
    put_secret(internet.daemon, methods=["GET", "POST"], paths=["/v1/", "/health"])
    for request in ("GET", "/v1/models?a=b"), ("POST", "/v1/"), ("GET", "/health"):
        assert token_seen(server, https(guest), placeholder, *request) == VALUE
    outside = "/", "/admin?/v1/", "/v1/../admin", "/v1/%2e%2e/admin", "/v1/..%2fadmin"
    for request in ("DELETE", "/v1/models"), *(("GET", path) for path in outside):
        assert status_of(https(guest), placeholder, *request) == 403, request
    assert server.requests == []
    guest.assert_logged(6, protocol="https", outcome="denied", secret="token")
    assert token_seen(server, https(guest), "its own", "DELETE", "/admin") == "its own"


def test_an_echoed_value_is_masked_at_the_same_length(guest, placeholder, server, https):
    text = f"before {VALUE} after".encode()
    connection = https(guest)
    for content in text, [text[:12], text[12:13], text[13:]]:
        server.answer = lambda _, content=content: (401, {"Echo": text.decode()}, content)
        response = send(connection, placeholder)
        for echoed in response.getheader("Echo").encode(), response.read():
            assert (echoed[:7], echoed[-6:], len(echoed)) == (b"before ", b" after", len(text))
            assert VALUE[-8:].encode() not in echoed


def test_a_guest_cannot_have_an_echo_compressed_past_the_mask(guest, placeholder, server, https):
    def compress_if_asked(request):
        echoed = request.headers["Authorization"].encode()
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            return 200, {"Content-Encoding": "gzip"}, gzip.compress(echoed)
        return 200, {}, echoed

    server.answer = compress_if_asked
    echoed = send(https(guest), placeholder, **{"Accept-Encoding": "gzip"}).read()
    assert echoed.startswith(b"Bearer ")
    assert VALUE.encode() not in echoed


def test_each_event_of_a_stream_arrives_before_the_next_is_made(guest, placeholder, server, https):
    events = queue.Queue()
    server.answer = lambda _: (200, {}, iter(lambda: events.get(timeout=TIMEOUT_S), None))
    response = send(https(guest), placeholder)
    for number in range(3):
        events.put(b"data: %d\n" % number)
        assert response.readline() == b"data: %d\n" % number
    events.put(None)
    assert response.read() == b""


def test_one_connection_carries_large_and_chunked_bodies(guest, placeholder, server, https):
    def pieces(data):
        return (data[start : start + 70_001] for start in range(0, len(data), 70_001))

    data, connection = os.urandom(2 * MIB + 1), https(guest)
    for form in bytes, pieces:
        server.answer = lambda request, form=form: (200, {}, form(request.body))
        same = send(connection, placeholder, "POST", "/", form(data)).read() == data
        assert same
    first, second = server.requests
    assert first.client_port == second.client_port
    assert first.headers["Authorization"] == second.headers["Authorization"] == f"Bearer {VALUE}"


def test_rotation_and_revocation_apply_to_the_next_request(
    internet, guest, placeholder, server, https
):
    connection = https(guest)
    assert token_seen(server, connection, placeholder) == VALUE
    assert put_secret(internet.daemon, value=NEW_VALUE)["placeholder"] == placeholder
    assert token_seen(server, connection, placeholder) == NEW_VALUE

    guest.allow(API)
    assert token_seen(server, connection, placeholder) == placeholder
    guest.allow(API, secrets=["token"])
    assert token_seen(server, connection, placeholder) == NEW_VALUE
    internet.daemon.request("DELETE", "/v1/secrets/token").expect(204)
    assert token_seen(server, connection, placeholder) == placeholder


def test_a_grant_goes_to_forks_and_not_with_a_snapshot(internet, guest, placeholder, server, https):
    snapshot = guest.snapshot()["id"]
    [copy] = map(Guest, fork(guest))
    assert copy.run("echo $TOKEN") == f"{placeholder}\n"
    assert token_seen(server, https(copy), placeholder) == VALUE

    restored = Guest(internet.daemon.create(snapshot=snapshot, network={"allow": [API]}))
    guest.allow(API)
    reset(guest, snapshot=snapshot)
    for vm in restored, guest:
        assert vm.run("echo $TOKEN") == "\n"
        assert token_seen(server, https(vm), placeholder) == placeholder


def test_the_next_daemon_has_the_secret_and_can_rotate_it(
    internet, guest, placeholder, server, https
):
    assert token_seen(server, https(guest), placeholder) == VALUE
    pids = guest.gateway_pids()
    internet.daemon.restart(signal.SIGKILL)
    connection = https(guest)
    assert guest.gateway_pids() == pids
    assert token_seen(server, connection, placeholder) == VALUE
    assert put_secret(internet.daemon, value=NEW_VALUE)["placeholder"] == placeholder
    assert token_seen(server, connection, placeholder) == NEW_VALUE
    later = internet.guest(API, secrets=["token"])
    assert token_seen(server, https(later), placeholder) == NEW_VALUE


def test_the_cli_takes_a_value_from_its_input_or_environment(internet, server, https, monkeypatch):
    def cloche(*arguments, **options):
        result = internet.daemon.cli(*arguments, **options)
        assert result.returncode == 0, result.stderr
        assert VALUE.encode() not in result.stdout + result.stderr
        return result.stdout.decode()

    define = "secret", "set", "token", "--host", API, "--env", "TOKEN"
    cloche(*define, "--method", "GET", "--path", "/v1/", input=f"{VALUE}\n".encode())
    [secret] = internet.daemon.list("secrets")
    assert (secret["methods"], secret["paths"]) == (["GET"], ["/v1/"])
    assert {"token", API, "TOKEN"} <= set(cloche("secret", "ls").split())
    placeholder, guest = secret["placeholder"], internet.guest()
    cloche("network", "set", guest.id, "--allow", API, "--secret", "token")
    assert token_seen(server, https(guest), placeholder, "GET", "/v1/") == VALUE

    monkeypatch.setenv("THE_VALUE", NEW_VALUE)
    cloche(*define, "--from-env", "THE_VALUE")
    assert token_seen(server, https(guest), placeholder) == NEW_VALUE
    assert internet.daemon.cli(*define, "--from-env", "NO_SUCH_VARIABLE").returncode != 0

    assert cloche("run", "--secret", "token", "--", "sh", "-c", "echo $TOKEN") == f"{placeholder}\n"
    cloche("secret", "rm", "token")
    assert internet.daemon.list("secrets") == []


def test_a_value_as_people_save_it_reaches_the_server_clean(internet, guest, server, https):
    daemon, define = internet.daemon, ("secret", "set", "token", "--host", API)
    for saved in (
        f"\ufeff{VALUE}",
        f"\ufeff{VALUE}\r\n",
        f" {VALUE}\t\n\n",
        f"\xef\xbb\xbf{VALUE}\xa0",
    ):
        placeholder = put_secret(daemon, value=saved)["placeholder"]
        assert token_seen(server, https(guest), placeholder) == VALUE
        put_secret(daemon, value=NEW_VALUE)
        assert daemon.cli(*define, input=saved.encode()).returncode == 0
        assert token_seen(server, https(guest), placeholder) == VALUE

    for encoding in "utf-16", "utf-16-le", "utf-16-be":
        saved = f"{VALUE}\r\n".encode(encoding)
        assert b"UTF-16" in daemon.cli(*define, input=saved).stderr
        body = {"value": saved.decode("latin-1"), "hosts": [API]}
        answer = daemon.request("PUT", "/v1/secrets/token", body)
        assert "UTF-16" in answer.expect_error(400, "invalid_field")
    assert daemon.cli(*define, "--query", input=VALUE.encode()).returncode == 0
    assert daemon.list("secrets")[0]["query"]


def test_a_ca_file_without_a_certificate_is_refused(tmp_path):
    (tmp_path / "empty.pem").write_text("no certificate\n")
    places = "--socket", tmp_path / "socket", "--state-dir", tmp_path / "state"
    command = [CLOCHE, "serve", "--accel", "kvm", *places, "--ca-file", tmp_path / "empty.pem"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    assert result.returncode != 0
    assert "empty.pem" in result.stderr
