"""Checks that a namespace's ResourceQuotas have room for a whole gang. The API server checks one pod at a time."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from scheduling.pods import Manifest
from scheduling.pods.affinity import selects
from scheduling.pods.requests import Amounts, format_quantity, parse_amounts, pod_requests


def describe_quota_shortage(quotas: Iterable[Manifest], specs: Sequence[tuple[Manifest, int]]) -> str:
    """Returns a sentence if a quota has no room now for these pod specs, each with its count. Otherwise ""."""
    for quota in quotas:
        asked: Amounts = Counter()
        for spec, count in specs:
            if _is_in_scope(spec, quota["spec"]):
                asked.update({name: amount * count for name, amount in pod_requests(spec).items()})
        hard, used = (_by_resource(quota.get("status", {}).get(part, {})) for part in ("hard", "used"))
        for name, most in hard.items():
            if asked[name] and used[name] + asked[name] > most:
                left, needed = (format_quantity(name, amount) for amount in (max(0, most - used[name]), asked[name]))
                title = f"the ResourceQuota {quota['metadata']['name']}"
                return f"Its pods need {needed} of {name}, and {title} has {left} left."
    return ""


def _by_resource(quantities: Mapping[str, str]) -> Amounts:
    return parse_amounts(
        {key.removeprefix("requests.").removeprefix("count/"): text for key, text in quantities.items()}
    )


def _is_in_scope(spec: Manifest, quota: Manifest) -> bool:
    """Whether a ResourceQuota's scopes cover a pod with this spec."""
    deadline = "Terminating" if spec.get("activeDeadlineSeconds") else "NotTerminating"
    scopes = {deadline: "", "NotBestEffort": "", "PriorityClass": spec.get("priorityClassName", "")}
    tests = [{"key": scope, "operator": "Exists"} for scope in quota.get("scopes", ())]
    tests += [test | {"key": test["scopeName"]} for test in quota.get("scopeSelector", {}).get("matchExpressions", ())]
    return selects({"matchExpressions": tests}, scopes)
