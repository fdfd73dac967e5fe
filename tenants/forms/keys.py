"""The signed key that each form carries: whom it was shown to, when, and a random nonce."""

import secrets
from base64 import urlsafe_b64encode
from datetime import timedelta
from typing import NamedTuple, Self

from cryptography.fernet import Fernet
from django.core import signing
from django.utils import timezone
from django.utils.crypto import salted_hmac

KEY_FIELD = "form_key"
TOKEN_FIELDS = ("csrfmiddlewaretoken", KEY_FIELD)
LIFETIME = timedelta(days=30)


class FormKey(NamedTuple):
    """Identifies one opening of a form by one person.

    The server stores only digests of `nonce`, so it cannot read what it encrypted until the browser asks.
    """

    user_id: int
    nonce: str
    issued_at: int

    @classmethod
    def new(cls, user_id: int) -> Self:
        return cls(user_id, secrets.token_urlsafe(16), int(timezone.now().timestamp()))

    @classmethod
    def read(cls, signed: str) -> Self | None:
        """Parses a signed key. Returns None unless this portal signed it."""
        try:
            return cls(*signing.Signer(salt=KEY_FIELD).unsign_object(signed))
        except signing.BadSignature:
            return None

    def signed(self) -> str:
        return signing.Signer(salt=KEY_FIELD).sign_object(self)

    @property
    def is_expired(self) -> bool:
        return timezone.now().timestamp() - self.issued_at > LIFETIME.total_seconds()

    def digest(self, *about: object) -> str:
        """Returns a keyed hash of the nonce and these values, under which a receipt or a draft is stored."""
        return salted_hmac("form digest", ascii((self.nonce, *about)), algorithm="sha256").hexdigest()

    def cipher(self) -> Fernet:
        return Fernet(urlsafe_b64encode(salted_hmac("form cipher", self.nonce, algorithm="sha256").digest()))
