"""A served portal, its adjustable clock, and the browser windows that have it open."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.support.browser.person import Person

DESKTOP = {"width": 1440, "height": 900}


class Clock:
    """Puts a served portal's clock ahead, through a file that clock/sitecustomize.py reads."""

    def __init__(self, file):
        self.file, self.ahead = file, timedelta()
        self.settings = {"PYTHONPATH": str(Path(__file__).with_name("clock")), "FAIRWAY_TEST_CLOCK": str(file)}
        self.skip()

    def skip(self, **span):
        self.ahead += timedelta(**span)
        draft = self.file.with_suffix(".draft")
        draft.write_text(str(self.ahead.total_seconds()))
        draft.replace(self.file)

    def after(self, **span):
        """Returns the portal's time after this span, in the format of a datetime field."""
        return f"{datetime.now(UTC) + self.ahead + timedelta(**span):%Y-%m-%dT%H:%M}"


class Site:
    def __init__(self, browser, portal, clock):
        self.browser, self.portal, self.clock = browser, portal, clock
        self.people = []
        printed = re.findall(r"as (admin) with the password (\S+)", portal.output)
        self.passwords = dict(printed or re.findall(r"^  (\w+) +(\S+)  ", portal.output, re.MULTILINE))

    def window(self, kind=Person, viewport=DESKTOP, scripts=True):
        context = self.browser.new_context(
            base_url=self.portal.url, viewport=viewport, timezone_id="UTC", java_script_enabled=scripts
        )
        self.people.append(kind(context.new_page()))
        return self.people[-1]

    def sign_in(self, username, **window):
        person = self.window(**window)
        person.sign_in(username, self.passwords[username])
        return person

    def add_user(self, admin, username, **window):
        """Has the admin issue the user a password, and returns the user signed in with it."""
        admin.go("People", "Add a person")
        admin.fill({"Username": username}, "Issue password")
        self.passwords[username] = admin.read("#secret")
        return self.sign_in(username, **window)

    def close_windows(self):
        """Closes all windows, and returns the errors that occurred in them."""
        people, self.people = self.people, []
        for person in people:
            person.page.context.close()
        return [error for person in people for error in person.errors]
