"""Whether Kueue or Volcano is there, is running, and has settings that can be read."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from scheduling.clusters.findings import Finding, ok, or_else, problem, some
from scheduling.clusters.kubernetes.client import api
from scheduling.clusters.kubernetes.client.api import CONFIG_MAPS, Kind
from scheduling.clusters.kubernetes.doctor import kueue_settings, volcano_settings
from scheduling.clusters.kubernetes.doctor.documents import Unreadable, parse
from scheduling.clusters.kubernetes.doctor.patient import Patient
from scheduling.clusters.kubernetes.doctor.versions import judge_version, tag_of
from scheduling.manifests.install import rbac
from scheduling.manifests.names import MANAGED, OWNER, Manifest

DEPLOYMENTS = Kind("apps/v1", "Deployment", "deployments")
RAY_CLUSTERS = Kind("ray.io/v1", "RayCluster", "rayclusters")
KUEUE_KINDS = (api.ADMISSION_CHECKS, api.CLUSTER_QUEUES, api.COHORTS, api.FLAVORS, api.LOCAL_QUEUES)
NEEDED = {
    "native": (),
    "kueue": (*KUEUE_KINDS, api.WORKLOAD_PRIORITIES, api.WORKLOADS),
    "volcano": (api.VOLCANO_QUEUES, api.POD_GROUPS, api.HYPERNODES),
}


@dataclass(frozen=True)
class Product:
    name: str
    deployment: str
    config_map: str
    flag: str  # names the file that the ConfigMap is mounted as
    usual_key: str


PRODUCTS = {
    "kueue": Product("Kueue", rbac.KUEUE_DEPLOYMENT, rbac.KUEUE_CONFIG, "--config", "controller_manager_config.yaml"),
    "volcano": Product(
        "Volcano", rbac.VOLCANO_DEPLOYMENT, rbac.VOLCANO_CONFIG, "--scheduler-conf", "volcano-scheduler.conf"
    ),
}


def kinds(patient: Patient) -> Iterator[Finding]:
    contents, needed = patient.contents, (api.POLICIES, api.POLICY_BINDINGS, *NEEDED[patient.queueing])
    missing = [kind for kind in needed if not contents.serves(kind)]
    for api_version in dict.fromkeys(kind.api_version for kind in missing):
        group = api_version.partition("/")[0]
        names = some(kind.name for kind in missing if kind.api_version == api_version)
        others = {found["groupVersion"] for found in contents.discover(group).get("versions", ())} - {api_version}
        found = f"The cluster does not serve {names} in {api_version}." + f" It has {some(others)}." * bool(others)
        if api_version == api.POLICIES.api_version:
            yield problem("crds", found, "Upgrade Kubernetes.")
        else:
            mend = f"Install or upgrade {PRODUCTS[patient.queueing].name} with its CRDs, or change the queueing."
            yield problem("crds", found, mend)
    if not missing:
        yield ok("crds", f"The cluster serves {some(kind.name for kind in needed)}.")


def operators(patient: Patient) -> Iterator[Finding]:
    """Says which operators' kinds can be submitted. None is needed, so a missing one is no problem."""
    served = [kind for kind, served_as in api.OPERATOR_OBJECTS.items() if patient.contents.serves(served_as)]
    has = ", ".join(kind.title for kind in served) or "none"
    lacks = ", ".join(f"{kind.title} ({kind.operator})" for kind in api.OPERATOR_OBJECTS if kind not in served)
    yield ok(
        "operators", f"Operators' kinds that the cluster serves: {has}." + f" Not installed: {lacks}." * bool(lacks)
    )


def controller(patient: Patient) -> Iterator[Finding]:
    product, namespace = PRODUCTS[patient.queueing], patient.queueing_namespace
    code, place = f"{patient.queueing}.running", f"{namespace}/{product.deployment}"
    deployment = _deployment(patient)
    if deployment is None:
        mend = f"Install {product.name}, or set the cluster's queueing_namespace to where it runs."
        yield problem(code, f"There is no Deployment {place}.", mend)
        return
    yield judge_version(product.name, tag_of(_container(deployment, product)["image"]))
    if deployment.get("status", {}).get("availableReplicas"):
        yield ok(code, f"{product.name} is running, as {place}.")
    else:
        look = f"kubectl -n {namespace} describe deployment {product.deployment}"
        yield problem(code, f"The Deployment {place} has no available pod, so no job can start.", "Find why:", look)


