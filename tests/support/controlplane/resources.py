"""Parses resource quantities, and adds up a pod's requests."""

import re
from collections import Counter
from decimal import Decimal

SUFFIXES = {"": 1, "m": Decimal("0.001")}
for power, letter in enumerate("KMGTPE", 1):
    SUFFIXES |= {letter.replace("K", "k"): 1000**power, f"{letter}i": 1024**power}


def amounts(quantities):
    return Counter({name: number(quantity) for name, quantity in (quantities or {}).items()})


def requests(pod_spec):
    """Returns a pod's effective requests.

    Init containers run one at a time, and a limit stands for a missing request.
    """
    total = sum(map(_container, pod_spec["containers"]), Counter())
    for container in pod_spec.get("initContainers", ()):
        total |= _container(container)
    return total + Counter(pods=1)


def _container(container):
    resources = container.get("resources", {})
    return amounts({**resources.get("limits", {}), **resources.get("requests", {})})


def number(quantity):
    digits, suffix = re.fullmatch(r"(.*?)([a-zA-Z]*)", str(quantity)).groups()
    return Decimal(digits) * SUFFIXES[suffix]
