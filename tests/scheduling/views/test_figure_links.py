"""A count or figure that is a link leads to a list with that total. Links find the pages, so a new one is covered."""

import html
import re
from urllib.parse import parse_qs, urljoin, urlsplit

import pytest
from django.urls import resolve

from scheduling.actions.jobs.sweeps import submit_sweep
from scheduling.models import Node
from scheduling.reports.labels import SIZES
from tenants.actions.platform_file import apply_platform
from tenants.actions.quotas.requests import refuse_request
from tenants.actor import COMMAND_LINE
from tests.support.api_client import JOB
from tests.support.pages.reading import Page
from tests.support.quota_requests import ask

LINK = re.compile(r'<a [^>]*?href="([^"#][^"]*)"[^>]*>(.*?)</a>', re.DOTALL)
STAT = re.compile(r'<div class="stat">(.*?)</dd>', re.DOTALL)
NUMBER = r"(?<![\w.+#-])\d[\d,]*(?:\.\d+)?(?![\w-])"
# A link to one of these has a number in its name, and counts nothing.
NOT_LISTS = {"job", "request", "node", "tenant", "layout-change"}
NOT_PAGES = {"usage-export", "waits-export", "time-zone", "api-docs"}


def words(markup):
    return " ".join(html.unescape(re.sub(r'<span class="unseen">.*?</span>|<[^>]+>', " ", markup)).split())


def figure(pattern, text):
    """Returns the number that stands where the pattern has #, as it is written."""
    found = re.search(pattern.replace("#", f"({NUMBER})"), text)
    return found and found[1].replace(",", "")


def links(page):
    """Yields each link's address, and the figure that it stands for or None."""
    main = page.html[page.html.index("<main") :]
    of_stats = {}
    for stat in STAT.findall(main):
        label, _, value = stat.partition("<dd>")
        for href, _ in LINK.findall(label):  # a median links to all that it was taken of
            of_stats[href] = figure("(?:of|after) #" if "Median" in label else "#", words(value))
        of_stats |= {href: figure("#", words(value)) for href, text in LINK.findall(value) if text == "the queue"}
    for href, text in LINK.findall(main):
        if text == "Who spent it":
            yield href, figure("# were billed", words(main[main.index(href) :]))
        elif (
            "GPUs are guaranteed" in text or text in SIZES.values()
        ):  # a shortfall leads to its cause; a size is a name
            yield href, None
        else:
            yield href, figure("#", words(text)) or of_stats.get(href)
    yield from ((href, None) for href, _ in LINK.findall(page.html))


def totals(route, query, page):
    """Returns what a list says of itself that a link with these filters may have counted."""
    if route == "usage":
        return [figure("# billed", page.text)]
    if route == "usage-jobs":
        return [figure("GPU-hours held #", page.text), *[figure("Lost to stops #", page.text)] * ("stop" in query)]
    if route == "waits-jobs" and "cause" in query:
        return re.findall(NUMBER, words(page.html[page.html.index("<tfoot") : page.html.index("</tfoot")]))
    if route in ("map", "map-cluster"):
        team = query.get("tenant")
        return [figure(f"{team[0]} #", page.part("map")) if team else figure("on # node", page.part("totals"))]
    if route == "team-queue" and "stage" in query:
        return [figure("#", page.part("total")) or "0"]
    return [figure(r"\d–[\d,]+ of #", page.text) or "0"]


def agree(one, other):
    """Returns whether two figures are equal, to the decimal places of the less precise one."""
    places = min(len(number.partition(".")[2]) for number in (one, other))
    return abs(float(one) - float(other)) <= 0.55 * 10**-places


def walk(browser):
    """Returns the routes that figures lead to, and each link whose list has another total."""
    urls, seen, checked, wrong = (
        ["/", "/waits/?kind=resume", "/waits/?cause=capacity", "/usage/", "/waits/"],
        {("home", "")},
        {},
        [],
    )
    for url in urls:  # grows by the first link to each other route, and to each tab of a report
        for href, counted in links(Page(browser.client.get(url, follow=True))):
            target = urlsplit(urljoin(url, html.unescape(href)))
            address, query = f"{target.path}?{target.query}", parse_qs(target.query)
            if target.netloc or (route := resolve(target.path).url_name) in NOT_PAGES or "/api/" in address:
                continue
            kind = (
                route,
                query.get("by", [""])[0] * (route in ("usage", "waits")) + "vision" * ("/vision/" in target.path),
            )
            if kind not in seen:
                seen.add(kind)
                urls.append(address)
            if counted and route not in NOT_LISTS and (route != "sweep" or query) and (address, counted) not in checked:
                checked[address, counted] = route
                found = totals(route, query, browser.open(address))
                if not any(total and agree(counted, total) for total in found):
                    wrong.append(f"{url} says {counted}, but {address} says {found}")
    return set(checked.values()), wrong


@pytest.fixture
def busy(world):
    """Builds a portal with budget use, preemptions, a capped sweep, waits, requests and dead nodes."""
    quota = {"guaranteed": 8, "limit": 32, "budget_hours": 5000, "budget_window": "2d"}
    apply_platform({"tenants": [{"name": "vision", "quotas": {"h100": quota}}]}, actor=COMMAND_LINE)
    forever = {"tier": "experiment", "env": {"SIMULATED_RUNTIME": "30d"}}
    for _ in range(3):
        world.submit(**forever)
    world.run_for(4, step=2)
    world.run_for(3 * 86_400, step=86_400)
    for _ in range(2):
        world.submit("neighbour", **forever)
    sweep = {"job": JOB | forever | {"tenant": "vision"}, "grid": {"SEED": list(range(7))}, "max_running": 2}
    submit_sweep(sweep, actor=world.actor("member"))
    world.run_for(3600, step=600)
    for _ in range(7):
        asked = ask(world)
    refuse_request(asked, {"note": "No"}, actor=world.actor("admin"))
    Node.objects.filter(name__in=["node-001", "node-002"]).update(down_since=world.clock.now)


@pytest.mark.parametrize(
    ("username", "also"),
    [
        pytest.param("lead", set(), marks=pytest.mark.slow),
        ("admin", {"attention-group", "fairness-stops", "map-cluster"}),
    ],
)
def test_each_figure_leads_to_a_list_with_that_total(busy, visit, username, also):
    routes, wrong = walk(visit(username))
    assert not wrong, "\n".join(wrong)
    assert routes >= {"usage", "usage-jobs", "waits-jobs", "team-queue", "sweep"} | also
