"""`cloche image`, with archives that skopeo has made and with a real registry on loopback."""

import json
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from tests import oci
from tests.oci import entry
from tests.vm.cloche import BUILT_IN_IMAGES, CLOCHE, TIMEOUT_S, process_exists
from tests.vm.registry import running_registry


@pytest.fixture
def daemon(start_daemon):
    return start_daemon()


def succeeds(result):
    assert result.returncode == 0, result.stderr
    return result.stdout.decode()


@pytest.fixture
def archive(tmp_path):
    """An index of two platforms, each of which names itself in $BUILT_FOR."""
    layout = oci.Layout()
    layers = oci.tar(entry("a", b"1"), entry("b")), oci.tar(entry(".wh.b"), entry("c", b"2"))
    images = [
        layout.add_image(*layers, architecture=name, Env=[f"BUILT_FOR={name}"])
        for name in ("s390x", oci.ARCHITECTURE)
    ]
    path = tmp_path / "task-1.2.oci.tar"
    path.write_bytes(layout.archive(layout.add_index(*images)))
    return path


def expected_digest(daemon):
    flat = oci.tar(entry("a", b"1"), entry("c", b"2"))
    return json.loads(succeeds(daemon.cli("image", "import", "--json", "-", "flat", input=flat)))[
        "digest"
    ]


def test_files_layouts_and_standard_input_import_alike(daemon, archive, tmp_path):
    for copy in (
        [f"docker-archive:{tmp_path}/saved.tar:task:1"],
        ["--dest-compress-format=zstd", f"oci:{tmp_path}/layout"],
    ):
        subprocess.run(["skopeo", "copy", "-q", f"oci-archive:{archive}", *copy], check=True)
    assert succeeds(daemon.cli("image", "import", archive)) == "task-1.2\n"
    assert succeeds(daemon.cli("image", "import", f"{tmp_path}/layout/")) == "layout\n"
    succeeds(daemon.cli("image", "import", tmp_path / "saved.tar", "example.com/saved:1"))
    digest = expected_digest(daemon)

    images = json.loads(succeeds(daemon.cli("image", "ls", "--json")))
    imported = {image["name"]: image["digest"] for image in images if not image["built_in"]}
    assert imported == dict.fromkeys(["example.com/saved:1", "flat", "layout", "task-1.2"], digest)
    assert re.search(rf"^layout +{digest[:12]} ", succeeds(daemon.cli("image", "ls")), re.M)
    shown = json.loads(succeeds(daemon.cli("image", "inspect", "example.com/saved:1")))
    assert shown["config"]["env"] == [f"BUILT_FOR={oci.ARCHITECTURE}"]
    succeeds(daemon.cli("image", "rm", *imported))
    assert succeeds(daemon.cli("image", "ls", "-q")).split() == BUILT_IN_IMAGES


def test_an_archive_gets_its_own_tags_as_well_unless_it_is_given_a_name(daemon, archive, tmp_path):
    saved = tmp_path / "saved.tar"
    copy = (
        "--additional-tag",
        "example.com/b:2",
        f"oci-archive:{archive}",
        f"docker-archive:{saved}:a:1",
    )
    subprocess.run(["skopeo", "copy", "-q", *copy], check=True)

    def names_after(*arguments, **options):
        first = succeeds(daemon.cli(*arguments, **options)).strip()
        names = set(succeeds(daemon.cli("images", "-q")).split()) - set(BUILT_IN_IMAGES)
        succeeds(daemon.cli("rmi", *names))
        assert first in names
        return names

    assert names_after("image", "import", saved) == {"saved", "a:1", "example.com/b:2"}
    assert names_after("load", input=saved.read_bytes()) == {"a:1", "example.com/b:2"}
    assert names_after("image", "import", saved, "mine") == {"mine"}
    saved.unlink()
    copy = f"oci-archive:{archive}", f"docker-archive:{saved}:default:latest"
    subprocess.run(["skopeo", "copy", "-q", *copy], check=True)
    assert b"tag default is left to the built-in" in daemon.cli("load", "-q", "-i", saved).stderr
    assert daemon.request("GET", "/v1/images/default").expect(200)["built_in"]
    assert b"has no tag, so give" in daemon.cli("load", input=archive.read_bytes()).stderr


def test_mistakes_are_named(daemon, tmp_path):
    hostile = oci.tar(entry("\033[2J", hardlink="missing"))
    for arguments, cause in [
        (["import", "-", "task"], b'"\\x1b[2J": it is a hard link'),
        (["import", tmp_path / "absent"], b"no such file"),
        (["import", tmp_path, "task"], b"no OCI layout"),
        (["rm", "absent"], b'no image "absent"'),
    ]:
        result = daemon.cli("image", *arguments, input=hostile)
        assert result.returncode == 1 and cause in result.stderr, result.stderr


@pytest.fixture
def registry(tmp_path):
    with running_registry(tmp_path) as address:
        yield address


def test_pull_uses_skopeos_login_and_shows_progress(
    daemon, archive, registry, tmp_path, monkeypatch
):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(tmp_path / "logins.json"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    reference = f"{registry}/team/task:v1"
    push = [
        "skopeo",
        "copy",
        "-q",
        "--all",
        "--dest-tls-verify=false",
        "--dest-creds=reader:secret",
    ]
    subprocess.run([*push, f"oci-archive:{archive}", f"docker://{reference}"], check=True)

    refused = daemon.cli("image", "pull", "--insecure", reference)
    assert refused.returncode == 1 and b"skopeo login" in refused.stderr
    login = ["skopeo", "login", "--tls-verify=false", "-u", "reader", "-p", "secret", registry]
    subprocess.run(login, check=True)
    assert b"HTTPS" in daemon.cli("image", "pull", reference).stderr

    pulled = daemon.cli("image", "pull", "--insecure", reference)
    assert succeeds(pulled) == f"{reference}\n"
    assert b"Copying blob" in pulled.stderr
    image = json.loads(succeeds(daemon.cli("image", "inspect", reference)))
    assert image["digest"] == expected_digest(daemon)
    assert image["config"]["env"] == [f"BUILT_FOR={oci.ARCHITECTURE}"]
    assert list(scratch.iterdir()) == []


def test_an_interrupted_pull_ends_skopeo_and_leaves_nothing(daemon, tmp_path, monkeypatch):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(TIMEOUT_S)
        reference = f"127.0.0.1:{silent.getsockname()[1]}/task"
        pull = subprocess.Popen([CLOCHE, "image", "pull", "--socket", daemon.socket, reference])
        with silent.accept()[0]:
            (skopeo,) = Path(f"/proc/{pull.pid}/task/{pull.pid}/children").read_text().split()
            assert list(scratch.iterdir())
            pull.send_signal(signal.SIGINT)
            assert pull.wait(TIMEOUT_S) == 128 + signal.SIGINT
    assert not process_exists(skopeo)
    assert list(scratch.iterdir()) == []
