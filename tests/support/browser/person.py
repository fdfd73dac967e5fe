"""A user at a browser, who finds links, buttons and fields by the text on the page."""

import csv
import re
import time

from tests.support.browser import inspection
from tests.support.waiting import TIMEOUT_S

REPORT_VIOLATIONS = "addEventListener('securitypolicyviolation', (e) => console.error(`CSP: ${e.violatedDirective}`))"
# Windows that nobody is looking at would take most of the server's time.
REFRESH_ONLY_IF_WATCHED = """addEventListener("htmx:beforeRequest", (event) => {
    if (event.target.id === "live" && !window.isWatched) event.preventDefault();
})"""
IMAGE = "registry.example.com/train:1"
SAVES_ON_NOTICE = {"Claim": "checkpoints", "Path": "/ckpt", "Checkpoint folder": "/ckpt", "Saves on notice": True}


def _words(text):
    return re.compile(r"\s*".join(map(re.escape, text.split())))


class Person:
    """Drives one browser window with the mouse, and collects its console errors and CSP violations."""

    def __init__(self, page):
        self.page, self.errors, self.navigation_checked = page, [], False
        page.set_default_timeout(TIMEOUT_S * 1000)
        page.add_init_script(f"{REPORT_VIOLATIONS}; {REFRESH_ONLY_IF_WATCHED}")
        page.on("console", lambda message: message.type == "error" and self.record_error(message.text))
        page.on("pageerror", self.record_error)

    def record_error(self, error):
        self.errors.append(f"{self.page.url}: {error}")

    def activate(self, control):
        control.click()

    def enter(self, control, value):
        if isinstance(value, bool):
            control.set_checked(value)
        elif control.evaluate("(element) => element.tagName") == "SELECT":
            control.select_option(str(value))
        else:
            control.fill(str(value))

    def sign_in(self, username, password):
        self.page.goto("/")
        self.fill({"Username": username, "Password": password}, "Sign in")

    def go(self, section, *links):
        """Opens a section of the side navigation, and then follows these links."""
        self._leave_by(self.page.get_by_role("navigation", name="Main").get_by_role("link", name=section))
        self.follow(*links)

    def follow(self, *links, within="main"):
        for link in links:
            self._leave_by(self.page.locator(within).get_by_role("link", name=link).first)

    def press(self, button, agrees=True):
        """Presses a button, and also confirms if the portal then asks."""
        self._leave_by(self.page.get_by_role("button", name=button, exact=True).first)
        if agrees and (yes := self.page.locator("#question [name=confirmed]")).count():
            self._leave_by(yes)

    def _leave_by(self, control):
        with self.page.expect_navigation():
            self.activate(control)

    def unfold(self, heading):
        self.activate(self.page.locator("summary", has_text=heading).first)

    def fill(self, values, button=None):
        for label, value in values.items():
            self.enter(self.page.get_by_label(label, exact=True).first, value)
        if button:
            self.press(button)

    def filter_by(self, label, value):
        self.enter(self.page.get_by_role("combobox", name=label), value)

    def submit(self, name, simulated=None, **fields):
        """Submits a job by posting the form without rendering it, and returns the address of the job's page."""
        [csrf] = [cookie["value"] for cookie in self.page.context.cookies() if cookie["name"] == "csrftoken"]
        env = "\n".join(f"SIMULATED_{key}={value}" for key, value in {"RUNTIME": "30d", **(simulated or {})}.items())
        form = {"csrfmiddlewaretoken": csrf, "name": name, "image": IMAGE, "env": env, "gpus": 1, **fields}
        answer = self.page.request.post("/jobs/new/", form=form, max_redirects=0, timeout=TIMEOUT_S * 1000)
        assert answer.status == 302, re.findall(r'class="problem".*|role="alert".*', answer.text())
        return answer.headers["location"]

    def open(self, url):
        self.page.goto(url)

    def sees(self, text, within="main"):
        """Waits until the text is on the page, letting live parts refresh meanwhile."""
        from playwright.sync_api import expect

        if not _words(text).search(self._text(within)):
            self.watch()
            expect(self.page.locator(within)).to_contain_text(_words(text))
            self.watch(False)

    def watch(self, is_watched=True):
        self.page.evaluate("(value) => { window.isWatched = value }", is_watched)

    def _text(self, within):
        return self.page.evaluate("(selector) => document.querySelector(selector)?.textContent ?? ''", within)

    def reload_until(self, text, within="main", meanwhile=lambda: None):
        """Reloads the page until it has the text, which is quicker than waiting for a live part."""
        give_up = time.monotonic() + TIMEOUT_S
        while not _words(text).search(shown := self._text(within)):
            assert time.monotonic() < give_up, f"{text!r} never came to {within}: {' '.join(shown.split())}"
            meanwhile()
            self.page.wait_for_timeout(400)
            self.page.reload()

    def sees_notification(self, text):
        self.go("Notifications")
        self.reload_until(text, "#inbox")

    def read(self, selector):
        return self.page.locator(selector).first.inner_text()

    def cells(self, selector, heading):
        """Returns the cells of the table's row that has this heading, by column."""
        table = self.page.locator(selector)
        row = table.locator("tbody tr", has=self.page.locator("th", has_text=heading)).first
        columns, cells = table.locator("thead th").all_inner_texts(), row.locator("th, td").all_inner_texts()
        return {column.strip(): cell.strip() for column, cell in zip(columns, cells, strict=True)}

    def download_csv(self):
        with self.page.expect_download() as download:
            self.activate(self.page.locator("#breakdown").get_by_role("link", name="Download CSV"))
        return list(csv.DictReader(download.value.path().read_text(encoding="utf-8-sig").splitlines()))

    def inspect(self):
        for error in inspection.faults(self.page, self.navigation_checked):
            self.record_error(error)
        self.navigation_checked = True


class KeyboardUser(Person):
    """A user without a mouse, who reaches each control with Tab and operates it with keys."""

    KEY_TOWARDS = """(target) => {
        const here = document.activeElement;
        if (here === target) return null;
        if (here.matches(".skip") && target.closest("main")) return "Enter";
        return here.compareDocumentPosition(target) & Node.DOCUMENT_POSITION_FOLLOWING ? "Tab" : "Shift+Tab";
    }"""
    MAX_KEYS = 200

    def tab_to(self, control):
        target = control.element_handle()
        for _ in range(self.MAX_KEYS):
            if not (key := target.evaluate(self.KEY_TOWARDS)):
                return
            self.page.keyboard.press(key)
        raise AssertionError(f"Tab does not reach {control}")

    def _leave_by(self, control):
        self.tab_to(control)  # first, since the skip link would pass for the navigation
        super()._leave_by(control)

    def activate(self, control):
        self.tab_to(control)
        self.page.keyboard.press("Enter")

    def enter(self, control, value):
        self.tab_to(control)
        keys = self.page.keyboard
        if isinstance(value, bool):
            if control.is_checked() != value:
                keys.press("Space")
        elif control.evaluate("(element) => element.tagName") == "SELECT":
            keys.type(str(value))
        else:
            keys.press("ControlOrMeta+a")
            keys.insert_text(str(value))
