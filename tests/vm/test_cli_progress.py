"""Long transfers show their progress on a terminal, and nowhere else."""

import contextlib
import os
import pty
import re
import select
import subprocess

from tests import oci
from tests.vm.callers import SMALL
from tests.vm.cloche import CLOCHE, TIMEOUT_S
from tests.vm.test_cli import succeed

CLEAR_LINE = "\r\033[K"


@contextlib.contextmanager
def watched(daemon, *arguments):
    """The process, and a function that reads its terminal until a pattern has appeared."""
    screen, terminal = pty.openpty()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": terminal}
    shown = ""

    def await_text(pattern):
        nonlocal shown
        while not re.search(pattern, shown):
            assert select.select([screen], [], [], TIMEOUT_S)[0], shown
            shown += os.read(screen, 4096).decode()

    with (
        open(screen),
        subprocess.Popen(
            [CLOCHE, *arguments], env=os.environ | daemon.variables, **pipes
        ) as process,
    ):
        os.close(terminal)
        yield process, await_text
        process.communicate(timeout=TIMEOUT_S)
        assert process.returncode == 0
        await_text(re.escape(CLEAR_LINE) + r"\Z")


def test_an_import_counts_what_it_has_sent(daemon, tmp_path):
    archive = oci.tar(oci.entry("noise", os.urandom(3 << 20)))
    with watched(daemon, "import", "-", "noise") as (process, await_text):
        process.stdin.write(archive[: 2 << 20])
        process.stdin.flush()
        await_text(r"Sending: 2(\.0)? MiB, \d+ s")
        process.stdin.write(archive[2 << 20 :])
    (tmp_path / "noise.tar").write_bytes(archive)
    with watched(daemon, "import", tmp_path / "noise.tar") as (_, await_text):
        await_text(r"Sending: .* of 3(\.0)? MiB \(\d+%\)|Unpacking \(3(\.0)? MiB sent\)")
    assert succeed(daemon, "import", tmp_path / "noise.tar") == "noise\n"
    succeed(daemon, "rmi", "noise")


def test_an_export_counts_what_it_has_written(daemon):
    vm = daemon.create(**SMALL)
    vm.run("head -c 3000000 /dev/urandom > /noise")
    with watched(daemon, "snapshot", "export", vm.snapshot()["id"]) as (process, await_text):
        assert len(process.stdout.read(2 << 20)) == 2 << 20
        await_text(r"Exporting: 2(\.\d)? MiB, \d+ s")
