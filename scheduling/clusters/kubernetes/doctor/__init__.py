"""Whether a cluster can be managed, and how to mend what stands in the way. Nothing here changes the cluster."""

import logging
from collections.abc import Callable, Iterable

from scheduling.clusters.base import ClusterUnavailable
from scheduling.clusters.findings import PROBLEM, Finding, problem
from scheduling.clusters.kubernetes.client.connection import NotAllowed, Refused
from scheduling.clusters.kubernetes.client.contents import Contents
from scheduling.clusters.kubernetes.doctor import access, dra, installation, layouts, nodes, pools, queues, teams
from scheduling.clusters.kubernetes.doctor.patient import Patient
from scheduling.manifests.desired import Tenancy

log = logging.getLogger(__name__)

Check = Callable[[Patient], Iterable[Finding]]

# By the code under which each is reported if it cannot be made.
ALWAYS: dict[str, tuple[str, Check]] = {
    "rights": ("Fairway's rights", access.rights),
    "crds": ("The kinds that the cluster serves", installation.kinds),
    "operators": ("The operators", installation.operators),
    "default_priority": ("The PriorityClasses", teams.default_priority),
    "nodes": ("The nodes", nodes.check),
    "pools": ("The pools' devices", pools.check),
    "layouts": ("The GPU Operator's settings", layouts.check),
    "ownership": ("The names that Fairway needs", teams.ownership),
    "earlier_pods": ("The pods in the teams' namespaces", teams.earlier_pods),
}
DRA: dict[str, tuple[str, Check]] = {"dra": ("The DRA driver's devices", dra.devices)}
NUMA: dict[str, tuple[str, Check]] = {"numa": ("The nodes' NUMA zones", dra.zones)}
WITHOUT_KUEUE: dict[str, tuple[str, Check]] = {
    "kueue.interferes": ("Whether a Kueue would suspend Fairway's Jobs", teams.other_kueue)
}
BY_QUEUEING: dict[str, dict[str, tuple[str, Check]]] = {
    "native": WITHOUT_KUEUE,
    "kueue": {
        "kueue.running": ("Kueue's Deployment", installation.controller),
        "kueue.settings": ("Kueue's settings", installation.settings),
        "kueue.queues": ("Kueue's queues", queues.kueue),
    },
    "volcano": {
        "volcano.running": ("Volcano's Deployment", installation.controller),
        "volcano.settings": ("Volcano's settings", installation.settings),
        "volcano.queues": ("Volcano's queues", queues.volcano),
        **WITHOUT_KUEUE,
    },
}


def examine(contents: Contents, tenancy: Tenancy) -> list[Finding]:
    """Of a cluster that cannot be reached it says only that, as each check would wait in vain."""
    patient = Patient(contents, tenancy)
    findings = _attempt(access.CONNECTION, "The API server", access.connection, patient)
    if not why_unreachable(findings):
        config = contents.config
        optional = (DRA if config.dra else {}) | (NUMA if config.numa_topology else {})
        for code, (subject, check) in (ALWAYS | BY_QUEUEING[config.queueing] | optional).items():
            findings += _attempt(code, subject, check, patient)
    return findings


def why_unreachable(findings: Iterable[Finding]) -> str:
    return next((each.found for each in findings if (each.code, each.level) == (access.CONNECTION, PROBLEM)), "")


def _attempt(code: str, subject: str, check: Check, patient: Patient) -> list[Finding]:
    """What the check found before it failed is kept."""
    findings: list[Finding] = []
    try:
        for finding in check(patient):
            findings.append(finding)
    except (ClusterUnavailable, Refused) as fault:
        mend = "Grant the missing right" if isinstance(fault, NotAllowed) else "Mend that"
        findings.append(problem(code, f"{subject} could not be checked. {fault}", f"{mend}, and check again."))
    except Exception as fault:
        log.warning("The check %s failed.", code, exc_info=True)
        found = f"{subject} could not be checked: the cluster's answer was not understood ({type(fault).__name__})."
        findings.append(problem(code, found, "The log has the cause."))
    return findings
