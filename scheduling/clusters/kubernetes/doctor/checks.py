"""The table of the doctor's checks, and the function that runs them."""

import logging
from collections.abc import Callable, Iterable

from scheduling.clusters.base import ClusterUnavailable
from scheduling.clusters.findings import PROBLEM, Finding, problem
from scheduling.clusters.kubernetes.client.connection import NotAllowed, Refused
from scheduling.clusters.kubernetes.contents import ClusterContents
from scheduling.clusters.kubernetes.doctor import access, dra, installation, layouts, nodes, pools, queues, teams
from scheduling.clusters.kubernetes.doctor.context import CheckContext
from scheduling.manifests.desired import Tenancy

log = logging.getLogger(__name__)

Check = Callable[[CheckContext], Iterable[Finding]]

# Each check with its subject, by the code under which it is reported if it cannot run.
ALWAYS: dict[str, tuple[str, Check]] = {
    "rights": ("Fairway's rights", access.check_rights),
    "crds": ("The kinds that the cluster serves", installation.check_crds),
    "operators": ("The operators", installation.check_operators),
    "default_priority": ("The PriorityClasses", teams.check_default_priority),
    "nodes": ("The nodes", nodes.check_nodes),
    "pools": ("The pools' devices", pools.check_pools),
    "layouts": ("The GPU Operator's settings", layouts.check_layouts),
    "ownership": ("The names that Fairway needs", teams.check_ownership),
    "earlier_pods": ("The pods in the teams' namespaces", teams.check_earlier_pods),
}
DRA: dict[str, tuple[str, Check]] = {"dra": ("The DRA driver's devices", dra.check_dra)}
NUMA: dict[str, tuple[str, Check]] = {"numa": ("The nodes' NUMA zones", dra.check_numa_zones)}
WITHOUT_KUEUE: dict[str, tuple[str, Check]] = {
    "kueue.interferes": ("Whether a Kueue would suspend Fairway's Jobs", teams.check_kueue_interference)
}
BY_QUEUEING: dict[str, dict[str, tuple[str, Check]]] = {
    "native": WITHOUT_KUEUE,
    "kueue": {
        "kueue.running": ("Kueue's Deployment", installation.check_controller),
        "kueue.settings": ("Kueue's settings", installation.check_settings),
        "kueue.queues": ("Kueue's queues", queues.check_kueue),
    },
    "volcano": {
        "volcano.running": ("Volcano's Deployment", installation.check_controller),
        "volcano.settings": ("Volcano's settings", installation.check_settings),
        "volcano.queues": ("Volcano's queues", queues.check_volcano),
        **WITHOUT_KUEUE,
    },
}


def run_checks(contents: ClusterContents, tenancy: Tenancy) -> list[Finding]:
    """Runs every check that applies to the cluster.

    An unreachable cluster gets one finding, as each check would time out.
    """
    context = CheckContext(contents, tenancy)
    findings = _run_check(access.CONNECTION, "The API server", access.check_connection, context)
    if not get_connection_error(findings):
        config = contents.config
        optional = (DRA if config.dra else {}) | (NUMA if config.numa_topology else {})
        for code, (subject, check) in (ALWAYS | BY_QUEUEING[config.queueing] | optional).items():
            findings += _run_check(code, subject, check, context)
    return findings


def get_connection_error(findings: Iterable[Finding]) -> str:
    """Returns why the cluster could not be reached according to these findings, or ""."""
    return next((each.found for each in findings if (each.code, each.level) == (access.CONNECTION, PROBLEM)), "")


def _run_check(code: str, subject: str, check: Check, context: CheckContext) -> list[Finding]:
    """Runs one check. If it raises, its earlier findings are kept, and the error becomes one more."""
    findings: list[Finding] = []
    try:
        for finding in check(context):
            findings.append(finding)
    except (ClusterUnavailable, Refused) as error:
        fix = "Grant the missing right" if isinstance(error, NotAllowed) else "Mend that"
        findings.append(problem(code, f"{subject} could not be checked. {error}", f"{fix}, and check again."))
    except Exception as error:
        log.warning("The check %s failed.", code, exc_info=True)
        found = f"{subject} could not be checked: the cluster's answer was not understood ({type(error).__name__})."
        findings.append(problem(code, found, "The log has the cause."))
    return findings
