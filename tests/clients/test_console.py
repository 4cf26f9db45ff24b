"""The web console, in Chromium."""

import contextlib
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

import cloche
from tests.clients.browser import PHONE
from tests.clients.daemons import SMALL, Daemon, wait_for
from tests.vm.front import Front

SCOPES = ["vms", "exec", "snapshots", "approve", "all_vms"]
ASK = [{"tool": "exec", "match": "echo*", "action": "ask"}]
LOST = {"error": {"code": "events_lost", "message": "the events are not kept"}}
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def token(client):
    return client.create_token(scopes=SCOPES)


@pytest.fixture
def tab(new_tab, front):
    return new_tab(front)


@pytest.fixture
def ask(client):
    """Starts a command that waits for approval, and gives its future."""

    def start(vm, command, **options):
        before = len(client.approvals())
        future = pool.submit(vm.exec, command, **options)
        wait_for(lambda: len(client.approvals()) > before, "the call")
        return future

    with ThreadPoolExecutor(32) as pool:
        yield start
        for approval in client.approvals():
            client.answer(approval, approve=False)


def test_it_asks_for_a_token_keeps_it_out_of_urls_and_says_why_it_has_ended(tab, client, token):
    page = tab.open().page
    narrow = client.create(**SMALL).narrow_token()
    for wrong, words in [
        ("two words", "not a token"),
        ("cloche_0", "not known here"),
        (narrow, "a narrow token cannot"),
        (client.create_token(scopes=["metrics"]).token, "needs the scope"),
    ]:
        page.get_by_label("Token").fill(wrong)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(words)
    tab.open(token.token).shows("1 VM, 1 running")
    assert page.url == f"{tab.origin}/console/"
    page.reload()
    tab.shows("1 VM, 1 running")
    assert not [url for url in tab.urls if token.token in url] and page.context.cookies() == []

    client.revoke_token(token)
    expect(page.get_by_role("alert")).to_contain_text("revoked")
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0
    expiring = client.create_token()
    tab.open(expiring.token).shows("No VMs yet")
    client.renew_token(expiring, 1)
    expect(page.get_by_role("alert")).to_contain_text("expired")


def test_a_token_sees_only_its_own_and_is_told_which_scope_it_lacks(tab, client):
    given, _ = client.create(name="given", **SMALL), client.create(name="other", **SMALL)
    tab.open(client.create_token(vm=given.id, scopes=["files"]).token).shows("1 VM")
    tab.link("given").click()
    tab.shows("cannot open a terminal: it lacks the scope “exec”")
    tab.shows("cannot read the network log: it lacks the scope “vms”")
    expect(tab.page.locator("main button")).to_have_count(0)
    for view, scope in ("Snapshots", "snapshots"), ("Approvals", "approve"):
        tab.link(view).click()
        tab.shows(f"lacks the scope “{scope}”")
    tab.button("Sign out").click()
    tab.shows("paste a token")


@pytest.mark.kvm_too
def test_the_list_follows_events_and_shows_live_use(tab, client, token):
    tab.open(token.token).shows("No VMs yet")
    vm = client.create(name="task", **SMALL)
    row = tab.row("task")
    expect(row.locator(".processor")).to_have_text(re.compile(r"\d+%"))
    expect(row.locator(".memory")).to_have_text(re.compile(r"[\d.]+ [KM]iB of 64 MiB"))
    tab.link("task").focus()
    for change, state in (vm.pause, "paused"), (vm.resume, "running"), (vm.suspend, "suspended"):
        change()
        expect(row.locator(".badge")).to_have_text(state)
    expect(tab.link("task")).to_be_focused()
    expect(row.locator(".memory")).to_have_text("–")  # noqa: RUF001
    vm.destroy()
    tab.shows("No VMs yet")


@pytest.mark.kvm
@pytest.mark.slow
def test_the_gauges_follow_what_a_guest_does(tab, client, token):
    vm = client.create(name="task", memory_mib=256)
    page = tab.open(token.token).page
    expect(page.locator(".processor")).to_have_text(re.compile(r"^\d%$"))
    expect(page.locator(".memory")).to_have_text(re.compile(r"^\d\d?(\.\d)? MiB"))
    vm.start("head -c 100000000 /dev/zero >/dev/shm/filler; while :; do :; done")
    expect(page.locator(".memory")).to_have_text(re.compile(r"^1\d\d MiB of 256 MiB$"))
    expect(page.locator(".processor")).to_have_text(re.compile(r"^\d{2,}%$"))


