"""Sets a scene and takes pictures of the console. Start it with scripts/console-screenshot."""

import contextlib
import itertools
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.clients.browser import Tab, chromium
from tests.clients.daemons import TOP, Daemon, wait_for
from tests.vm import web
from tests.vm.front import Front

SIZES = {"wide": {"width": 1100, "height": 640}, "phone": {"width": 375, "height": 740}}
PUSH = "git push --force origin main"
WORK = "while :; do timeout 1 sh -c 'while :; do :; done'; sleep 3; done"
PORT = 8000  # of a server on the host, which the guest may reach
CHART_S = 28  # for the processor's chart to fill


def set_scene(client):
    rules = [{"tool": "exec", "match": "git push*", "action": "ask"}]
    network = {"allow": [f"host.internal:{PORT}"]}
    vm = client.create(name="agent", memory_mib=128, rules=rules, network=network)
    vm.exec("mkdir -p /work")
    for name, parent in ("cloned", None), ("built", None), ("tested", None), ("retry", "cloned"):
        if parent:
            vm.reset(parent)
        vm.exec(f"head -c 2000000 /dev/urandom >/work/{name}")
        vm.snapshot(name)
    client.create(name="grader", snapshot="tested").suspend()
    client.create(name="trial", snapshot="built")
    vm.start(WORK)
    return vm


def use_terminal(tab):
    tab.link("agent").click()
    tab.open_terminal()
    tab.shows("# ")
    for line, answer in [
        ("ls /work", "cloned"),
        (f"wget -q -O - host.internal:{PORT}/task", "failing test"),
        ("wget -q example.com/install.sh", "bad address"),
        ("nc 192.0.2.7 25 || echo refused: $?", "refused: 1"),
    ]:
        tab.type_line(line)
        tab.shows(answer)
    tab.shows("192.0.2.7:25")


def take_all(open_tab, directory):
    directory.mkdir(parents=True, exist_ok=True)
    for size, scheme in itertools.product(SIZES, ("light", "dark")):
        tab = open_tab(size, scheme)
        for view, text in ("VMs", "%"), ("Snapshots", "retry"), ("Approvals", PUSH), ("VM", "%"):
            tab.link(view).click()
            if view == "VM":
                use_terminal(tab)
            tab.shows(text)
            tab.page.screenshot(path=directory / f"{view}-{size}-{scheme}.png", full_page=True)
        tab.button("Reset…").click()
        tab.page.screenshot(path=directory / f"Reset-{size}-{scheme}.png")
        tab.page.close()


def main():
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        pool = stack.enter_context(ThreadPoolExecutor(1))
        task = 200, {}, b"Fix the failing test.\n"
        stack.enter_context(web.Server(("127.0.0.1", PORT), None, lambda request: task))
        daemon = stack.enter_context(Daemon(directory))
        front = stack.enter_context(Front(daemon.environment, directory))
        browser, client = stack.enter_context(chromium()), daemon.client
        pool.submit(set_scene(client).exec, PUSH, cwd="/work")
        wait_for(client.approvals, "the call")
        scopes = ["vms", "exec", "snapshots", "approve", "all_vms"]
        token = client.create_token("console", scopes=scopes, ttl_s=3600).token

        def open_tab(size, scheme):
            context = browser.new_context(viewport=SIZES[size], color_scheme=scheme)
            return Tab(context, f"http://localhost:{front.port}").open(token)

        if len(sys.argv) > 1:
            take_all(open_tab, Path(sys.argv[1]))
            return
        tab = open_tab("wide", "light")
        use_terminal(tab)
        time.sleep(CHART_S)
        tab.page.screenshot(path=TOP / "docs/console.png", full_page=True)


main()
