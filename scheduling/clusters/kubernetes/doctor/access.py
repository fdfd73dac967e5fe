"""Checks that Fairway can reach the API server, and has every RBAC right that it needs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from typing import NamedTuple

from scheduling.clusters.base import ClusterUnavailable
from scheduling.clusters.findings import Finding, ok, problem
from scheduling.clusters.kubernetes.client.connection import Refused
from scheduling.clusters.kubernetes.doctor.context import CheckContext
from scheduling.clusters.kubernetes.doctor.versions import check_version
from scheduling.manifests.install.rbac import list_rules
from scheduling.pods import Manifest

CONNECTION = "connection"
REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
CONCURRENT_REVIEWS = 4  # there are about a hundred reviews, and the cluster may be far away
IN_QUEUEING_NAMESPACE = ("configmaps", "deployments")


class Right(NamedTuple):
    """Permission for one verb on one resource."""

    group: str
    resource: str
    name: str
    verb: str

    @property
    def target(self) -> str:
        resource, slash, part = self.resource.partition("/")
        kind = ".".join(filter(None, (resource, self.group))) + slash + part
        return f"{kind} named {self.name}" if self.name else kind


def check_connection(context: CheckContext) -> Iterator[Finding]:
    try:
        version = context.contents.api.connection.request("GET", "/version")
        context.contents.api.connection.request("GET", "/api")  # unlike /version, this needs valid credentials
    except (ClusterUnavailable, Refused) as error:
        if context.contents.config.kubeconfig:
            fix = (
                "Check that the kubeconfig is at that path on every worker, that it has the cluster's context with "
                "current credentials, and that the workers can reach its server."
            )
        else:
            fix = "Give the cluster a kubeconfig, unless the workers run in it with a service account's token mounted."
        yield problem(CONNECTION, str(error), fix)
        return
    yield ok(CONNECTION, "The API server answers, and accepts Fairway's credentials.")
    yield check_version("Kubernetes", str(version["gitVersion"]))


def expand_rules(rules: Iterable[Manifest]) -> list[Right]:
    """Returns the single rights that these RBAC rules grant."""
    return [
        Right(*parts)
        for rule in rules
        for parts in product(rule["apiGroups"], rule["resources"], rule.get("resourceNames", [""]), rule["verbs"])
    ]


def describe_missing_rights(context: CheckContext, asked: list[Right]) -> str:
    """Returns the rights that Fairway lacks, as one line for each kind of object, or "" if it has them all."""
    missing = defaultdict(list)
    with ThreadPoolExecutor(CONCURRENT_REVIEWS) as threads:
        for right, is_held in zip(asked, threads.map(partial(_is_allowed, context), asked), strict=True):
            if not is_held:
                missing[right.target].append(right.verb)
    return "\n".join(f"{', '.join(verbs)} {target}" for target, verbs in missing.items())


def check_rights(context: CheckContext) -> Iterator[Finding]:
    dra, numa = context.contents.config.dra, context.contents.config.numa_topology
    asked = expand_rules(list_rules(context.queueing, dra=bool(dra), numa_topology=numa))
    missing = describe_missing_rights(context, asked)
    if not missing:
        yield ok("rights", f"Fairway has all {len(asked)} rights that it needs.")
        return
    values = " and rbac.dra=true" * bool(dra) + " and rbac.numaTopology=true" * numa
    options = f" --dra {dra}" * bool(dra) + " --numa-topology" * numa
    yield problem(
        "rights",
        f"Fairway may not:\n{missing}",
        f"In the portal's own cluster, set rbac.queueing={context.queueing}{values} in the Helm chart. In another, "
        "apply this, and put the token of its ServiceAccount in the kubeconfig:",
        f"fairway admin render --rbac --queueing {context.queueing}{options} | kubectl apply -f -",
    )


def _is_allowed(context: CheckContext, right: Right) -> bool:
    resource, _, subresource = right.resource.partition("/")
    namespace = context.queueing_namespace if resource in IN_QUEUEING_NAMESPACE else ""
    attributes = right._asdict() | {"resource": resource, "subresource": subresource, "namespace": namespace}
    review = context.contents.api.connection.request("POST", REVIEWS, body={"spec": {"resourceAttributes": attributes}})
    return bool(review["status"]["allowed"])
