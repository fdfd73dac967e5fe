"""The filtered, searched and paged addresses of the long lists and the reports that the page benchmarks visit."""

from base64 import b64encode
from datetime import timedelta
from urllib.parse import urlencode

MENU_PERIOD, WHOLE_YEAR = "period=90d", "period=366d"  # the longest that the pages' menus offer, and all that there is
REPORTS = ("usage", "waits")


def list_paths(jobs, now):
    """Returns addresses with common and rare filters, searches that find much, little or nothing, and late pages."""
    old = (now - timedelta(days=300)).date()
    later, cursor = old + timedelta(days=7), urlencode({"cursor": b64encode(f"p={jobs // 100}".encode())})
    states = [f"state={state}" for state in ("waiting", "running", "succeeded", "failed", "cancelled")]
    common = [*states, "tenant=vision", "tier=critical", "tenant=vision&state=failed&tier=critical"]
    searches = [f"q={text}" for text in ("train", "eval-12", "embed-4444", "nothing-like-it", jobs // 2)]
    pages = [f"page={number}" for number in (2, 200, jobs // 200, 10**6)]
    return _paths(
        {
            "/jobs/": [
                *(*common, *searches, *pages, "state=unfinished", "state=interrupted", "owner=me"),
                *("q=vision-user-3", "state=failed&page=200", "q=train&page=20"),
            ],
            "/audit/": [
                *(*searches, *pages, "tenant=vision", "actor=user-3", "actor=nobody", "subject=job", "subject=quota"),
                *("subject=all+but+jobs", f"from={old}&until={later}", f"until={old}"),
            ],
            "/sweeps/": ["page=1000000"],
            "/sweeps/1/": ["stage=failed"],
            "/jobs/1/": [""],
            "/api/v1/jobs/": [
                *(*common, cursor, "name=embed-4444", "submitted_by=vision-user-3", "cluster=lab", "sweep=1"),
                *("label=run=r7", "label=run=none", "concurrency_group=none", f"since={old}&until={later}"),
                *(f"until={old}", f"state=failed&{cursor}"),
            ],
            "/api/v1/audit/": [
                *(cursor, "tenant=vision", "actor=vision-user-3", "action=quota.create", "action=job.submit"),
                f"since={old}&until={later}",
            ],
        }
    )


def report_paths(period, is_admin):
    narrowed = ["tenant=vision", "pool=a100", "person=vision-user-3", "tier=training&size=small"]
    queries = {}
    for report in REPORTS:
        queries[f"/{report}/"] = ["", *narrowed, "by=person", "by=time"]
        queries[f"/{report}/jobs/"] = ["", "page=200", "stop=any" if report == "usage" else "cause=quota"]
        queries[f"/{report}/export/"] = ["", "by=tenant", "by=time"]
        queries |= {f"/api/v1/{report}/{part}": [""] for part in ("", "jobs/", "export/")}
    if is_admin:
        queries |= {"/admin/fairness/": [""], "/admin/fairness/stops/": ["", "page=200", "tenant=vision&by=speech"]}
        queries |= {"/api/v1/fairness/report/": [""], "/api/v1/fairness/stops/": [""]}
    return _paths({path: [f"{period}&{query}".rstrip("&") for query in some] for path, some in queries.items()})


def _paths(queries):
    return [f"{path}?{query}".rstrip("?") for path, some in queries.items() for query in some]
