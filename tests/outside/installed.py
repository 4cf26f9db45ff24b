"""An ordinary user of an installed copy, who sees neither the checkout nor the cache."""

import os
import shlex
import subprocess

from machine import TIMEOUT_S, TOP

NOBODY = 65534
CACHE = (TOP / "build/share/kernel").resolve().parents[1]


def output(*argv, **options):
    result = subprocess.run(
        argv, input="", capture_output=True, text=True, timeout=TIMEOUT_S, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def as_stranger(home, *argv):
    """A command line for that user. Their /run is home/run: no daemon of the machine is there.

    Their network is a loopback of its own.
    """
    hide = f"ip link set lo up; mount --bind {home}/run /run; " + "".join(
        f"mount -t tmpfs hidden {shlex.quote(str(path))}; "
        for path in sorted((TOP, CACHE), reverse=True)
    )
    if os.geteuid() == 0:
        enter = ["unshare", "--mount", "--net"]
        drop = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    else:
        enter = ["unshare", "--mount", "--net", "--map-current-user", "--keep-caps"]
        drop = ["setpriv", "--inh-caps=-all", "--ambient-caps=-all"]
    bare = ["env", "-i", "-C", home, "PATH=/usr/bin:/bin", f"HOME={home}", f"TMPDIR={home}"]
    return [*enter, "sh", "-ec", hide + 'exec "$@"', "-", *drop, *bare, *argv]
