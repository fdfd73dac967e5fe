"""Recognises a submission that repeats an earlier one under the same Idempotency-Key."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from scheduling.credentials.companion_secrets import keyed
from scheduling.models import Job, Sweep
from tenants.actor import Actor, Role
from tenants.errors import Conflict, Invalid
from tenants.models import Tenant

Submitted = TypeVar("Submitted", Job, Sweep)
MAX_KEY_LENGTH = 200


@dataclass(frozen=True)
class IdempotencyKey:
    """A request's key, with a digest of its body. Both are empty if the request has no key."""

    value: str
    fingerprint: str

    @classmethod
    def for_request(cls, key: str, body: Any) -> Self:
        """Validates a request's key, and fingerprints its body."""
        if len(key) > MAX_KEY_LENGTH or not key.isprintable():
            raise Invalid({"Idempotency-Key": f"A key is at most {MAX_KEY_LENGTH} printable characters."})
        if not key:
            return cls("", "")
        text = json.dumps(body, sort_keys=True, default=str)
        digest = hashlib.sha256(text.encode()).hexdigest()
        # The rest of a body is stored, but a manifest's Secrets are erased, and must not be guessable from the digest.
        return cls(key, keyed(digest) if '"manifest"' in text and "Secret" in text else digest)

    def find_first(self, model: type[Submitted], actor: Actor, team: Tenant | None = None) -> Submitted | None:
        """Returns the job or sweep that an earlier request made with this key and body.

        Each team has its own keys. With `team`, raises Conflict if the team has used the key for another body. Without,
        as when today's rules refuse the body, looks among what the actor submitted and the teams it may submit for.
        """
        if not self.value:
            return None
        # The key's index starts with the team. It is partial, so SQLite uses it only if a query repeats its condition.
        teams = [team.pk] if team else Tenant.objects.visible_to(actor)
        rows = model.objects.filter(tenant__in=teams, idempotency_key=self.value).exclude(idempotency_key="").order_by()
        for pk, fingerprint, team_id, owner_id in rows.values_list("pk", "fingerprint", "tenant", "owner"):
            is_allowed = actor.has_role(Role.MEMBER, team_id) or (actor.user_id and owner_id == actor.user_id)
            if fingerprint == self.fingerprint and is_allowed:
                return rows.get(pk=pk)
            if team:
                text = f"This key made {rows.get(pk=pk)}, from another body."
                raise Conflict("idempotency_key_reused", text, field="Idempotency-Key")
        return None
