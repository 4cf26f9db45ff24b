"""The example of the page about fleets."""

import os

from tests.clients.test_manual import follow


def test_the_example_leaves_every_vm_on_the_other_host(fleet, tmp_path):
    first, second = fleet.add(), fleet.add()
    follow("fleet.md", {**os.environ, **first.variables}, tmp_path)
    assert [vm["state"] for vm in second.list()] == ["running"] * 5
    assert [snapshot["name"] for snapshot in second.list("snapshots")] == ["clean"]
