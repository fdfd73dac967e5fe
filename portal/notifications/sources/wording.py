from datetime import UTC, datetime

from tenants.models import Grant, QuotaRequest


def when(moment: datetime) -> str:
    """In UTC, since one text goes to many readers."""
    moment = moment.astimezone(UTC)
    return f"{moment.day} {moment:%b %Y %H:%M} UTC"


def amount(addition: QuotaRequest | Grant) -> str:
    gpus, sort = (addition.guaranteed, "guaranteed") if addition.guaranteed else (addition.limit, "borrowable")
    return f"{gpus:,} more {sort} GPU{'s' * (gpus != 1)} in {addition.pool}"


def period(addition: QuotaRequest | Grant) -> str:
    start = when(addition.starts_at) if addition.starts_at else "approval"
    return f"From {start} until {when(addition.ends_at)}." if addition.ends_at else f"From {start}, with no end."
