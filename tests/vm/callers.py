"""A daemon with all three listeners, and the bearers of its tokens."""

import contextlib
import copy
import http.client
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

from tests.vm import web
from tests.vm.cloche import TIMEOUT_S, Connection, Daemon, Vm, wait_for
from tests.vm.internet import running
from tests.vm.namespaces import LOOPBACK

PORT = 8443
SCOPES = [
    *("vms", "exec", "files", "snapshots", "images", "approve", "audit", "metrics", "ssh", "move")
]
SMALL = {"memory_mib": 64}


def loopback_certificate(directory):
    names = f"subjectAltName=IP:{LOOPBACK},DNS:localhost"
    return web.make_certificate(directory / "host.pem", "A host", "-addext", names)


class Host(Daemon):
    """Start it in a network namespace, where its port is free."""

    def __init__(self, directory, *arguments, port=PORT, certificate=None, **settings):
        self.token_socket = directory / "tokens.sock"
        self.port = port
        self.url = f"https://{LOOPBACK}:{port}"
        self.certificate = certificate or loopback_certificate(directory)
        self.context = ssl.create_default_context(cafile=self.certificate)
        tls = "--tls-cert", self.certificate, "--tls-key", self.certificate.with_suffix(".key")
        listeners = "--token-socket", self.token_socket, "--listen", f"{LOOPBACK}:{port}", *tls
        resolver = "--resolver", f"{LOOPBACK}:5353"
        super().__init__(directory, *listeners, *resolver, *arguments, **settings)
        self.primed()

    def running(self, **options):
        return running(self, (LOOPBACK, 5353), **options)

    def bearer(self, text, listener="token"):
        """The daemon as seen by whoever sends that token, or none, to that listener."""
        view = copy.copy(self)
        view.text = text
        view.headers = {"Authorization": f"Bearer {text}"} if text else {}
        view.variables = {"CLOCHE_TOKEN": text} if text else {}
        if listener == "tls":
            view.variables["CLOCHE_URL"] = self.url
            view.variables["CLOCHE_CACERT"] = str(self.certificate)
            view.connection = lambda: http.client.HTTPSConnection(
                LOOPBACK, self.port, context=self.context, timeout=TIMEOUT_S
            )
        else:
            path = self.token_socket if listener == "token" else self.socket
            view.variables["CLOCHE_SOCKET"] = str(path)
            view.connection = lambda: Connection(path)
        return view

    def token(self, listener="token", **terms):
        made = self.request("POST", "/v1/tokens", terms).expect(201)
        view = self.bearer(made["token"], listener)
        view.id, view.route = made["id"], f"/v1/tokens/{made['id']}"
        return view

    def narrow(self, vm, **terms):
        """The VM, as the bearer of a narrow token of this caller's reaches it."""
        made = self.request("POST", f"{vm.route}/tokens", terms).expect(201)
        return self.bearer(made["token"]).view(vm)

    def usage(self):
        return self.request("GET", "/v1/token").expect(200)["usage"]

    def view(self, vm):
        """Another's VM, as this caller reaches it."""
        return Vm(self, vm.created)

    def audit(self, **query):
        return self.list("audit", **query)

    def await_approval(self):
        [approval] = wait_for(lambda: self.list("approvals"), "a call that asks")
        return approval

    def answer(self, approval, approve=True, **fields):
        body = {"approve": approve, **fields}
        return self.request("POST", f"/v1/approvals/{approval['id']}", body)

    def clear(self, keep=()):
        super().clear(keep)
        for token in self.list("tokens"):
            if token["state"] == "active":
                self.request("DELETE", f"/v1/tokens/{token['id']}").expect(204)


def rule(action, tool, match="*", **fields):
    return {"tool": tool, "match": match, "action": action, **fields}


@contextlib.contextmanager
def meanwhile(function, *arguments, **options):
    """The future of a call that runs during the block."""
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit(function, *arguments, **options)


def await_refusal(caller):
    """A call that is under way when its token ends is hung up on. Only later ones get a 401."""

    def is_refused():
        with contextlib.suppress(ConnectionError):
            return caller.request("GET", "/v1/token").status == 401

    wait_for(is_refused, "the token's end")


def assert_hung_up(stream):
    with contextlib.suppress(ConnectionResetError):
        assert stream.recv(1) == b""


def dial_plainly():
    return socket.create_connection((LOOPBACK, PORT), TIMEOUT_S)
