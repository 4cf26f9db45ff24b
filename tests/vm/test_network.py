"""The allowlist: what a guest can reach, what it cannot, and what the operator is told."""

import ipaddress
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.vm import dns
from tests.vm.cloche import Daemon
from tests.vm.guests import TAP
from tests.vm.internet import GUEST, ROUTER, Awaiting, assert_kept_from, assert_reaches, running
from tests.vm.namespaces import (
    FAR,
    LOOPBACK,
    OTHER,
    OWN,
    OWN_V6,
    PRIVATE,
    PUBLIC,
    PUBLIC_V6,
    UPLINK,
    beside,
    ip,
)

STUB_RESOLVER = "127.0.0.53"

MUSL_PROGRAM = """#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
int main(int argc, char **argv) {
    struct addrinfo *found;
    if (getaddrinfo(argv[1], "80", NULL, &found)) return 1;
    puts(inet_ntoa(((struct sockaddr_in *)found->ai_addr)->sin_addr));
}
"""


class DaemonWithOwnEtc(Daemon):
    """It sees the files of `etc` in the place of the machine's, which may be dangling links."""

    MOUNT = """for file in "$0"/*; do
        target=$(realpath -m "/etc/${file##*/}")
        test -e "$target" || install -D /dev/null "$target"
        mount --bind "$file" "$target" || exit
    done; exec "$@" """

    def __init__(self, directory, etc):
        super().__init__(directory)
        self.etc = etc

    @property
    def command(self):
        return ["unshare", "--mount", "sh", "-c", self.MOUNT, self.etc, *super().command]


@pytest.fixture(scope="module")
def _internet(tmp_path_factory):
    """The host's resolver is on loopback, as systemd's is."""
    etc = tmp_path_factory.mktemp("etc")
    (etc / "resolv.conf").write_text(f"nameserver {STUB_RESOLVER}\n")
    (etc / "hosts").write_text(f"{LOOPBACK} localhost\n{OTHER} listed.example.com\n")
    daemon = DaemonWithOwnEtc(tmp_path_factory.mktemp("network"), etc)
    with running(daemon, (STUB_RESOLVER, 53)) as internet:
        yield internet


@pytest.fixture
def internet(_internet):
    _internet.names.update({"example.com": [PUBLIC], "other.example.com": [OTHER]})
    yield _internet
    _internet.clear()


def look_up_over_tcp(guest, name):
    with guest.connect(ROUTER, 53) as stream, stream.makefile("rb") as answers:
        stream.sendall(dns.framed(dns.question(name)))
        return dns.addresses(dns.read_framed(answers))


@pytest.mark.kvm_too
def test_by_default_nothing_leaves_and_the_host_is_out_of_reach(internet):
    guest, everywhere = internet.guest(), internet.listen("0.0.0.0")
    assert guest.describe()["network"] == {"allow": [], "secrets": []}
    for address in OWN, ROUTER, "198.18.1.3":
        assert_kept_from(guest, everywhere, address)
    for address in PUBLIC, PRIVATE:
        assert_kept_from(guest, internet.listen(address))
    assert guest.look_up("example.com") is None
    assert guest.look_up("host.internal") is None
    assert guest.ask(PUBLIC, 53, dns.question("example.com")) == b"ECONNREFUSED"
    assert internet.resolver.asked == []

    guest.allow(f"{OWN}:{everywhere.port}")
    assert_reaches(guest, everywhere, OWN)


def test_no_entry_opens_a_denied_address_by_name_or_by_address(internet):
    entries = "*", "example.com:*", f"{PUBLIC}:*"
    guest, denied, other = internet.guest(*entries), internet.listen(PUBLIC), internet.listen(OTHER)
    open_before = Awaiting(guest, denied)
    guest.allow(*entries, deny=[PUBLIC, "::/0"])
    open_before.assert_reset_in(guest)
    for host in PUBLIC, "example.com":
        assert_kept_from(guest, denied, host)
        guest.assert_logged(host=host, outcome="denied", reason=f'{PUBLIC} is in "deny"')
    assert_reaches(guest, other, "other.example.com")
    for wrong in "example.com", "*", f"{PUBLIC}:80", "192.0.2.1/24":
        message = guest.request("PUT", "/network", {"deny": [wrong]}).expect_error(
            400, "invalid_field"
        )
        assert message.startswith('"deny": ')


