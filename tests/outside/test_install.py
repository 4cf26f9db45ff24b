"""Installed copies, used by an ordinary user who sees neither the checkout nor the cache."""

import json
import os
import pty
import re
import select
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from installed import as_stranger, output
from machine import CLOCHE, TIMEOUT_S, TOP, wait_until

MIB = 1 << 20


@pytest.fixture(scope="module")
def prefix(shelf):
    """What `meson install` makes, moved to a place that it was not made for."""
    output("meson", "install", "-C", TOP / "build", "--destdir", shelf / "stage", umask=0o077)
    (program,) = (shelf / "stage").glob("**/bin/cloche")
    return program.parents[1].rename(shelf / "some where")


def verbs_in_help(*words):
    listed = output(CLOCHE, *words, "--help").partition("\nCommands:\n")[2].partition("\n\n")[0]
    return [line.split()[0] for line in listed.splitlines()]


def flags_in_help(*words):
    return re.findall(r"^  (?:-\w,|   ) (--[\w-]+)", output(CLOCHE, *words, "--help"), re.MULTILINE)


class Shell:
    """An interactive bash, on a terminal, that has read the installed completion."""

    def __init__(self, start, prefix, directory, **variables):
        self.terminal, theirs = pty.openpty()
        start(
            ["bash", "--norc", "--noprofile", "-i"],
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            cwd=directory,
            env={"PATH": f"{prefix}/bin:/usr/bin:/bin", "INPUTRC": "/dev/null", "TERM": "dumb"}
            | {"HOME": str(directory), "HISTFILE": "", "CLOCHE_SOCKET": f"{directory}/none"}
            | variables,
        )
        os.close(theirs)
        script = shlex.quote(f"{prefix}/share/bash-completion/completions/cloche")
        show = r"""'"\C-t": printf "<%s>\n" "$READLINE_LINE"; READLINE_LINE='"""
        self.type(f"source {script}; bind -x {show}; printf '<%s>\\n' ready\n")

    def type(self, keys):
        os.write(self.terminal, keys.encode())
        shown = ""
        while not (line := re.search(r"<([^<%]*)>\r\n", shown)):
            assert select.select([self.terminal], [], [], TIMEOUT_S)[0], shown
            shown += os.read(self.terminal, 4096).decode()
        return line[1]

    def offers(self, line):
        """What the line's last word can become. M-* inserts all of that."""
        result = self.type(f"{line}\x1b*\x14")
        kept = re.match(r".*[ =]", line)[0]
        assert result.startswith(kept)
        return [] if result == line else sorted(result.removeprefix(kept).split())


def test_the_package_runs_a_command_in_a_vm(unpacked, home):
    cloche = unpacked / "bin/cloche"
    assert f"complete in {unpacked}/libexec/cloche" in output(*as_stranger(home, cloche, "doctor"))
    said = output(*as_stranger(home, cloche, "run", "--accel", "emulated", "--", "uname", "-r"))
    assert said.endswith("-cloche\n")
    assert f"Linux {said.split('-')[0]}," in (unpacked / "share/doc/cloche/SOURCES.md").read_text()


def test_the_package_serves_the_console_and_credits_its_terminal(unpacked, home):
    script = f"""
        exec 3< <(exec {unpacked}/bin/cloche front --listen 127.0.0.1:8080 2>&1)
        trap 'kill $!' EXIT
        grep --quiet 'serving http' <&3
        curl --fail --silent --show-error http://localhost:8080/console/{{,xterm.js}}
    """
    page = (TOP / "api/front/console/index.html").read_text()
    xterm = (TOP / "build/api/front/console/xterm/xterm.js").read_text()
    assert output(*as_stranger(home, "bash", "-ec", script)) == page + xterm
    assert "`node-xterm=" in (unpacked / "share/doc/cloche/copyright").read_text()


