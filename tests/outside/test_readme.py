"""Every command of the README and of the tutorial, taken from the page and run as it is written."""

import os
import shutil

import pytest
from installed import as_stranger, output
from machine import TIMEOUT_S, TOP, short_directory

from tests import manual

INSTALL = 'sudo apt install "$(scripts/package)"'

# These need the checkout, which the user of an installed copy does not see. Each has the file and
# the text that runs it. Any other command of the two pages is run here.
RUN_ELSEWHERE = {
    "scripts/quickstart": ("tests/outside/test_scripts.py", "def test_the_tour_ends_with"),
    "scripts/test": (".ci/run", "scripts/test"),
    INSTALL: ("tests/outside/test_readme.py", "def test_apt_installs_the_package"),
}

# An emulated host takes minutes for a first build.
BUILD_TIMEOUT_S = 1200


def follow(page, prefix, home, *variables, timeout_s=TIMEOUT_S):
    steps = manual.steps_of(page, every_block=True)
    bash = as_stranger(home, f"PATH={prefix}/bin:/usr/bin:/bin", *variables, "bash")
    with manual.Reader(bash, home, timeout_s) as reader:
        reader.follow(step for step in steps if step.bare not in RUN_ELSEWHERE)


def test_each_command_that_needs_the_checkout_is_run_by_something():
    shown = {step.bare for step in manual.steps_of("README.md", every_block=True)}
    for command, (file, text) in RUN_ELSEWHERE.items():
        assert command in shown
        assert text in (TOP / file).read_text()


def test_the_package_runs_the_readme(unpacked, home):
    follow("README.md", unpacked, home)


@pytest.mark.slow
def test_apt_installs_the_package_and_removes_it(workspace):
    """Into overlays of this machine's directories, which no other process sees."""
    script = f"""
        mount -t tmpfs scratch {workspace}
        mount -t tmpfs empty /run
        for name in usr etc var; do
            mkdir {workspace}/$name {workspace}/$name.work
            mount -t overlay overlay /$name \
                -o lowerdir=/$name,upperdir={workspace}/$name,workdir={workspace}/$name.work
        done
        echo 'APT::Get::Assume-Yes "1"; APT::Install-Recommends "0";' >/etc/apt/apt.conf.d/99test
        sudo() {{ "$@"; }}
        {INSTALL} >&2
        /usr/bin/cloche doctor
        apt remove cloche >&2
        test ! -e /usr/bin/cloche -a ! -e /usr/libexec/cloche
    """
    root = [] if os.geteuid() == 0 else ["sudo", "--preserve-env"]
    said = output(*root, "unshare", "--mount", "--net", "bash", "-ec", script, cwd=TOP)
    assert "complete in /usr/libexec/cloche" in said


@pytest.fixture
def with_docker(package):
    """The package, with the image that a user's first build makes from a mirror of Debian."""
    made = output(TOP / "rootfs/images/build", "docker").strip()
    with short_directory() as root:
        output("dpkg-deb", "--extract", package, root)
        images = root / "usr/libexec/cloche/share/images"
        for suffix in ".ext4", ".ext4.sha256":
            output("cp", "--sparse=always", f"{made}/image{suffix}", images / f"docker{suffix}")
        yield root / "usr"


@pytest.mark.slow
def test_the_package_and_the_wheel_run_the_tutorial(with_docker, home):
    """Of the checkout, the user has only api/python, from which pip builds the wheel."""
    shutil.copytree(TOP / "api/python", home / "api/python")
    shutil.copytree(output(TOP / "tests/build-wheels").strip(), home / "wheels")
    output("chmod", "-R", "a+rX", home / "api", home / "wheels")
    offline = "PIP_NO_INDEX=1", f"PIP_FIND_LINKS={home}/wheels"
    follow("docs/tutorial.md", with_docker, home, *offline, timeout_s=BUILD_TIMEOUT_S)
    [wheel] = home.glob("tutorial/venv/lib/*/site-packages/cloche-*.dist-info/WHEEL")
    assert "Tag: py3-none-any" in wheel.read_text()
