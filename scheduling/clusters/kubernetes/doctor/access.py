"""Whether Fairway can reach the API server, and may do there all that it needs to."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from typing import NamedTuple

from scheduling.clusters.base import ClusterUnavailable
from scheduling.clusters.findings import Finding, ok, problem
from scheduling.clusters.kubernetes.client.connection import Refused
from scheduling.clusters.kubernetes.doctor.patient import Patient
from scheduling.clusters.kubernetes.doctor.versions import judge_version
from scheduling.manifests.install import rbac as needed
from scheduling.manifests.names import Manifest

CONNECTION = "connection"
REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
AT_ONCE = 4  # there are about a hundred reviews, and the cluster may be far away
IN_QUEUEING_NAMESPACE = ("configmaps", "deployments")


class Right(NamedTuple):
    group: str
    resource: str
    name: str
    verb: str

    @property
    def target(self) -> str:
        resource, slash, part = self.resource.partition("/")
        kind = ".".join(filter(None, (resource, self.group))) + slash + part
        return f"{kind} named {self.name}" if self.name else kind


def connection(patient: Patient) -> Iterator[Finding]:
    try:
        version = patient.contents.api.connection.request("GET", "/version")
        patient.contents.api.connection.request("GET", "/api")  # unlike the version, this is closed to strangers
    except (ClusterUnavailable, Refused) as fault:
        if patient.contents.config.kubeconfig:
            mend = (
                "Check that the kubeconfig is at that path on every worker, that it has the cluster's context with "
                "current credentials, and that the workers can reach its server."
            )
        else:
            mend = "Give the cluster a kubeconfig, unless the workers run in it with a service account's token mounted."
        yield problem(CONNECTION, str(fault), mend)
        return
    yield ok(CONNECTION, "The API server answers, and accepts Fairway's credentials.")
    yield judge_version("Kubernetes", str(version["gitVersion"]))


def rights_in(rules: Iterable[Manifest]) -> list[Right]:
    return [
        Right(*parts)
        for rule in rules
        for parts in product(rule["apiGroups"], rule["resources"], rule.get("resourceNames", [""]), rule["verbs"])
    ]


def missing_rights(patient: Patient, asked: list[Right]) -> str:
    """A line for each kind of object."""
    missing = defaultdict(list)
    with ThreadPoolExecutor(AT_ONCE) as threads:
        for right, is_held in zip(asked, threads.map(partial(_is_held, patient), asked), strict=True):
            if not is_held:
                missing[right.target].append(right.verb)
    return "\n".join(f"{', '.join(verbs)} {target}" for target, verbs in missing.items())


def rights(patient: Patient) -> Iterator[Finding]:
    dra, numa = patient.contents.config.dra, patient.contents.config.numa_topology
    asked = rights_in(needed.rights(patient.queueing, dra=bool(dra), numa_topology=numa))
    missing = missing_rights(patient, asked)
    if not missing:
        yield ok("rights", f"Fairway has all {len(asked)} rights that it needs.")
        return
    values = " and rbac.dra=true" * bool(dra) + " and rbac.numaTopology=true" * numa
    options = f" --dra {dra}" * bool(dra) + " --numa-topology" * numa
    yield problem(
        "rights",
        f"Fairway may not:\n{missing}",
        f"In the portal's own cluster, set rbac.queueing={patient.queueing}{values} in the Helm chart. In another, "
        "apply this, and put the token of its ServiceAccount in the kubeconfig:",
        f"fairway admin render --rbac --queueing {patient.queueing}{options} | kubectl apply -f -",
    )


def _is_held(patient: Patient, right: Right) -> bool:
    resource, _, subresource = right.resource.partition("/")
    namespace = patient.queueing_namespace if resource in IN_QUEUEING_NAMESPACE else ""
    attributes = right._asdict() | {"resource": resource, "subresource": subresource, "namespace": namespace}
    review = patient.contents.api.connection.request("POST", REVIEWS, body={"spec": {"resourceAttributes": attributes}})
    return bool(review["status"]["allowed"])