def settings(patient: Patient) -> list[Finding]:
    product, namespace = PRODUCTS[patient.queueing], patient.queueing_namespace
    code, place = f"{patient.queueing}.settings", f"the ConfigMap {namespace}/{product.config_map}"
    deployment = _deployment(patient)
    try:
        config = parse(_text_of_settings(patient, deployment))
        if patient.queueing == "kueue":
            findings = list(kueue_settings.judge(config, _surroundings(patient, deployment)))
        else:
            findings = list(volcano_settings.judge(config))
    except Unreadable as fault:
        mend = f"Have {product.name} read valid settings from {place}. Those that Fairway needs are printed by:"
        found = f"The settings of {product.name} in {place} cannot be checked: {fault}"
        return [problem(code, found, mend, "fairway admin render --settings")]
    # Kueue reads its settings only as it starts.
    where = f"In {place}" + f" (then restart {product.deployment})" * (patient.queueing == "kueue")
    placed = (replace(finding, mend=f"{where}, {finding.mend}") for finding in findings)
    return or_else(placed, ok(code, f"The settings in {place} leave the decisions to Fairway."))


def _text_of_settings(patient: Patient, deployment: Manifest | None) -> str:
    product = PRODUCTS[patient.queueing]
    config_map = patient.contents.api.get(CONFIG_MAPS, product.config_map, patient.queueing_namespace)
    if config_map is None:
        raise Unreadable("it does not exist.")
    key = product.usual_key
    if deployment:
        volumes = deployment["spec"]["template"]["spec"].get("volumes", ())
        paths = _flag(_container(deployment, product), product.flag)
        if not paths or product.config_map not in [volume.get("configMap", {}).get("name") for volume in volumes]:
            raise Unreadable(f"{product.deployment} does not mount it and name it with {product.flag}.")
        key = PurePosixPath(paths[-1]).name
    files = config_map.get("data") or {}
    if key not in files:
        raise Unreadable(f"it has no key {key}.")
    return str(files[key])


def _surroundings(patient: Patient, deployment: Manifest | None) -> kueue_settings.Surroundings:
    contents = patient.contents
    gates = _flag(_container(deployment, PRODUCTS["kueue"]), "--feature-gates") if deployment else []
    optional = [kind for kind in (*api.ADOPTABLE, RAY_CLUSTERS) if kind not in (api.JOBS, api.PODS)]
    return kueue_settings.Surroundings(
        team_namespaces=patient.team_namespaces or {"a team's": {MANAGED: "true", OWNER: patient.owner}},
        other_namespaces={
            name: labels for name, labels in contents.namespaces.items() if name not in patient.team_namespaces
        },
        kinds=frozenset(kind.name for kind in optional if contents.serves(kind)),
        gate_flags=",".join(gates),
        namespace=patient.queueing_namespace,
        dra=contents.config.dra,
        gpu_resources=contents.config.gpu_resources,
    )


def _deployment(patient: Patient) -> Manifest | None:
    return patient.contents.api.get(DEPLOYMENTS, PRODUCTS[patient.queueing].deployment, patient.queueing_namespace)


def _container(deployment: Manifest, product: Product) -> Manifest:
    containers: list[Manifest] = deployment["spec"]["template"]["spec"]["containers"]
    return next((container for container in containers if _flag(container, product.flag)), containers[0])


def _flag(container: Manifest, name: str) -> list[str]:
    """Each value that it is given, as `--name=value` or as `--name value`."""
    words = [*container.get("command", ()), *container.get("args", ())]
    return [
        following if word == name else word.removeprefix(f"{name}=")
        for word, following in zip(words, [*words[1:], ""], strict=False)
        if word.partition("=")[0] == name
    ]