def test_an_open_console_lets_vms_sleep_and_adds_nothing_to_the_audit_log(tab, client, token):
    vm = client.create(name="task", **SMALL)
    tab.open(token.token).link("task").click()
    tab.shows("has not tried to reach any host")
    before = list(client.audit(actor=token.id, type="call"))
    vm.update(idle_s=2)
    tab.shows("suspended idle")
    expect(tab.page.locator(".memory")).to_have_text("–")  # noqa: RUF001
    assert list(client.audit(actor=token.id, type="call")) == before
    tab.page.reload()
    tab.shows("has not tried to reach any host")
    assert vm.refresh().state == "suspended"


def test_the_tree_shows_descent_and_forks_and_resets(tab, client, token):
    vm = client.create(name="task", **SMALL)
    for name, parent in ("base", None), ("long", None), ("longer", None), ("side", "base"):
        if parent:
            vm.reset(parent)
        vm.write("/step", name)
        vm.snapshot(name)
    tab.open(token.token).link("Snapshots").click()
    names = tab.page.locator("li strong")
    expect(names).to_have_text(["base", "side", "long", "longer"])
    assert [row.locator(".lane").count() for row in tab.row("").all()] == [0, 1, 0, 0]

    tab.button("Reset a VM to longer").click()
    tab.confirm("Cancel")
    assert vm.read("/step") == b"side"
    tab.button("Reset a VM to longer").click()
    tab.confirm("Reset")
    assert vm.read("/step") == b"longer"
    expect(tab.row("longer").get_by_role("link")).to_have_text(["task"])

    tab.button("Fork side").click()
    tab.page.get_by_label("Copies").fill("2")
    tab.confirm("Fork")
    expect(tab.row("side").get_by_role("link")).to_have_count(2)
    copies = [each for each in client.vms() if each.id != vm.id]
    assert [each.read("/step") for each in copies] == [b"side"] * 2
    tab.button("Reset a VM to base").click()
    tab.page.get_by_role("combobox").select_option(copies[1].id)
    tab.confirm("Reset")
    assert [each.read("/step") for each in copies] == [b"side", b"base"]
    client.delete_snapshot("long")
    expect(tab.row("longer")).to_contain_text("child of base")


def test_a_refusal_is_shown_in_its_dialog(tab, client):
    tenant = client.create_token(quota={"vms": 1})
    with cloche.Client(token=tenant.token) as own:
        own.create(name="task", **SMALL)
    tab.open(tenant.token).link("task").click()
    tab.button("Snapshot…").click()
    tab.page.get_by_label("Name").fill("base")
    tab.confirm("Take snapshot")
    assert [each.name for each in client.snapshots()] == ["base"]
    tab.button("Fork…").click()
    tab.button("Fork").click()
    expect(tab.page.get_by_role("alert")).to_contain_text("quota is 1")


@pytest.mark.kvm_too
def test_the_terminal_runs_a_shell_and_the_network_log_shows_what_it_was_denied(tab, client, token):
    vm = client.create(name="task", **SMALL)
    tab.open(token.token).link("task").click()
    tab.open_terminal()
    tab.type_line("echo $((6 * 7))é; stty size >/wide; nc 192.0.2.7 25")
    tab.shows("42é")
    expect(tab.row("192.0.2.7:25").locator(".badge")).to_have_text("denied")
    tab.page.set_viewport_size(PHONE)
    wide = vm.read("/wide").decode()
    tab.type_line(f'while [ "$(stty size)" = "{wide.strip()}" ]; do sleep 0.1; done; exit 3')
    tab.shows("ended with the code 3")
    vm.update(rules=[{"tool": "terminal", "action": "deny"}])
    tab.button("Open terminal").click()
    expect(tab.page.locator("section [role=status]")).to_contain_text(re.compile("closed: .*rule"))


def test_the_terminal_shows_the_end_of_a_flood_and_makes_no_markup_of_it(tab, client, token):
    vm = client.create(name="task", **SMALL)
    vm.write("/end", f"\n\x1b]0;a title\x07{MARKUP}")
    tab.page.clock.install(time=0)
    tab.open(token.token).link("task").click()
    tab.open_terminal()
    # xterm.js draws from timers, so it now falls behind.
    tab.page.clock.pause_at(3600)
    tab.type_line(f"yes {'y' * 200} | head -c 5000000; cat /end; exit")
    tab.shows("The shell has ended")
    tab.page.clock.resume()
    tab.shows(MARKUP)
    expect(tab.page.locator(".screen")).not_to_contain_text("dropped")
    expect(tab.page.locator("main img")).to_have_count(0)
    expect(tab.page).to_have_title("Cloche")


