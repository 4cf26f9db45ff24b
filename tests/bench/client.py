"""A daemon, and a client of it that is thin enough to stay out of the figures."""

import json
import os
import socket
import subprocess
import time
from pathlib import Path

BUILD = Path(os.environ.get("CLOCHE_BUILD", Path(__file__).resolve().parents[2] / "build"))


class Cloche:
    def __init__(self, directory):
        self.state = directory / "state"
        path = directory / "socket"
        places = ["--socket", path, "--state-dir", self.state]
        self.process = subprocess.Popen(
            [BUILD / "cloche", "serve", "--accel", "kvm", "--quiet", "--on-exit=destroy", *places]
        )
        self.socket = socket.socket(socket.AF_UNIX)
        while self.socket.connect_ex(str(path)):
            assert self.process.poll() is None, "the daemon has ended"
            time.sleep(0.05)

    def close(self):
        self.socket.close()
        self.process.terminate()
        self.process.wait()

    def exchange(self, method, route, body=b""):
        """The answer's body, unparsed. One connection serves all requests."""
        head = f"{method} /v1{route} HTTP/1.1\r\nHost: vm\r\nContent-Length: {len(body)}\r\n\r\n"
        self.socket.sendall(head.encode() + body)
        received = b""
        while b"\r\n\r\n" not in received:
            received += self._receive()
        head, _, answer = received.partition(b"\r\n\r\n")
        length = int(head.partition(b"Content-Length: ")[2].partition(b"\r")[0] or 0)
        while len(answer) < length:
            answer += self._receive()
        assert head[9:10] == b"2", answer.decode()
        return answer

    def _receive(self):
        piece = self.socket.recv(1 << 16)
        assert piece, "the daemon has hung up"
        return piece

    def post(self, route, **fields):
        return json.loads(self.exchange("POST", route, json.dumps(fields).encode()))

    def create(self, **fields):
        return self.post("/vms", boot_timeout_ms=600_000, **fields)["id"]

    def destroy(self, vm):
        self.exchange("DELETE", f"/vms/{vm}")

    def run(self, vm, command):
        result = self.post(f"/vms/{vm}/exec", cmd=command)
        assert result["exit_code"] == 0, result
        return result["stdout"]

    def first_command(self, vm):
        """A VM that has not run anything has not started."""
        assert b'"ok\\n"' in self.exchange("POST", f"/vms/{vm}/exec", b'{"argv":["echo","ok"]}')
        return vm

    def install_probe(self, vm):
        program = (BUILD / "tests/vm/guest/probe").read_bytes()
        self.exchange("PUT", f"/vms/{vm}/files?path=/bin/probe&mode=755", program)

    def pid(self, vm):
        return json.loads(self.exchange("GET", f"/vms/{vm}"))["pid"]
