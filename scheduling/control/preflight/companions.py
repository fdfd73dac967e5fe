"""Applies the ConfigMaps, Secrets, claims and Services that came with a job's manifest."""

from collections import defaultdict

from django.db.models import Count, Min, Q

from scheduling.clusters.preflight import PreflightClient
from scheduling.credentials.companion_secrets import ERASED, version_of
from scheduling.models import Job
from scheduling.pods import Manifest
from scheduling.pods.references import CLAIM


def apply_companions(job: Job, namespaces: PreflightClient) -> list[str]:
    """Applies the objects that came with the job's manifest, and returns a sentence on each that has to wait.

    One is not changed under a job that is ahead of this one and brought another version of it.
    """
    if not job.companions:
        return []
    versions: defaultdict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for pk, companions in _list_earlier_companions(job):
        for each in companions:
            versions[each["kind"], each["metadata"]["name"]][version_of(each)] = pk
    problems = []
    for companion in (each for each in job.companions if ERASED not in each):
        kind, name = companion["kind"], companion["metadata"]["name"]
        users = [pk for digest, pk in versions[kind, name].items() if digest != version_of(companion)]
        if users and kind != CLAIM:
            problems.append(
                f"Job {users[0]} has another version of the {kind} {name}, which stays until that job ends."
            )
        elif problem := namespaces.provide(job.tenant.namespace, companion):
            problems.append(problem)
    return problems


def _list_earlier_companions(job: Job) -> list[tuple[int, list[Manifest]]]:
    """Returns the id and companions of the oldest job in each of the team's groups that go before this job's.

    A group goes first if one of its jobs has started, or has had its Secrets erased and so cannot apply them again.
    Otherwise the older goes first.
    """
    jobs = job.cluster.jobs.unfinished().filter(tenant=job.tenant).exclude(companions=[]).order_by()
    started = Count("pk", filter=~Q(state=Job.State.WAITING))
    groups = {oldest: count for _, oldest, count in jobs.values_list("preflight").annotate(Min("pk"), started=started)}
    rows = list(Job.objects.filter(pk__in=groups).values_list("pk", "preflight", "companions"))
    turns = {key: (not (groups[pk] or any(ERASED in each for each in brought)), pk) for pk, key, brought in rows}
    own = turns.get(job.preflight, (True, job.pk))
    return [(pk, brought) for pk, key, brought in rows if turns[key] < own]
