"""The ConfigMaps, Secrets, claims and Services that come in the same file as a job's manifest."""

import hashlib
import json
from base64 import b64encode

from scheduling.pods import Manifest


def compute_digest(companion: Manifest) -> str:
    """Returns a plain digest of the object's contents. A Secret's may be kept only beside its values."""
    return hashlib.sha256(json.dumps(companion, sort_keys=True).encode()).hexdigest()[:32]


def as_stored(companion: Manifest) -> Manifest:
    """Returns a Secret as the API server keeps it, with its `stringData` in its `data`; any other object as it is."""
    texts = companion.get("stringData")
    if not isinstance(texts, dict):
        return companion
    data = (companion.get("data") or {}) | {key: b64encode(str(text).encode()).decode() for key, text in texts.items()}
    return {key: value for key, value in companion.items() if key != "stringData"} | {"data": data}
