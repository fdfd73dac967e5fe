"""The receipts and drafts of posted forms. Their content is encrypted with each form's own key."""

from django.db import models

from tenants.models import clock
from tenants.models.user import User


class FormReceipt(models.Model):
    """Records that a form has been acted on. It is committed with the form's first write."""

    digest = models.CharField(max_length=64, unique=True)  # of the form's key, its address and its values
    form = models.CharField(max_length=64, db_index=True)  # the same without the values
    request_id = models.UUIDField()  # of the request that acted
    created_at = models.DateTimeField(default=clock.now, db_index=True)
    answer = models.BinaryField(null=True)  # null until that request has been answered
    page = models.BinaryField(null=True)  # an answer's body, which may show a secret and is soon erased

    def __str__(self) -> str:
        return self.digest


class FormDraft(models.Model):
    """Holds the values of a form that could not be acted on, until its sender has signed in again."""

    digest = models.CharField(max_length=64, unique=True)  # of the form's key
    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    saved_at = models.DateTimeField(default=clock.now)
    values = models.BinaryField()

    def __str__(self) -> str:
        return self.digest
