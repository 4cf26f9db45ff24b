"""What git, pip and apt fetch in the tests: each is an `answer` for a web.Server."""

import hashlib
import io
import os
import subprocess
import zipfile
from email.parser import BytesHeaderParser

from tests import oci

CONTROL = """Package: greeting
Version: 1.0
Architecture: all
Maintainer: Test <test@example.com>
Description: a file to install
"""


def git(root):
    """Serves the bare repositories in `root`, and takes pushes."""

    def answer(request):
        path, _, query = request.path.partition("?")
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "test",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
        }
        output = subprocess.check_output(["git", "http-backend"], input=request.body, env=variables)
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(BytesHeaderParser().parsebytes(head))
        return int(headers.pop("Status", "200").split()[0]), headers, body

    return answer


def _files(contents):
    def answer(request):
        content = contents.get(request.path.replace("/./", "/"))
        kind = "text/html" if request.path.endswith("/") else "application/octet-stream"
        return (200, {"Content-Type": kind}, content) if content else (404, {}, b"")

    return answer


def python_index():
    """Has the package `greeting`, whose module has a TEXT."""
    wheel, name = io.BytesIO(), "greeting-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("greeting.py", 'TEXT = "hello from pip"\n')
        for file, text in {
            "METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "",
        }.items():
            archive.writestr(f"greeting-1.0.dist-info/{file}", text)
    page = f'<!DOCTYPE html><a href="/{name}">{name}</a>'.encode()
    return _files({"/simple/greeting/": page, f"/{name}": wheel.getvalue()})


def debian_archive():
    """A flat one with the package `greeting`, which installs /greeting."""
    members = {
        "debian-binary": b"2.0\n",
        "control.tar": oci.tar(oci.entry("control", CONTROL.encode())),
        "data.tar": oci.tar(oci.entry("greeting", b"hello from apt\n")),
    }
    package = b"!<arch>\n" + b"".join(
        f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(data):<10}`\n".encode() + data
        for name, data in members.items()
    )
    digest = hashlib.sha256(package).hexdigest()
    index = f"{CONTROL}Filename: greeting.deb\nSize: {len(package)}\nSHA256: {digest}\n".encode()
    release = f"SHA256:\n {hashlib.sha256(index).hexdigest()} {len(index)} Packages\n".encode()
    return _files({"/Release": release, "/Packages": index, "/greeting.deb": package})