def test_the_network_log_can_show_only_what_was_denied(tab, client, token):
    vm = client.create(name="task", network={"allow": ["192.0.2.8:80"]}, **SMALL)
    vm.exec("nc 192.0.2.7 25; nc 192.0.2.7 25; nc -w 1 192.0.2.8 80")
    tab.open(token.token).link("task").click()
    tab.shows("1 of 2 denied")
    tab.page.get_by_label("Only denied").check()
    expect(tab.row("")).to_have_text([re.compile(r"192\.0\.2\.7:25denied.*2\u00d7")])


def test_approvals_come_by_events_are_answered_and_stay_in_place(tab, client, ask):
    vm = client.create(name="task", rules=ASK, **SMALL)
    page = tab.open(client.create_token(scopes=["approve"]).token).page
    tab.shows("No call waits")
    cards, held = page.get_by_role("article"), []
    for word in "one", "two", "three":
        held.append(ask(vm, f"echo {word}", env={"WORD": word}))
        expect(cards.last).to_contain_text(f'env{{"WORD":"{word}"}}')
    expect(page).to_have_title("(3) Cloche")
    tops = "cards => cards.map(card => card.offsetTop)"
    before = cards.evaluate_all(tops)

    cards.nth(0).get_by_role("button", name="Approve").click()
    assert held[0].result().stdout == "one\n"
    cards.nth(1).get_by_label("Reason").fill("not today")
    cards.nth(1).get_by_role("button", name="Deny").click()
    with pytest.raises(cloche.DeniedByRule, match="not today"):
        held[1].result()
    client.answer(*client.approvals(), approve=False)
    expect(cards.get_by_role("status")).to_have_text(["approved", "denied", "It waits no longer."])
    assert cards.evaluate_all(tops) == before
    tab.button("Clear answered").click()
    expect(cards).to_have_count(0)


def test_a_call_is_shown_whole_and_as_text_or_cannot_be_approved(tab, client, token, ask):
    vm = client.create(name="task", rules=ASK, **SMALL)
    page = tab.open(token.token).page
    tab.link("Approvals").click()
    padding = "x" * 20_000  # beyond what a list has of it
    ask(vm, f"echo {MARKUP} \u202eab\u200b\x1b[2K\r\u0430\n{padding} end", env={"A": MARKUP})
    marked = "U+202EabU+200B U+001B[2KU+000D\u0430↵"
    expect(page.locator("pre")).to_have_text(f"echo {MARKUP} {marked} {padding} end")
    expect(page.locator("pre u")).to_have_text("\u0430")
    expect(page.locator("main img")).to_have_count(0)
    for stdin, shown in ("\ufeffrm -r /é", "stdinU+FEFFrm -r /é"), (b"\xff", "stdin/w=="):
        ask(vm, "echo | sh", stdin=stdin)
        expect(page.get_by_role("article").last).to_contain_text(shown)
    ask(vm, "echo", stdin="x" * 200_000)
    large = page.get_by_role("article").filter(has_text="cannot be shown whole")
    expect(large.get_by_role("button", name="Approve")).to_be_disabled()
    expect(large.get_by_role("button", name="Deny")).to_be_enabled()


def test_all_of_it_works_by_keyboard_at_a_phones_width(new_tab, front, client, token, ask):
    name = "n" * 63
    vm = client.create(name=name, rules=ASK, **SMALL)
    vm.exec("nc 192.0.2.7 25")
    held = ask(vm, f"echo {'w' * 200}")
    tab = new_tab(front, viewport=PHONE).open()
    expect(tab.page.get_by_label("Token")).to_be_focused()
    tab.type_line(token.token)

    def press(*targets):
        for target in targets:
            expect(target).to_be_visible()
            assert tab.overflow() <= 0, target
            tab.press_by_keyboard(target)

    press(tab.link(name), tab.button("Open terminal"))
    tab.shows("moves the focus out")
    tab.type_line("touch /typed; expr 6000 + 7")
    tab.shows("6007")
    tab.shows("192.0.2.7:25")
    tab.page.keyboard.press("Control+]")
    tab.page.keyboard.press("Tab")
    expect(tab.page.get_by_label("Only denied")).to_be_focused()
    press(tab.page.get_by_role("group", name="Terminal"))
    tab.type_line("expr 7000 + 8")
    tab.shows("7008")
    tab.page.keyboard.press("Control+]")
    press(tab.button("Close terminal"), tab.button("Snapshot…"), tab.button("Take snapshot"))
    tab.shows("Took the snapshot")
    press(tab.link("Approvals"), tab.button("Approve"))
    assert held.result().exit_code == 0
    vm.write("/later", "")
    [snapshot] = client.snapshots()
    press(tab.link("Snapshots"), tab.button(f"Reset a VM to {snapshot.id}"))
    expect(tab.button("Cancel")).to_be_focused()
    press(tab.button("Reset"))
    expect(tab.page.get_by_role("dialog")).to_have_count(0)
    assert vm.exec("ls /typed /later").stdout == "/typed\n"
    press(tab.link("VMs"), tab.link(name), tab.button("Fork…"), tab.button("Fork"))
    tab.shows("Started 1 VM.")