@pytest.mark.kvm_too
def test_only_an_entry_for_that_very_address_opens_one_of_the_hosts_own(internet):
    later, routed = "198.51.100.2", "203.0.113.130"
    internet.names.update({"own.example.com": [OWN], "own6.example.com": [OWN_V6]})
    guest = internet.guest("*", "*:*/udp", "0.0.0.0/0:*", "198.51.100.0/24:*", "own.example.com:*")
    everywhere, v6 = internet.listen("0.0.0.0"), internet.listen(OWN_V6)
    assert_reaches(guest, internet.listen(PUBLIC))
    ip(f"address add {later}/24 dev {UPLINK}", "route add local 203.0.113.128/25 dev lo")
    for host in OWN, later, routed, "own.example.com":
        assert_kept_from(guest, everywhere, host)
    assert_kept_from(guest, v6, "own6.example.com")
    assert guest.ask(OWN, internet.listen_udp(OWN).getsockname()[1], b"?") == b"ECONNREFUSED"
    [entry] = guest.assert_logged(host="own.example.com", protocol="tcp", outcome="denied")
    assert entry["reason"] == f"{OWN} is the host's own address, which needs an entry of its own"

    guest.allow("*", f"{OWN}:{everywhere.port}", f"[{OWN_V6}]:{v6.port}")
    assert_reaches(guest, everywhere, "own.example.com")
    assert_reaches(guest, v6, "own6.example.com")


def test_a_ceiling_has_to_spell_an_address_of_the_host(internet):
    for ceiling, entry, status in ("*", PUBLIC, 201), ("*", OWN, 403), (OWN, OWN, 201):
        terms = {"ceilings": {"hosts": [ceiling]}}
        token = internet.daemon.request("POST", "/v1/tokens", terms).expect(201)["token"]
        body, headers = {"network": {"allow": [entry]}}, {"Authorization": f"Bearer {token}"}
        internet.daemon.request("POST", "/v1/vms", body, headers=headers).expect(status)


@pytest.mark.kvm
def test_a_guest_from_an_image_is_set_up_without_a_proxy(internet):
    vm = internet.daemon.create(network={"allow": ["example.com"]})
    assert f"inet {GUEST}/" in vm.run("ip address show eth0")
    assert vm.run("cat /sys/class/net/eth0/mtu") == "65520\n"
    assert f"nameserver {ROUTER}\n" in vm.run("cat /etc/resolv.conf")
    assert "proxy" not in vm.run("env").lower()

    listener = internet.listen(PUBLIC, 80)
    process = vm.start("wget -qO- http://example.com/")
    with listener.accept() as stream:
        assert stream.recv(4096).startswith(b"GET / HTTP/1.1\r\nHost: example.com\r\n")
        stream.sendall(b"HTTP/1.0 200 OK\r\n\r\nfetched\n")
    vm.wait_for_output(process, "fetched\n")


def test_a_musl_guest_resolves_through_a_resolver_on_the_hosts_loopback(internet, tmp_path):
    build = ["musl-gcc", "-static", "-s", "-x", "c", "-", "-o", tmp_path / "resolve"]
    subprocess.run(build, input=MUSL_PROGRAM, text=True, check=True)
    guest = internet.guest("example.com")
    guest.write("/bin/resolve", (tmp_path / "resolve").read_bytes(), mode="755")
    assert_reaches(guest, internet.listen(PUBLIC, 80), guest.run("resolve example.com").strip())
    assert set(internet.resolver.asked) == {"example.com"}
    assert guest.exec("resolve other.example.com")["exit_code"] == 1


