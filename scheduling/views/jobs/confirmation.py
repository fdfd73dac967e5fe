"""Builds a confirmation question that lists the jobs which a change would affect."""

from collections.abc import Sequence

from django.db.models import Case, Count, Q, QuerySet, When

from scheduling.models import Job
from tenants.views.confirmation import Question

MAX_LISTED = 20


def question_listing_jobs(
    title: str, effects: Sequence[str], submit: str, jobs: QuerySet[Job], back: str = ""
) -> Question:
    """Returns a question that lists these jobs, started ones first.

    Jobs come and go, so they are not among the `effects`, any change to which would ask the question again.
    """
    waits = Q(state=Job.State.WAITING)
    counts = jobs.aggregate(started=Count("pk", ~waits), waiting=Count("pk", waits))
    rows = jobs.select_related("tenant").defer("env", "pod", "manifest", "companions")
    listed = list(rows.order_by(Case(When(waits, then=1), default=0), "pk")[:MAX_LISTED])
    context = {"jobs": listed, "more": sum(counts.values()) - len(listed), **counts}
    return Question(title, effects, submit, back, "jobs/affected.html", context)
