"""The web console, through a front for several hosts."""

import re

from playwright.sync_api import expect

from tests.clients.daemons import SMALL
from tests.vm.front import front_of


def test_it_follows_the_vms_of_all_hosts_and_names_one_that_is_gone(fleet, new_tab, tmp_path):
    first, second = fleet.add(), fleet.add(on_exit="suspend")
    token = first.token(scopes=["vms", "all_vms"]).text
    with front_of(fleet, tmp_path / "front") as front:
        tab = new_tab(front).open(token)
        tab.shows("No VMs yet")
        for host in first, second:
            host.create(**SMALL)
            expect(tab.row(host.name).locator(".processor")).to_have_text(re.compile(r"\d+%"))
        second.stop()
        tab.shows(f"These hosts do not answer, so some of this may be missing or old: {second.id}.")
        expect(tab.row(second.name).locator(".badge")).to_have_text("lost")
        expect(tab.row(first.name).locator(".badge")).to_have_text("running")
