"""Someone at a browser, who finds things by the words on the page."""

import re

from tests.serving import PATIENCE_S

REPORT_VIOLATIONS = "addEventListener('securitypolicyviolation', (e) => console.error(`CSP: ${e.violatedDirective}`))"


class Person:
    def __init__(self, page):
        self.page, self.complaints = page, []
        page.set_default_timeout(PATIENCE_S * 1000)
        page.add_init_script(REPORT_VIOLATIONS)
        page.on("console", lambda message: message.type == "error" and self.complaints.append(message.text))
        page.on("pageerror", lambda error: self.complaints.append(str(error)))
        page.on("dialog", lambda dialog: dialog.accept())

    def sign_in(self, username, password):
        self.page.goto("/")
        self.fill({"Username": username, "Password": password}, "Sign in")

    def go(self, section, *links):
        """Through the side navigation, and then along these links."""
        self.page.get_by_role("navigation", name="Main").get_by_role("link", name=section).click()
        self.follow(*links)

    def follow(self, *links):
        for link in links:
            self.page.wait_for_load_state()
            self.page.get_by_role("main").get_by_role("link", name=link).first.click()
        self.page.wait_for_load_state()

    def fill(self, values, button=None):
        for label, value in values.items():
            control = self.page.get_by_label(label, exact=True).first
            if isinstance(value, bool):
                control.set_checked(value)
            elif control.evaluate("(element) => element.tagName") == "SELECT":
                control.select_option(str(value))
            else:
                control.fill(str(value))
        if button:
            self.press(button)

    def press(self, button):
        with self.page.expect_navigation():
            self.page.get_by_role("button", name=button, exact=True).click()

    def sees(self, text, within="main"):
        """Waits for it, as a live part brings it."""
        from playwright.sync_api import expect

        words = re.compile(r"\s*".join(map(re.escape, text.split())))
        expect(self.page.locator(within)).to_contain_text(words)

    def read(self, selector):
        return self.page.locator(selector).first.inner_text()
