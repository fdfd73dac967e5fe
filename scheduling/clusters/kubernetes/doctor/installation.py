"""Checks that Kueue or Volcano is installed and running, and reads its settings for checking."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from scheduling.clusters.findings import Finding, findings_or, join_names, ok, problem
from scheduling.clusters.kubernetes.client import kinds
from scheduling.clusters.kubernetes.client.kinds import CONFIG_MAPS, DEPLOYMENTS, RAY_CLUSTERS
from scheduling.clusters.kubernetes.doctor import kueue_settings, volcano_settings
from scheduling.clusters.kubernetes.doctor.context import CheckContext
from scheduling.clusters.kubernetes.doctor.settings_files import UnreadableSettings, parse_settings
from scheduling.clusters.kubernetes.doctor.versions import check_version, get_image_tag
from scheduling.manifests.install import rbac
from scheduling.manifests.names import MANAGED, OWNER
from scheduling.pods import Manifest

KUEUE_KINDS = (kinds.ADMISSION_CHECKS, kinds.CLUSTER_QUEUES, kinds.COHORTS, kinds.FLAVORS, kinds.LOCAL_QUEUES)
NEEDED = {
    "native": (),
    "kueue": (*KUEUE_KINDS, kinds.WORKLOAD_PRIORITIES, kinds.WORKLOADS),
    "volcano": (kinds.VOLCANO_QUEUES, kinds.POD_GROUPS, kinds.HYPERNODES),
}


@dataclass(frozen=True)
class Product:
    """Where Kueue or Volcano keeps its Deployment and its settings."""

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


def check_crds(context: CheckContext) -> Iterator[Finding]:
    """Checks that the cluster serves admission policies, and the kinds of its queueing."""
    contents, needed = context.contents, (kinds.POLICIES, kinds.POLICY_BINDINGS, *NEEDED[context.queueing])
    missing = [kind for kind in needed if not contents.serves(kind)]
    for api_version in dict.fromkeys(kind.api_version for kind in missing):
        group = api_version.partition("/")[0]
        names = join_names(kind.name for kind in missing if kind.api_version == api_version)
        others = {found["groupVersion"] for found in contents.api.discover(group).get("versions", ())} - {api_version}
        found = f"The cluster does not serve {names} in {api_version}." + f" It has {join_names(others)}." * bool(
            others
        )
        if api_version == kinds.POLICIES.api_version:
            yield problem("crds", found, "Upgrade Kubernetes.")
        else:
            fix = f"Install or upgrade {PRODUCTS[context.queueing].name} with its CRDs, or change the queueing."
            yield problem("crds", found, fix)
    if not missing:
        yield ok("crds", f"The cluster serves {join_names(kind.name for kind in needed)}.")


def check_operators(context: CheckContext) -> Iterator[Finding]:
    """Reports which operators' kinds can be submitted. None is required, so a missing one is no problem."""
    served = [kind for kind, served_as in kinds.OPERATOR_OBJECTS.items() if context.contents.serves(served_as)]
    has = ", ".join(kind.title for kind in served) or "none"
    lacks = ", ".join(f"{kind.title} ({kind.operator})" for kind in kinds.OPERATOR_OBJECTS if kind not in served)
    yield ok(
        "operators", f"Operators' kinds that the cluster serves: {has}." + f" Not installed: {lacks}." * bool(lacks)
    )


def check_controller(context: CheckContext) -> Iterator[Finding]:
    """Checks that Kueue's or Volcano's Deployment exists, is available and has a supported version."""
    product, namespace = PRODUCTS[context.queueing], context.queueing_namespace
    code, place = f"{context.queueing}.running", f"{namespace}/{product.deployment}"
    deployment = _get_deployment(context)
    if deployment is None:
        fix = f"Install {product.name}, or set the cluster's queueing_namespace to where it runs."
        yield problem(code, f"There is no Deployment {place}.", fix)
        return
    yield check_version(product.name, get_image_tag(_get_container(deployment, product)["image"]))
    if deployment.get("status", {}).get("availableReplicas"):
        yield ok(code, f"{product.name} is running, as {place}.")
    else:
        look = f"kubectl -n {namespace} describe deployment {product.deployment}"
        yield problem(code, f"The Deployment {place} has no available pod, so no job can start.", "Find why:", look)


