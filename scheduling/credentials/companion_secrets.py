"""Erasing the Secrets that came with a manifest, while it stays possible to tell whether two were the same."""

from django.utils.crypto import salted_hmac

from scheduling.pods import Manifest
from scheduling.pods.companions import compute_digest

ERASED = "erased"  # in place of a Secret's values: its version


def keyed(digest: str) -> str:
    """Returns a digest against which nobody can test guesses without the portal's secret key."""
    return salted_hmac("fairway.secret-digest", digest, algorithm="sha256").hexdigest()[: len(digest)]


def version_of(companion: Manifest) -> str:
    """Returns a digest of the object's contents, which is the same once its values have been erased."""
    if companion["kind"] != "Secret":
        return compute_digest(companion)
    return companion.get(ERASED) or keyed(compute_digest(companion))


def erased(companion: Manifest) -> Manifest:
    """Returns the object without its values if it is a Secret, so that they stay in no database or backup."""
    if companion["kind"] != "Secret":
        return companion
    return {"kind": "Secret", "metadata": {"name": companion["metadata"]["name"]}, ERASED: version_of(companion)}
