"""Builds each team's PodDisruptionBudgets, and the Service of each job with ports."""

from collections.abc import Iterator
from math import ceil

from scheduling.manifests.desired import AuxiliaryObjects, JobEndpoint, TeamWorkers
from scheduling.manifests.names import JOB, OWNER, RUN, metadata, service_name
from scheduling.pods import Manifest
from scheduling.pods.pod_sets import COMPLETION_INDEX


def auxiliary_manifests(objects: AuxiliaryObjects, owner: str) -> Iterator[Manifest]:
    for team in objects.teams:
        yield from _budgets(team, owner)
    for endpoint in objects.endpoints:
        yield _service(endpoint, owner)


def _budgets(team: TeamWorkers, owner: str) -> Iterator[Manifest]:
    """Yields the PodDisruptionBudgets that keep a team's protected share of workers running through a drain.

    Only a whole-number `minAvailable` works for the pods of Jobs, so the figures follow the jobs. Evicting one worker
    stops its whole gang. So one budget bars any eviction from a gang too large to spare, and the other allows as many
    as could each cost the largest of the remaining gangs.
    """
    workers = sum(team.gangs.values())
    spare = max(0, workers - ceil((workers + team.evicted) * team.protected_percent / 100))
    if spare == workers:
        return
    large = {key: size for key, size in team.gangs.items() if size > spare}
    small = {key: size for key, size in team.gangs.items() if size <= spare}
    if large:
        yield _budget(owner, team, "fairway-kept-whole", sum(large.values()), _runs("In", large))
    if small:
        but_large = _runs("NotIn", large) if large else []
        selector = [{"key": RUN, "operator": "Exists"}, *but_large]
        yield _budget(owner, team, "fairway", sum(small.values()) - spare // max(small.values()), selector)


def _runs(operator: str, gangs: dict[str, int]) -> list[Manifest]:
    return [{"key": RUN, "operator": operator, "values": sorted(gangs)}]


def _budget(owner: str, team: TeamWorkers, name: str, least: int, selector: list[Manifest]) -> Manifest:
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": metadata(owner, name, namespace=team.namespace),
        "spec": {
            "minAvailable": max(0, least),
            "selector": {"matchExpressions": selector},
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        },
    }


def _service(endpoint: JobEndpoint, owner: str) -> Manifest:
    """Returns a job's Service, which outlives each attempt so that clients keep one address.

    Only one worker is behind it, as a gang is one server.
    """
    job = {JOB: str(endpoint.job_id)}
    ports = [{"name": f"tcp-{port}", "port": port, "targetPort": port, "protocol": "TCP"} for port in endpoint.ports]
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": metadata(owner, service_name(endpoint.job_id), namespace=endpoint.namespace, labels=job),
        "spec": {
            "type": "ClusterIP",
            "selector": {OWNER: owner, **job, COMPLETION_INDEX: str(endpoint.rank)},
            "ports": ports,
        },
    }