@pytest.mark.slow
def test_a_moved_installation_serves_on_the_socket_of_the_unit(prefix, home, start):
    def cloche(*words):
        return output(*as_stranger(home, prefix / "bin/cloche", *words))

    def refusal(*words):
        argv = as_stranger(home, prefix / "bin/cloche", *words)
        result = subprocess.run(argv, capture_output=True, text=True, timeout=TIMEOUT_S)
        assert result.returncode == 1
        return result.stderr

    # The emulated host sees the images that are there when it starts.
    images = prefix / "libexec/cloche/share/images"
    (images / "cut.ext4.tar").write_bytes((images / "default.ext4.tar").read_bytes()[:MIB])
    (images / "cut.ext4.sha256").write_text("0" * 64)
    unit = (prefix / "lib/systemd/system/cloche.service").read_text()
    socket = re.search(r"--socket (/run/\S+)", unit)[1]
    serve = ["serve", "--accel", "emulated", "--spares", "0", "--temporary", "--socket", socket]
    daemon = start(as_stranger(home, prefix / "bin/cloche", *serve))
    wait_until(lambda: (home / socket[1:]).exists() or daemon.poll() is not None)

    built = TOP / "build/share/images/default.ext4"
    _, image = json.loads(cloche("image", "ls", "--json"))
    assert (image["name"], image["disk_mib"]) == ("default", built.stat().st_size // MIB)
    assert image["digest"] == Path(f"{built}.sha256").read_text().strip()

    cloche("create", "--name", "task")
    cloche("exec", "task", "sh", "-c", "echo precious > /work")
    cloche("snapshot", "create", "task", "clean")
    cloche("exec", "task", "rm", "/work")
    cloche("reset", "task", "clean")
    assert cloche("exec", "task", "cat", "/work") == "precious\n"
    digest = output("sha256sum", shutil.which("busybox")).split()[0]
    assert cloche("exec", "task", "sha256sum", "/usr/bin/busybox").split()[0] == digest

    shell = Shell(start, prefix, home)
    there = f"--socket {home}{socket}"
    assert shell.offers(f"cloche exec {there} t") == ["task"]
    assert shell.offers(f"cloche exec {there} task t") == []
    assert shell.offers(f"cloche reset {there} task c") == ["clean"]
    assert shell.offers(f"cloche rm {there} other t") == ["task"]
    assert shell.offers(f"cloche create {there} --image=") == ["cut", "default"]

    assert '/share/images/cut.ext4.tar": Truncated' in refusal("create", "cut")
    assert "`cloche image` pulls" in refusal("create", "debian")
    # A socket that is named is never exchanged for the system's.
    assert '"absent"' in refusal("ps", "--socket", "absent")
    daemon.terminate()
    assert daemon.wait(TIMEOUT_S) == 0


def test_the_package_is_small_self_contained_and_names_what_it_needs(package, unpacked, workspace):
    for line in output("dpkg-deb", "--contents", package).splitlines():
        assert re.match(r"(drwxr-xr-x|-rwxr-xr-x|-rw-r--r--|lrwxrwxrwx) root/root ", line)
    paths = list(unpacked.rglob("*"))
    assert all(path.resolve().is_relative_to(unpacked) for path in paths)
    assert sum(path.lstat().st_size for path in paths) < 100 * MIB
    output("dpkg-deb", "--control", package, workspace)
    output("md5sum", "--check", workspace / "md5sums", cwd=unpacked.parent)
    depends = output("dpkg-deb", "--field", package, "Depends")
    assert {"libc6", "libmicrohttpd12", "libslirp0"} <= set(re.split(r"[ ,]", depends))
    assert "qemu-system-" in output("dpkg-deb", "--field", package, "Recommends")
    unit = (unpacked / "lib/systemd/system/cloche.service").read_text()
    assert 'ExecStart="/usr/bin/cloche" serve --accel kvm' in unit


def test_the_licence_and_the_sources_are_installed(prefix):
    docs = prefix / "share/doc/cloche"
    assert "Version 2.0, January 2004" in (docs / "LICENSE").read_text()
    note = (docs / "SOURCES.md").read_text()
    busybox = output("dpkg-query", "-Wf", "${source:Version}", "busybox-static")
    assert f"`busybox={busybox}`" in note
    kernel = (prefix / "libexec/cloche/share/emulated-host/kernel").read_bytes()
    version = re.search(rb" Debian (6\.\S+) ", kernel)[1].decode()
    assert f"(= {version})" in note
    assert "CONFIG_KVM_AMD=m" in (docs / "emulated-host.config").read_text()
    assert "CONFIG_VIRTIO_MMIO=y" in (docs / "guest-kernel.config").read_text()


def test_the_package_has_the_whole_manual_and_the_examples(unpacked):
    files = [TOP / "README.md", *(TOP / "docs").rglob("*"), *(TOP / "examples").glob("*.*")]
    names = [path.relative_to(TOP) for path in files if path.is_file()]
    assert {Path("docs/reference/api.md"), Path("docs/speed.svg")} <= set(names)
    for name in names:
        assert (unpacked / "share/doc/cloche" / name).read_bytes() == (TOP / name).read_bytes()


def test_systemd_accepts_the_unit_and_finds_it_hardened(prefix, workspace):
    unit = workspace / "cloche.service"
    unit.write_text(output(TOP / "packaging/unit", prefix / "bin"))
    verify = ["systemd-analyze", "verify", "--man=no", "--recursive-errors=no", unit]
    result = subprocess.run(verify, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    output("systemd-analyze", "security", "--offline=yes", "--threshold=50", unit)


def test_each_verb_has_a_man_page_with_its_flags_and_no_warning(prefix):
    def render(name):
        page = prefix / f"share/man/man1/{name}.1"
        groff = ["groff", "-man", "-ww", "-Tutf8", "-P-cbou", page]
        result = subprocess.run(groff, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    top = render("cloche")
    assert {"run", "serve", "snapshot"} <= set(verbs_in_help())
    assert "--accel" in flags_in_help("serve")
    for verb in verbs_in_help():
        assert f"cloche-{verb}(1)" in top
        page = render(f"cloche-{verb}")
        for words in [(verb, inner) for inner in verbs_in_help(verb)] or [(verb,)]:
            assert " ".join(("cloche", *words, "[OPTIONS]")) in page
            assert set(flags_in_help(*words)) <= set(page.split())


def test_completion_offers_verbs_flags_and_files(prefix, workspace, start):
    (workspace / "project").mkdir()
    (workspace / "private.pem").touch()
    shell = Shell(start, prefix, workspace)
    assert shell.offers("cloche ") == sorted(verbs_in_help())
    assert shell.offers("cloche snapshot ") == sorted(verbs_in_help("snapshot"))
    assert shell.offers("cloche serve --") == sorted(flags_in_help("serve"))
    assert shell.type("cloche sn\tcr\t--na\t\x14") == "cloche snapshot create --name "
    assert shell.offers("cloche ls --q") == ["--quiet"]
    assert shell.offers("cloche approvals --js") == ["--json"]
    assert shell.type("cloche run -e A=b:c --workdir p\t\x14").endswith("--workdir project/")
    assert shell.offers("cloche serve --tls-key=pri") == ["private.pem"]
    assert shell.offers("cloche run --name p") == []
    assert shell.offers("cloche run ls --h") == []
    assert shell.offers("cloche nonsense --h") == []
    assert shell.offers("cloche exec ") == []
