"""The task that deletes old receipts and drafts."""

from celery import shared_task

from portal.forms.drafts import prune_drafts
from portal.forms.idempotency import prune_receipts


@shared_task
def prune_forms() -> None:
    prune_receipts()
    prune_drafts()
