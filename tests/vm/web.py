"""Certificates, and a web server that stands for the hosts of secrets."""

import contextlib
import http.server
import socket
import ssl
import subprocess
import threading
from dataclasses import dataclass
from email.message import Message

from tests.vm.namespaces import beside

NAMES = "DNS:example.com,DNS:*.example.com,DNS:host.docker.internal"


def make_certificate(path, subject, *options):
    """Writes it to `path`, and its key beside it. Takes more options of `openssl req`."""
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
    files = ["-out", path, "-keyout", path.with_suffix(".key")]
    command = ["openssl", "req", "-x509", *key, *files, "-subj", f"/CN={subject}", *options]
    subprocess.run(command, capture_output=True, check=True)
    return path


def server_context(directory, authority=None):
    """For example.com and the names below it. Without an authority it vouches for itself."""
    options = ["-addext", f"subjectAltName={NAMES}", "-addext", "basicConstraints=CA:FALSE"]
    if authority:
        options += ["-CA", authority, "-CAkey", authority.with_suffix(".key")]
    certificate = make_certificate(directory / "server.pem", "The real server", *options)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    return context


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes
    client_port: int


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        """Clients that distrust the certificate, or are cut off, are part of the tests."""
        with contextlib.suppress(ssl.SSLError, ConnectionError):
            super().handle()

    def _read_chunks(self):
        while size := int(self.rfile.readline(), 16):
            yield self.rfile.read(size)
            self.rfile.readline()
        self.rfile.readline()

    def _serve(self):
        if self.headers["Transfer-Encoding"] == "chunked":
            body = b"".join(self._read_chunks())
        else:
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        request = Request(self.command, self.path, self.headers, body, self.client_address[1])
        self.server.requests.append(request)
        status, headers, content = self.server.answer(request)

        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        if isinstance(content, bytes):
            self.send_header("Content-Length", len(content))
            self.end_headers()
            self.wfile.write(content)
            return
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in content:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_QUERY = do_POST = do_DELETE = _serve


class Server(http.server.ThreadingHTTPServer):
    """
    `answer` gets each Request, and returns a status, headers, and either bytes or chunks of them.
    `requests` has all that came. Without a TLS context it speaks plain HTTP.
    """

    def __init__(self, address, context, answer):
        with beside(address[0]):
            super().__init__(address, Handler)
        self.answer, self.requests = answer, []
        if context:
            self.socket = context.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()

    def server_bind(self):
        """HTTPServer's would look up its own name."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