def check_settings(context: CheckContext) -> list[Finding]:
    """Checks Kueue's or Volcano's settings, and adds to each fix where they are."""
    product, namespace = PRODUCTS[context.queueing], context.queueing_namespace
    code, place = f"{context.queueing}.settings", f"the ConfigMap {namespace}/{product.config_map}"
    deployment = _get_deployment(context)
    try:
        config = parse_settings(_read_settings(context, deployment))
        if context.queueing == "kueue":
            findings = list(kueue_settings.check_config(config, _build_kueue_environment(context, deployment)))
        else:
            findings = list(volcano_settings.check_config(config))
    except UnreadableSettings as error:
        fix = f"Have {product.name} read valid settings from {place}. Those that Fairway needs are printed by:"
        found = f"The settings of {product.name} in {place} cannot be checked: {error}"
        return [problem(code, found, fix, "fairway admin render --settings")]
    # Kueue reads its settings only as it starts.
    where = f"In {place}" + f" (then restart {product.deployment})" * (context.queueing == "kueue")
    placed = (replace(finding, mend=f"{where}, {finding.mend}") for finding in findings)
    return findings_or(placed, ok(code, f"The settings in {place} leave the decisions to Fairway."))


def _read_settings(context: CheckContext, deployment: Manifest | None) -> str:
    """Returns the text of the settings file that the Deployment really uses. Raises UnreadableSettings."""
    product = PRODUCTS[context.queueing]
    config_map = context.contents.api.get(CONFIG_MAPS, product.config_map, context.queueing_namespace)
    if config_map is None:
        raise UnreadableSettings("it does not exist.")
    key = product.usual_key
    if deployment:
        volumes = deployment["spec"]["template"]["spec"].get("volumes", ())
        paths = _get_flag_values(_get_container(deployment, product), product.flag)
        if not paths or product.config_map not in [volume.get("configMap", {}).get("name") for volume in volumes]:
            raise UnreadableSettings(f"{product.deployment} does not mount it and name it with {product.flag}.")
        key = PurePosixPath(paths[-1]).name
    files = config_map.get("data") or {}
    if key not in files:
        raise UnreadableSettings(f"it has no key {key}.")
    return str(files[key])


def _build_kueue_environment(context: CheckContext, deployment: Manifest | None) -> kueue_settings.KueueEnvironment:
    contents = context.contents
    gates = _get_flag_values(_get_container(deployment, PRODUCTS["kueue"]), "--feature-gates") if deployment else []
    optional = [kind for kind in (*kinds.ADOPTABLE, RAY_CLUSTERS) if kind not in (kinds.JOBS, kinds.PODS)]
    return kueue_settings.KueueEnvironment(
        team_namespaces=context.team_namespaces or {"a team's": {MANAGED: "true", OWNER: context.owner}},
        other_namespaces={
            name: labels for name, labels in contents.namespaces.items() if name not in context.team_namespaces
        },
        kinds=frozenset(kind.name for kind in optional if contents.serves(kind)),
        gate_flags=",".join(gates),
        namespace=context.queueing_namespace,
        dra=contents.config.dra,
        gpu_resources=contents.config.gpu_resources,
    )


def _get_deployment(context: CheckContext) -> Manifest | None:
    return context.contents.api.get(DEPLOYMENTS, PRODUCTS[context.queueing].deployment, context.queueing_namespace)


def _get_container(deployment: Manifest, product: Product) -> Manifest:
    """Returns the Deployment's container that is given the settings file, or else its first."""
    containers: list[Manifest] = deployment["spec"]["template"]["spec"]["containers"]
    return next((container for container in containers if _get_flag_values(container, product.flag)), containers[0])


def _get_flag_values(container: Manifest, name: str) -> list[str]:
    """Returns each value that a container's command gives a flag, as `--name=value` or as `--name value`."""
    words = [*container.get("command", ()), *container.get("args", ())]
    return [
        following if word == name else word.removeprefix(f"{name}=")
        for word, following in zip(words, [*words[1:], ""], strict=False)
        if word.partition("=")[0] == name
    ]