def test_an_allowed_name_gets_a_stand_in_if_the_host_can_resolve_it(internet):
    guest = internet.guest("example.com", "*.example.com")
    [address] = guest.look_up("example.com")
    assert ipaddress.ip_address(address).is_global
    assert look_up_over_tcp(guest, "example.com") == [address]
    assert guest.look_up("example.com", dns.AAAA) == []
    assert guest.look_up("other.example.com") != [address]
    assert guest.look_up("missing.example.com") is None

    assert_reaches(guest, internet.listen(OTHER, 80), "listed.example.com")
    assert "listed.example.com" not in internet.resolver.asked


def test_a_name_looks_private_if_it_has_a_private_address(internet):
    internet.names["db.example.com"] = [PUBLIC, PRIVATE]
    guest = internet.guest("db.example.com", "host.internal:8000")
    for name in "db.example.com", "host.internal":
        assert ipaddress.ip_address(guest.address_of(name)).is_private


def test_a_stand_in_that_an_earlier_release_gave_out_leads_to_its_name(internet):
    guest = internet.guest("example.com", "*")
    listener = internet.listen(PUBLIC, 443)
    assert_reaches(guest, listener, "198.19.187.115")
    assert_kept_from(guest, listener, "28.18.1.3")


@pytest.mark.kvm_too
def test_srv_txt_and_mx_of_allowed_names_are_answered_and_every_lookup_is_logged(internet):
    target = dns.strings("other", "example", "com", "")
    wanted = {
        ("example.com", dns.MX): [b"\0\x0a" + target, b"\0\0\0"],
        ("example.com", dns.TXT): [dns.strings("v=1", "", "a b"), dns.strings("second")],
        ("_dmarc.example.com", dns.TXT): [dns.strings("p=none")],
        ("_ldap._tcp.example.com", dns.SRV): [b"\0\1\0\2\1\x85" + target],
    }
    internet.resolver.records.update(wanted)
    guest = internet.guest("example.com", "host.internal:8000")

    def ask(name, kind):
        return dns.records(guest.ask(ROUTER, 53, dns.question(name, kind)))

    assert {question: ask(*question) for question in wanted} == wanted
    assert ask("example.com", dns.SRV) == ask("example.com", dns.AAAA) == []
    assert ask("host.internal", dns.TXT) == []
    assert ask("_missing._tcp.example.com", dns.SRV) is None
    for name in "data.example.com", "_a._b._c.example.com", "a b.example.com":
        assert ask(name, dns.TXT) is None
        assert name not in internet.resolver.asked
        guest.assert_logged(host=name, protocol="dns", outcome="denied")
    assert "host.internal" not in internet.resolver.asked
    assert guest.look_up("other.example.com") is None

    entries = guest.assert_logged(4, host="example.com", protocol="dns", outcome="allowed")
    assert {entry["reason"].split(",")[0] for entry in entries} == {"MX", "TXT", "SRV", "AAAA"}
    guest.assert_logged(host="_missing._tcp.example.com", outcome="failed")


def test_a_long_answer_comes_over_tcp_to_the_gateway_and_to_the_guest(internet):
    texts = [dns.strings(letter * 255) for letter in "abcdefgh"]
    internet.resolver.records["example.com", dns.TXT] = texts
    guest, question = internet.guest("example.com"), dns.question("example.com", dns.TXT)
    assert dns.is_truncated(guest.ask(ROUTER, 53, question))
    with guest.connect(ROUTER, 53) as stream, stream.makefile("rb") as answers:
        stream.sendall(dns.framed(question))
        assert dns.records(dns.read_framed(answers)) == texts


