"""How the front serves the console, and `cloche console`. tests/clients has it in a browser."""

import contextlib
import json
import os
import re
import signal
import subprocess
import urllib.request
from pathlib import Path

import pytest

from tests.vm.callers import SMALL
from tests.vm.cloche import CLOCHE, TIMEOUT_S, wait_for
from tests.vm.front import Front

PAGE = "http://localhost/console/"
SANDBOX = "sandbox; default-src 'none'"


def without_browser(variables):
    unwanted = "BROWSER", "DISPLAY", "WAYLAND_DISPLAY"
    return {name: value for name, value in os.environ.items() if name not in unwanted} | variables


@contextlib.contextmanager
def console(caller, *flags, **variables):
    """The origin and the token of its link, while the command runs."""
    command, env = [CLOCHE, "console", *flags], without_browser(caller.variables | variables)
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip().split("/console/#token=")
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


def run_console(caller, *flags, **variables):
    command, env = [CLOCHE, "console", *flags], without_browser(caller.variables | variables)
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=TIMEOUT_S)


def fetch(url, token):
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(request, timeout=TIMEOUT_S) as response:
        return response.read()


def test_the_page_is_static_and_strict(front):
    for path in "/", "/console":
        moved = front.request("GET", f"http://localhost{path}")
        assert (moved.status, moved.headers["Location"]) == (302, "/console/")
    page = front.request("GET", PAGE)
    assert b"<title>Cloche</title>" in page.expect(200)
    policy = set(page.headers["Content-Security-Policy"].split("; "))
    assert policy >= {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"}
    assert "Set-Cookie" not in page.headers
    cached = front.request("GET", PAGE, headers={"If-None-Match": page.headers["ETag"]})
    assert cached.expect(304) == front.request("HEAD", PAGE).expect(200) == b""
    front.request("POST", PAGE).expect(405)
    for missing in "main", "main.jsx", "../v1/vms", "embed.py":
        front.request("GET", PAGE + missing).expect(404)


def test_the_page_is_only_at_the_fronts_own_names(host, tmp_path):
    guest = f"3000-{host.create(**SMALL).id}.example.com"
    expected = {
        **dict.fromkeys(["example.com", "EXAMPLE.com:443", "127.0.0.1:1", "[::1]:1"], 200),
        **dict.fromkeys(["example.org", "example.com.example.org", "a.example.com"], 421),
        guest: 403,
        guest.replace("3000", "49983"): 501,
    }
    with Front(host.variables, tmp_path, "--domain=example.com") as front:
        found = {name: front.request("GET", f"http://{name}/console/").status for name in expected}
    assert found == expected


def test_a_guests_bytes_on_the_consoles_origin_are_sandboxed(host, front):
    tenant = host.token()
    vm = tenant.create(**SMALL)
    vm.run("mkdir -p /www/console; echo guest | tee /www/index.html /www/console/main.js")
    vm.run("httpd -p 3000 -h /www")
    vm.request("POST", "/shares", {"port": 3000, "public": True}).expect(201)
    file = f"http://localhost{vm.route}/files?path=/www/index.html"
    answer = front.request("GET", file, headers=tenant.headers)
    assert (answer.body, answer.headers["Content-Security-Policy"]) == (b"guest\n", SANDBOX)
    assert answer.headers["X-Content-Type-Options"] == "nosniff"

    by_header = {"E2b-Sandbox-Id": vm.id, "E2b-Sandbox-Port": "3000"}
    answer = front.request("GET", "http://localhost/", headers=by_header)
    assert (answer.body, answer.headers["Content-Security-Policy"]) == (b"guest\n", SANDBOX)
    assert b"signIn" in front.request("GET", PAGE + "main.js", headers=by_header).body
    answer = front.request("GET", f"http://3000-{vm.id}.localhost/console/main.js")
    assert (answer.body, answer.headers["Content-Security-Policy"]) == (b"guest\n", None)


def test_the_operator_gets_a_front_and_a_token_that_end_with_the_command(host, tmp_path):
    vm = host.create(**SMALL)
    with Front(host.variables, tmp_path) as front, console(host) as (origin, token):
        assert b"<title>Cloche</title>" in fetch(f"{origin}/console/", token)
        assert [each["id"] for each in json.loads(fetch(f"{origin}/v1/vms", token))["vms"]] == [
            vm.id
        ]
        share = vm.request("POST", "/shares", {"port": 3000}).expect(201)
        assert f".localhost:{front.port}/" in share["url"]
    host.bearer(token).request("GET", "/v1/vms").expect_error(401, "token_revoked")
    with pytest.raises(OSError, match="refused"):
        fetch(f"{origin}/console/", token)


def test_a_tenant_of_a_remote_daemon_gets_a_front_and_keeps_its_token(host):
    tenant = host.token("tls")
    with console(tenant) as (origin, token):
        assert token == tenant.text
        assert json.loads(fetch(f"{origin}/v1/token", token))["id"] == tenant.id
    tenant.request("GET", "/v1/token").expect(200)


def test_a_running_front_gets_only_a_link(host, tmp_path):
    tls = "--tls-cert", host.certificate, "--tls-key", host.certificate.with_suffix(".key")
    tenant = host.token("tls")
    with Front(host.variables, tmp_path, "--domain=localhost", *tls) as front:
        url = f"https://localhost:{front.port}"
        assert run_console(tenant, CLOCHE_URL=url).stdout == f"{url}/console/#token={tenant.text}\n"
    origin, token = run_console(host, f"--front={url}/", "--ttl=1m").stdout.split(
        "/console/#token="
    )
    made = host.bearer(token.strip()).request("GET", "/v1/token").expect(200)
    assert (origin, made["scopes"]) == (url, ["vms", "exec", "snapshots", "approve", "all_vms"])
    assert made["expires_at"] < tenant.request("GET", "/v1/token").expect(200)["expires_at"]


def test_a_mistake_gets_a_sentence_and_makes_no_token(host):
    before = host.list("tokens")
    for flag, words in {
        "--front=example.com": "takes a URL",
        '--front=https://example.com/"><p': "takes a URL",
        "--front=http://example.com": "needs https",
        "--front=http://localhost.example.com": "needs https",
        "--port=70000": "from 1 to 65535",
        f"--port={host.port}": "in use",
    }.items():
        result = run_console(host, flag)
        assert result.returncode and words in result.stderr and not result.stdout, result
    assert host.list("tokens") == before


def test_the_browser_gets_a_private_page_and_no_token_as_an_argument(host, tmp_path):
    browser, noted = tmp_path / "browser", tmp_path / "arguments"
    browser.write_text(f'#!/bin/sh\necho "$@" >{noted}.new && mv {noted}.new {noted}\n')
    browser.chmod(0o755)
    flag = "--front=https://example.com"
    link = run_console(host, flag, BROWSER=str(browser), TMPDIR=str(tmp_path)).stdout.strip()
    wait_for(noted.exists, "the browser")
    page = Path(noted.read_text().strip())
    assert re.search('url=(.*)"', page.read_text())[1] == link
    assert page.stat().st_mode & 0o077 == page.parent.stat().st_mode & 0o077 == 0

    missing = run_console(host, flag, BROWSER="no-such-browser", TMPDIR=str(tmp_path))
    assert (missing.returncode, "no-such-browser" in missing.stderr) == (0, True)
    assert list(tmp_path.glob("cloche-console-*")) == [page.parent]
