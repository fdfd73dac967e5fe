"""Checks the versions of Kubernetes, Kueue and Volcano."""

import re

from scheduling.clusters.findings import Finding, ok, problem, warning

Version = tuple[int, int]
# The oldest that can work, and the one that Fairway was written for. Kubernetes 1.32 honours a Job's `managedBy`.
VERSIONS: dict[str, tuple[Version, Version]] = {
    "Kubernetes": ((1, 32), (1, 34)),
    "Kueue": ((0, 19), (0, 19)),
    "Volcano": ((1, 15), (1, 15)),
}


def check_version(product: str, text: str) -> Finding:
    """Returns a problem if a version is too old, and a warning if it is not the one that Fairway was written for."""
    code, (oldest, known) = f"{product.lower()}.version", VERSIONS[product]
    supported = f"{product} {known[0]}.{known[1]}"
    parsed = re.match(r"v?(\d{1,4})\.(\d{1,4})", text)
    if not parsed:
        return warning(code, f"The version of {product} cannot be told from {text!r}.", f"Make sure it is {supported}.")
    version = int(parsed[1]), int(parsed[2])
    if version < oldest:
        return problem(code, f"{product} {text} is too old.", f"Upgrade to {supported}.")
    if version != known:
        found = f"This is {product} {text}, and Fairway was written for {supported}."
        return warning(code, found, f"Use {supported}, or try a few jobs before the teams rely on it.")
    return ok(code, f"{product} is {text}.")


def get_image_tag(image: str) -> str:
    """Returns an image's tag, ignoring the colons of a registry's port and of a digest."""
    return image.partition("@")[0].rpartition("/")[2].partition(":")[2]