def test_no_query_for_a_denied_name_leaves_over_udp_or_tcp(internet):
    guest = internet.guest("example.com")
    outside = internet.listen(PUBLIC, 53)
    for kind in dns.A, dns.AAAA, dns.TXT, dns.MX:
        assert guest.look_up("other.example.com", kind) is None
    assert look_up_over_tcp(guest, "other.example.com") is None
    assert guest.look_up("data.example.com.example.org") is None
    assert_kept_from(guest, outside)
    assert_kept_from(guest, outside, "example.com")
    assert set(internet.resolver.asked) == {"example.com"}
    guest.assert_logged(5, host="other.example.com", port=None, protocol="dns", outcome="denied")


def test_names_match_whatever_their_case_or_trailing_dot(internet):
    guest = internet.guest("ExAmPlE.COM.")
    assert guest.look_up("EXAMPLE.com") == guest.look_up("example.com")
    assert_reaches(guest, internet.listen(PUBLIC, 443), "eXample.Com")
    guest.assert_logged(host="example.com", port=443, protocol="tcp", outcome="allowed")


@pytest.mark.kvm_too
def test_a_wildcard_covers_any_depth_but_not_the_apex_or_a_longer_label(internet):
    internet.names.update({"a.b.example.com": [PUBLIC], "notexample.com": [PUBLIC]})
    guest = internet.guest("*.example.com")
    assert_reaches(guest, internet.listen(PUBLIC, 443), "a.b.example.com")
    assert guest.look_up("example.com") is None
    assert guest.look_up("notexample.com") is None


def test_an_entry_opens_its_ports_and_no_others(internet):
    guest = internet.guest()
    listeners = {port: internet.listen(PUBLIC, port) for port in (22, 80, 443, 8000, 8100, 8101)}
    for entry, host, ports in (
        ("example.com", "example.com", {80, 443}),
        ("example.com:22", "example.com", {22}),
        ("example.com:8000-8100", "example.com", {8000, 8100}),
        ("example.com:*", "example.com", set(listeners)),
        (PUBLIC, PUBLIC, {80, 443}),
        ("192.0.2.0/24:8000", PUBLIC, {8000}),
        ("*:443", "example.com", {443}),
        ("*", PUBLIC, set(listeners)),
    ):
        guest.allow(entry)
        address = guest.address_of(host)
        for port, listener in listeners.items():
            (assert_reaches if port in ports else assert_kept_from)(guest, listener, address)


def test_a_range_ends_where_its_prefix_does(internet):
    guest = internet.guest("192.0.2.0/29:5432")
    assert_reaches(guest, internet.listen(PUBLIC, 5432))
    assert_kept_from(guest, internet.listen(OTHER, 5432))
    assert_kept_from(guest, internet.listen(FAR, 5432))


def test_a_names_permission_opens_no_address_that_the_guest_picks(internet):
    guest = internet.guest("example.com")
    real, other = internet.listen(PUBLIC, 443), internet.listen(OTHER, 443)
    assert_reaches(guest, real, "example.com")
    assert_kept_from(guest, real)
    assert_kept_from(guest, other)
    guest.assert_logged(host=OTHER, port=443, protocol="tcp", outcome="denied")


def test_host_internal_is_the_named_port_of_the_hosts_loopback(internet):
    named, unnamed = internet.listen(LOOPBACK), internet.listen(LOOPBACK)
    guest = internet.guest(f"host.internal:{named.port}", "*")
    assert_reaches(guest, named, "host.internal")
    assert_kept_from(guest, unnamed, "host.internal")
    assert_kept_from(guest, unnamed, ROUTER)


@pytest.mark.kvm_too
def test_dockers_and_podmans_names_for_the_host_are_host_internal(internet):
    named, unnamed = internet.listen(LOOPBACK), internet.listen(LOOPBACK)
    guest = internet.guest(f" Host.Docker.Internal:{named.port}\r")
    assert guest.describe()["network"]["allow"] == [f"host.internal:{named.port}"]
    for name in "host.docker.internal", "host.containers.internal", "host.internal":
        assert_reaches(guest, named, name)
        assert_kept_from(guest, unnamed, name)
    guest.allow("*", "*.internal:*", "*.docker.internal:*")
    assert_kept_from(guest, named, "host.docker.internal")
    assert internet.resolver.asked == []


