"""Checks that a page has no serious axe-core violation, no clipped text, and a Tab stop on each control."""

from functools import cache
from pathlib import Path

# All of axe's rules run once. Only those whose answer depends on colour or on width are repeated.
BY_COLOUR = ["color-contrast", "link-in-text-block"]
BY_WIDTH = ["scrollable-region-focusable", "link-name", "button-name"]
WIDTHS = (390, 768, 1024, 1280, 1440)
OWN_SCRIPT = Path(__file__).with_suffix(".js").read_text()


@cache
def _script():
    from axe_playwright_python.base import AXE_SCRIPT

    return f"() => {{ {AXE_SCRIPT}\n{OWN_SCRIPT} }}"


def faults(page, navigation_checked):
    """Returns the accessibility and layout faults of the page as it is now, without reloading it."""
    size, found = page.viewport_size, []

    def check(view, function, *args):
        found.extend(f"{view}: {one}" for one in page.evaluate(f"(args) => inspection.{function}(...args)", args))

    page.evaluate(_script())
    page.evaluate("() => inspection.begin()")
    page.set_viewport_size(size | {"width": 390})
    check("390 px", "clipped")
    check("390 px", "overflow")
    check("390 px", "violations", BY_WIDTH)
    page.set_viewport_size(size | {"width": 1440})
    check("1440 px", "clipped")
    check("1440 px", "overflow")
    page.evaluate("(known) => inspection.hideRepeats(known)", navigation_checked)
    page.emulate_media(color_scheme="dark")
    check("dark", "violations", BY_COLOUR)
    page.emulate_media(color_scheme="light")
    check("light", "violations")
    _tab_through(page)
    check("keyboard", "focusFaults")
    page.evaluate("() => inspection.end()")
    page.set_viewport_size(size)
    return found


def layout_faults(page):
    """Returns what is clipped at any common width, also with longer names and figures, which stay on the page."""
    found = []
    page.evaluate(f"() => {{ {OWN_SCRIPT} }}")
    page.evaluate("() => inspection.begin()")
    for content in ("as it is", "enlarged"):
        for width in WIDTHS:
            page.set_viewport_size(page.viewport_size | {"width": width})
            cut = page.evaluate("() => [...inspection.clipped(), ...inspection.overflow()]")
            found += [f"{width} px, {content}: {one}" for one in cut]
        page.evaluate("() => inspection.enlarge()")
    return found


def _tab_through(page):
    """Presses Tab for as long as that reaches more controls, since a date field takes several presses."""
    left, before = page.evaluate("() => inspection.watchFocus()"), None
    while left and left != before:
        for _ in range(left if before is None else left + 8):
            page.keyboard.press("Tab")
        before, left = left, page.evaluate("() => inspection.unreached.size")