def test_a_guests_page_has_another_origin_and_no_hold_on_the_console(new_tab, front, client, token):
    vm = client.create(**SMALL)
    vm.exec("mkdir /www; echo '<h1>guest</h1>' >/www/index.html; httpd -p 3000 -h /www").check()
    vm.share(3000, public=True)
    tab = new_tab(front).open(token.token)
    tab.shows("1 VM")
    # In the console's own tab, whose session storage has the token.
    tab.page.goto(f"http://3000-{vm.id}.localhost:{front.port}/")
    tab.shows("guest")
    console = f"{tab.origin}/console/"
    assert tab.page.evaluate("sessionStorage.length") == 0
    read = "url => fetch(url).then(() => 'read', () => 'refused')"
    assert tab.page.evaluate(read, console) == "refused"
    with tab.page.expect_console_message(lambda message: "frame-ancestors" in message.text):
        frame = (
            "src => document.body.append(Object.assign(document.createElement('iframe'), {src}))"
        )
        tab.page.evaluate(frame, console)
    with tab.page.context.expect_page() as opened:
        tab.page.evaluate("url => { window.other = open(url) }", console)
    expect(opened.value).to_have_title("Cloche")
    assert opened.value.evaluate("window.opener") is None
    wait_for(lambda: tab.page.evaluate("window.other.closed"), "the guest to lose the window")
    tab.faults.clear()  # they are the guest's


def test_it_says_that_the_daemon_is_gone_and_catches_up_with_what_it_missed(new_tab, tmp_path):
    with contextlib.ExitStack() as stack:
        with Daemon(tmp_path) as first:
            tab = new_tab(stack.enter_context(Front(first.environment, tmp_path)))
            first.client.create(name="before", **SMALL)
            tab.open(first.client.create_token(scopes=SCOPES).token).shows("before")
        tab.shows("Not live")
        tab.page.route("**/v1/events", lambda route: route.fulfill(status=410, json=LOST))
        second = stack.enter_context(Daemon(tmp_path))
        second.client.create(name="after", **SMALL)
        tab.shows("Not live: the events are not kept")
        tab.page.unroute("**/v1/events")
        expect(tab.row("").get_by_role("link")).to_have_text(["after"])
        expect(tab.page.locator("#trouble")).to_be_empty()


def test_long_lists_are_paged_and_only_the_shown_vms_are_measured(tab, client, token):
    """The lists are made up from a real VM and snapshot, since 2,000 would take minutes."""
    vm = client.create(**SMALL)
    models = {"vms": vm.info.raw, "snapshots": vm.snapshot().raw}

    def answer(route):
        kind, _, after = route.request.url.partition("/v1/")[2].partition("?after=")
        prefix = models[kind]["id"].partition("-")[0]
        items = [
            {"id": f"{prefix}-{n:04}", "parent": f"{prefix}-{n - 1:04}", "image": MARKUP}
            for n in (range(1000, 2000) if after else range(1000))
        ]
        page = {kind: [models[kind] | item for item in items], "next": None if after else "more"}
        route.fulfill(body=json.dumps(page))

    page = tab.page
    page.route(re.compile(r"/v1/(vms|snapshots)(\?|$)"), answer)
    with page.expect_request("**/v1/usage*") as usage:
        tab.open(token.token).shows("2000 VMs")
    assert re.findall(r"vm-\d+", usage.value.url) == [f"vm-{n:04}" for n in range(50)]
    expect(tab.row(MARKUP)).to_have_count(50)
    tab.button("Next").click()
    expect(tab.row("").first).to_contain_text("vm-0050")
    with page.expect_request("**/v1/usage*vms=vm-1999"):
        page.get_by_label("Filter VMs").fill("vm-1999")
    expect(tab.row("")).to_have_count(1)
    tab.link("Snapshots").click()
    tab.shows("2000 snapshots")
    expect(tab.row("")).to_have_count(50)
    expect(page.locator(".lane")).to_have_count(0)
