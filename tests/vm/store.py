"""A real S3 store, SeaweedFS, and a proxy before it that records requests and injects faults."""

import contextlib
import email.utils
import hashlib
import hmac
import http.client
import http.server
import os
import socket
import subprocess
import threading
import time
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote, urlsplit
from xml.etree import ElementTree

from tests.vm.cloche import BUILD, TIMEOUT_S, wait_for
from tests.vm.namespaces import LOOPBACK

PORT = 8333
BUCKET = "cloche"
KEY_ID, SECRET = "tester", "a-secret-of-the-tests"
CREDENTIALS = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}


@dataclass
class Response:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)


def refusal(status, code):
    return Response(status, f"<Error><Code>{code}</Code></Error>".encode())


def _exchange(connection, method, target, body, headers):
    connection.request(method, target, body, headers)
    response = connection.getresponse()
    return Response(response.status, response.read(), dict(response.getheaders()))


def _signed(method, path, query, body):
    """The headers, by Signature Version 4."""
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    scope = f"{now[:8]}/us-east-1/s3/aws4_request"
    content = hashlib.sha256(body).hexdigest()
    headers = {"host": f"{LOOPBACK}:{PORT}", "x-amz-content-sha256": content, "x-amz-date": now}
    lines = "".join(f"{name}:{value}\n" for name, value in headers.items())
    request = "\n".join([method, path, query, lines, ";".join(headers), content])
    signature = f"AWS4{SECRET}".encode()
    text = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    for part in *scope.split("/"), text:
        signature = hmac.digest(signature, part.encode(), "sha256")
    terms = f"Credential={KEY_ID}/{scope}, SignedHeaders={';'.join(headers)}"
    return {**headers, "authorization": f"AWS4-HMAC-SHA256 {terms}, Signature={signature.hex()}"}


def _call(method, key="", body=b"", parameters=None):
    path = f"/{BUCKET}/{key}"
    pairs = sorted((parameters or {}).items())
    query = "&".join(f"{name}={quote(value, safe='')}" for name, value in pairs)
    with contextlib.closing(http.client.HTTPConnection(LOOPBACK, PORT, TIMEOUT_S)) as connection:
        headers = _signed(method, path, query, body)
        return _exchange(connection, method, f"{path}?{query}", body, headers)


