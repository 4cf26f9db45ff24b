"""Chromium, and a tab that notes whatever the console must never do."""

import contextlib
import shutil
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

from tests.clients.daemons import TIMEOUT_S

DESKTOP = {"width": 1100, "height": 800}
PHONE = {"width": 320, "height": 640}
TAB_STOPS_MAX = 100


@contextlib.contextmanager
def chromium():
    program = shutil.which("chromium")
    assert program, "install Chromium"
    expect.set_options(timeout=TIMEOUT_S * 1000 // 4)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=["--disable-gpu"]) as browser,
    ):
        yield browser


class Tab:
    """`faults` has script errors, breaches of the page's policy, and requests to other origins."""

    def __init__(self, context, origin):
        self.page, self.origin = context.new_page(), origin
        self.faults, self.urls = [], []
        self.page.on("pageerror", lambda error: self.faults.append(error.stack))
        self.page.on("console", self._note_message)
        self.page.on("request", lambda request: self._note_url(request.url))
        self.page.on("websocket", lambda socket: self._note_url(socket.url))

    def _note_message(self, message):
        """Chromium also logs each answer that is an error, and those the page handles."""
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def _note_url(self, url):
        self.urls.append(url.partition("#")[0])
        if urlsplit(url).netloc != urlsplit(self.origin).netloc:
            self.faults.append(f"a request for {url}")

    def open(self, token=None):
        self.page.goto(f"{self.origin}/console/" + (f"#token={token}" if token else ""))
        return self

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def link(self, name):
        return self.page.get_by_role("link", name=name).first

    def row(self, text):
        return self.page.locator("tbody tr, li").filter(has_text=text)

    def shows(self, text):
        expect(self.page.locator("body")).to_contain_text(text, use_inner_text=True)

    def confirm(self, verb):
        dialog = self.page.get_by_role("dialog")
        dialog.get_by_role("button", name=verb, exact=True).click()
        expect(dialog).to_have_count(0)

    def open_terminal(self):
        self.button("Open terminal").click()
        self.shows("moves the focus out")

    def type_line(self, line):
        self.page.keyboard.insert_text(line)
        self.page.keyboard.press("Enter")

    def press_by_keyboard(self, target):
        expect(target).to_be_visible()
        for _ in range(TAB_STOPS_MAX):
            if target.evaluate("target => target === document.activeElement"):
                return self.page.keyboard.press("Enter")
            self.page.keyboard.press("Tab")
        raise AssertionError(f"Tab does not reach {target}")

    def overflow(self):
        """By how many pixels the page is wider than its window."""
        return self.page.evaluate("document.documentElement.scrollWidth - innerWidth")