def test_a_name_is_resolved_and_its_address_checked_at_each_connect(internet):
    guest = internet.guest("example.com:8000", "*")
    stand_in = guest.address_of("example.com")
    listeners = {each: internet.listen(each, 8000) for each in (PUBLIC, OTHER, PRIVATE, LOOPBACK)}
    for address in PUBLIC, OTHER:
        internet.names["example.com"] = [address]
        assert_reaches(guest, listeners[address], stand_in)
    for address in PRIVATE, LOOPBACK:
        internet.names["example.com"] = [address]
        assert_kept_from(guest, listeners[address], stand_in)
    assert_kept_from(guest, listeners[PRIVATE])
    internet.names["example.com"] = [f"::ffff:{LOOPBACK}"]
    assert_kept_from(guest, listeners[LOOPBACK], stand_in)
    denials = guest.assert_logged(3, host="example.com", port=8000, outcome="denied")
    assert all(entry["reason"] for entry in denials)

    internet.names["example.com"] = [LOOPBACK, PRIVATE, PUBLIC]
    assert_reaches(guest, listeners[PUBLIC], stand_in)
    assert not any(listener.was_dialled() for listener in listeners.values())

    guest.allow("example.com:8000", "10.0.0.0/8:8000", "host.internal:8000")
    for address in PRIVATE, LOOPBACK:
        internet.names["example.com"] = [address]
        assert_kept_from(guest, listeners[address], stand_in)  # it looks public
        assert_reaches(guest, listeners[address], "example.com")


def test_a_server_with_only_ipv6_is_reached_by_its_name(internet):
    internet.names["example.com"] = [PUBLIC_V6]
    assert_reaches(internet.guest("example.com"), internet.listen(PUBLIC_V6, 443), "example.com")


def test_a_closed_port_is_refused_and_logged_as_a_failure(internet):
    guest = internet.guest("example.com")
    guest.assert_refused("example.com", 443)
    [entry] = guest.assert_logged(host="example.com", port=443, outcome="failed")
    assert entry["reason"]


def test_udp_passes_only_by_an_entry_of_its_own(internet):
    server, stream_server = internet.listen_udp(PUBLIC, 7), internet.listen(PUBLIC, 7)
    guest = internet.guest("*", "example.com:7", f"{PUBLIC}:7")
    stand_in = guest.address_of("example.com")
    for address in stand_in, PUBLIC:
        assert guest.ask(address, 7, b"denied") == b"ECONNREFUSED"
    guest.assert_logged(host="example.com", port=7, protocol="udp", outcome="denied")

    guest.allow("example.com:7/udp")
    with ThreadPoolExecutor() as pool:
        for datagram in b"allowed", bytes(range(256)) * 120:
            answer = pool.submit(guest.ask, stand_in, 7, datagram)
            received, sender = server.recvfrom(65536)
            assert received == datagram
            server.sendto(datagram[::-1], sender)
            assert answer.result() == datagram[::-1]
    assert guest.ask(PUBLIC, 7, b"denied") == b"ECONNREFUSED"
    assert_kept_from(guest, stream_server, stand_in)


def test_a_new_policy_cuts_the_connections_that_it_does_not_allow(internet):
    guest = internet.guest("example.com", "other.example.com", f"{FAR}:22")
    listeners = internet.listen(PUBLIC, 443), internet.listen(OTHER, 443), internet.listen(FAR, 22)
    stand_in = guest.address_of("other.example.com")
    kept, by_name, by_address = map(
        Awaiting, [guest] * 3, listeners, ("example.com", stand_in, FAR)
    )

    policy = {"allow": ["example.com"], "secrets": []}
    assert guest.allow("example.com") == policy
    assert guest.request("GET", "/network").expect(200) == guest.describe()["network"] == policy
    for cut in by_name, by_address:
        cut.assert_reset_in(guest)
        cut.assert_server_was_left()
    kept.assert_alive()
    assert_kept_from(guest, listeners[1], stand_in)
    assert guest.look_up("other.example.com") is None


