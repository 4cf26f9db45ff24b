"""The examples of the manual's pages, taken from each page. See tests/manual.py."""

import sys

import pytest

from tests import manual
from tests.clients.daemons import CLOCHE, TIMEOUT_S, Daemon

# tests/outside/test_readme.py has the README and the tutorial, and test_manual_fleet.py the fleet.
TASKS = ["rl.md", "harnesses.md", "agent-platform.md", "e2b.md", "operations.md"]
TOPICS = ["api.md", "damage.md", "disks.md", "files.md", "rules.md", "sharing.md", "snapshots.md"]
CLIENTS = ["cli.md", "python.md"]


@pytest.fixture(scope="module")
def shared_daemon(tmp_path_factory):
    """In place of that of the other tests, since the pages leave tokens and images behind."""
    with Daemon(tmp_path_factory.mktemp("manual")) as daemon:
        yield daemon


def follow(page, environment, directory):
    functions = f"""
        cloche() {{ {CLOCHE} "$@"; }}
        python() {{ {sys.executable} "$@"; }}
        inspect() {{ python -m inspect_ai._cli.main "$@"; }}
    """
    with manual.Reader(["bash"], directory, TIMEOUT_S, cwd=directory, env=environment) as reader:
        reader.follow([manual.Step(functions), *manual.steps_of(f"docs/{page}")])


@pytest.mark.parametrize("page", TASKS + TOPICS + CLIENTS)
def test_the_examples_work_as_written(page, daemon, tmp_path):
    follow(page, daemon.environment, tmp_path)