@contextlib.contextmanager
def seaweedfs(directory):
    """Start it in a network namespace, where its ports are free."""
    # It makes sockets in /tmp, whose names another run of these tests would use too.
    script = 'exec 3<"$0" && mount --bind . /tmp && cd /tmp && exec /proc/self/fd/3 "$@"'
    command = ["unshare", "--mount", "sh", "-c", script, BUILD / "share/test/seaweedfs/bin/weed"]
    # Its volumes' usual port is 8080, which the manual's examples need for a front.
    command += ["server", "-s3", f"-ip={LOOPBACK}", "-volume.port=8334"]
    command += ["-dir=.", "-master.peers=none", "-master.telemetry=false", "-s3.port.iceberg=0"]
    command += ["-master.volumeSizeLimitMB=20000", "-volume.max=64", "-volume.minFreeSpace=0"]

    environment = {**os.environ, **CREDENTIALS, "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}

    def takes_objects():
        assert server.poll() is None, (directory / "log").read_text()
        with contextlib.suppress(OSError):
            _call("PUT")
            # In its first 15 s it takes the first object, and stalls on the next.
            return all(_call("PUT", key, bytes(4096)).status == 200 for key in ("first", "next"))

    with (directory / "log").open("w") as log:
        options = {"cwd": directory, "stdout": log, "stderr": log}
        with subprocess.Popen(command, env=environment, **options) as server:
            try:
                wait_for(takes_objects, "SeaweedFS")
                yield
            finally:
                server.kill()


class Objects:
    """Those below a prefix, as the test itself reads and changes them."""

    def __init__(self, prefix):
        self.prefix = f"{prefix}/"
        self.url = f"s3://{BUCKET}/{prefix}"

    def sizes(self, folder=""):
        """By key."""
        found, parameters = {}, {"list-type": "2", "prefix": self.prefix + folder}
        while True:
            page = ElementTree.fromstring(_call("GET", parameters=parameters).body)
            for item in page.iterfind("{*}Contents"):
                key = item.findtext("{*}Key").removeprefix(self.prefix)
                found[key] = int(item.findtext("{*}Size"))
            if page.findtext("{*}IsTruncated") == "false":
                return found
            parameters["continuation-token"] = page.findtext("{*}NextContinuationToken")

    def read(self, key):
        response = _call("GET", self.prefix + key)
        assert response.status == 200
        return response.body

    def write(self, key, body):
        assert _call("PUT", self.prefix + key, body).status == 200

    def delete(self, key):
        assert _call("DELETE", self.prefix + key).status == 204


HANG_UP = Response(0)


class Request(http.server.BaseHTTPRequestHandler):
    """A fault gets one of these, with `command`, `key`, `is_list`, `body` and `forward`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.upstream = http.client.HTTPConnection(LOOPBACK, PORT, TIMEOUT_S)

    def finish(self):
        self.upstream.close()

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def forward(self):
        return _exchange(self.upstream, self.command, self.path, self.body, self.headers)

    def answer(self):
        size = int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(size)) < size:
            raise ConnectionError
        target = urlsplit(self.path)
        self.body, self.is_list = body, bool(target.query)
        whole = dict(parse_qsl(target.query)).get("prefix") or target.path.split("/", 2)[2]
        self.key = whole.partition("/")[2]
        answers = (fault(self) for fault in self.server.faults[:])
        response = next(filter(None, answers), None) or self.forward()
        self.server.log.append(Logged(self.command, self.key, len(body) + len(response.body)))
        if response is HANG_UP:
            self.connection.shutdown(socket.SHUT_RDWR)
            raise ConnectionError
        self.send(response)

    def send(self, response):
        headers = {**response.headers, "Content-Length": len(response.body)}
        headers.pop("Transfer-Encoding", None)
        headers["Date"] = email.utils.formatdate(time.time() + self.server.ahead_s, usegmt=True)
        self.send_response_only(response.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)

    do_GET = do_HEAD = do_PUT = do_DELETE = answer


@dataclass
class Logged:
    method: str
    key: str
    size: int  # of both bodies


class Proxy(http.server.ThreadingHTTPServer):
    """One host's way to the store."""

    request_queue_size = 256

    def __init__(self):
        super().__init__((LOOPBACK, 0), Request)
        self.url = f"http://{LOOPBACK}:{self.server_port}"
        self.faults, self.log = [], []
        self.ahead_s = 0  # of the store's clock
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def server_bind(self):
        """Without the base class's lookup of a name."""
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def close(self):
        self.shutdown()
        self.server_close()

    def logged(self, method, folder):
        return [each for each in self.log if each.method == method and each.key.startswith(folder)]

    @contextlib.contextmanager
    def injecting(self, fault):
        """`fault` gives the Response to a Request, or None to let it pass."""
        self.faults.append(fault)
        try:
            yield
        finally:
            self.faults.remove(fault)

    def down(self, folder=""):
        return self.injecting(lambda request: request.key.startswith(folder) and HANG_UP)

    @contextlib.contextmanager
    def holding(self, matches, *, after=False, then=None):
        """Requests that match wait for the block's end, before the store has them or `after`.

        Gives an event that the first one sets. With `then`, they get that answer in the end.
        """
        arrived, released = threading.Event(), threading.Event()

        def hold(request):
            if not matches(request):
                return None
            response = request.forward() if after else None
            arrived.set()
            released.wait()
            return then or response

        with self.injecting(hold):
            try:
                yield arrived
            finally:
                released.set()


def is_request(method, folder):
    """A test for `holding`."""
    return lambda request: (
        request.command == method and request.key.startswith(folder) and not request.is_list
    )
