"""The README's session, run as it is written."""

import json
import os
import re
import subprocess
from pathlib import Path

TOP = Path(__file__).resolve().parents[2]


def test_the_curl_session_works_as_written(tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", (TOP / "README.md").read_text(), re.DOTALL)
    [session] = [block for block in blocks if "curl" in block]
    output = subprocess.check_output(
        ["timeout", "600", "bash", "-ec", session],
        cwd=TOP,
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stdin=subprocess.DEVNULL,
    )
    info, vm, written, snapshot, removed, reset, read, forks = map(json.loads, output.splitlines())
    assert info["accelerator"] in ("kvm", "emulated")
    assert (written["exit_code"], removed["exit_code"]) == (0, 0)
    assert (reset["id"], reset["snapshot"]) == (vm["id"], snapshot["id"])
    assert read["stdout"] == "precious\n"
    assert [copy["state"] for copy in forks["vms"]] == ["running"] * 2