def test_the_log_names_a_denied_connection_and_merges_its_repeats(internet):
    guest = internet.guest("example.com")
    assert guest.log() == []
    for _ in range(3):
        guest.assert_refused("example.com", 22)
    [entry] = guest.assert_logged(3, host="example.com", port=22)
    assert (entry["protocol"], entry["outcome"], entry["secret"]) == ("tcp", "denied", None)
    assert entry["first_at"] <= entry["last_at"]


def test_a_ping_does_not_leave(internet):
    def echo_requests():
        with beside(PUBLIC), open("/proc/thread-self/net/snmp") as table:
            names, values = (line.split() for line in table if line.startswith("Icmp:"))
        return int(values[names.index("InEchos")])

    guest = internet.guest("*")
    assert guest.exec(f"ping -c 1 -W 1 {PUBLIC}")["exit_code"] == 1
    guest.assert_logged(host=PUBLIC, protocol="icmp", outcome="denied")
    assert echo_requests() == 0


def test_a_malformed_policy_is_refused_with_the_right_form_and_changes_nothing(internet):
    guest = internet.guest("example.com")

    def refusals(network, status, code):
        yield guest.request("PUT", "/network", network).expect_error(status, code)
        created = internet.daemon.request("POST", "/v1/vms", {"network": network})
        yield created.expect_error(status, code)

    for entry in (
        *("https://example.org/simple/", "example.org/path", "user@example.org", "", "a b"),
        *(
            "example.org:0",
            "example.org:65536",
            "example.org:9-8",
            "example.org:",
            "a..example.org",
        ),
        *("example.org/udp", "*example.org", "a.*.example.org", "192.0.2.0/33", "192.0.2.256"),
    ):
        for message in refusals({"allow": [entry]}, 400, "invalid_field"):
            assert "example." in message.replace(f'"{entry}"', ""), entry
    for message in refusals({"secrets": ["unheard-of"]}, 404, "secret_not_found"):
        assert "unheard-of" in message
    assert [vm["network"]["allow"] for vm in internet.daemon.list()] == [["example.com"]]


def test_a_vm_on_a_tap_takes_no_policy(internet):
    ip(f"tuntap add {TAP['tap']} mode tap")
    vm = internet.daemon.create(network=TAP)
    vm.request("PUT", "/network", {"allow": ["example.com"]}).expect(409)
    assert vm.describe()["gateway"] is None


def test_the_cli_sets_and_shows_a_policy_and_its_log(internet):
    def cloche(*arguments):
        result = internet.daemon.cli(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout.decode()

    guest = internet.guest()
    cloche("network", "set", guest.id, "--allow", "example.com", "--allow", f"{FAR}:22")
    assert guest.describe()["network"]["allow"] == ["example.com", f"{FAR}:22"]
    assert json.loads(cloche("network", "show", guest.id)) == guest.describe()["network"]

    assert guest.look_up("other.example.com") is None
    guest.assert_logged(host="other.example.com")
    [line] = (each for each in cloche("network", "log", guest.id).splitlines() if "other." in each)
    assert {"other.example.com", "denied"} <= set(line.split())

    pasted = internet.daemon.cli("network", "set", guest.id, "--allow", "https://example.com/")
    assert pasted.returncode != 0
    assert b"example.com" in pasted.stderr
    cloche("network", "set", guest.id)
    assert guest.describe()["network"]["allow"] == []

    created = cloche("create", "--allow", "example.com").strip()
    policy = internet.daemon.request("GET", f"/v1/vms/{created}/network").expect(200)
    assert policy["allow"] == ["example.com"]
    lookup = "--", "nslookup", "-type=a", "example.com"
    assert "Name:\texample.com" in cloche("run", "--allow", "example.com", *lookup)
