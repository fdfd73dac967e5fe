"""A question that lists the jobs which a write would hit."""

from collections.abc import Sequence

from django.db.models import Case, Count, Q, QuerySet, When

from scheduling.models import Job
from tenants.views.confirmation import Question

MOST_LISTED = 20


def about_jobs(title: str, effects: Sequence[str], submit: str, jobs: QuerySet[Job], back: str = "") -> Question:
    """Jobs that have started are listed first. They come and go, so a change among them does not ask again."""
    waits = Q(state=Job.State.WAITING)
    counts = jobs.aggregate(started=Count("pk", ~waits), waiting=Count("pk", waits))
    rows = jobs.select_related("tenant").defer("env", "pod", "manifest", "companions")
    listed = list(rows.order_by(Case(When(waits, then=1), default=0), "pk")[:MOST_LISTED])
    context = {"jobs": listed, "more": sum(counts.values()) - len(listed), **counts}
    return Question(title, effects, submit, back, "jobs/affected.html", context)
