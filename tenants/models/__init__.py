"""The models of people, tenants, quotas, tokens, the declared fleet and the audit log.

They import only `actor`, `hardware` and the layers below those. Changes go through `tenants.actions`.
"""

from tenants.models.audit import AuditEntry
from tenants.models.fleet import Cluster, Pool
from tenants.models.form_records import FormDraft, FormReceipt
from tenants.models.history import PastParent, PastQuota, RateChange
from tenants.models.quota import Grant, GuaranteeChange, PersonCap, Quota, QuotaRequest
from tenants.models.team_request import TeamRequest
from tenants.models.tenant import Membership, Tenant
from tenants.models.tier import Tier
from tenants.models.token import Token
from tenants.models.user import User

__all__ = [
    "AuditEntry",
    "Cluster",
    "FormDraft",
    "FormReceipt",
    "Grant",
    "GuaranteeChange",
    "Membership",
    "PastParent",
    "PastQuota",
    "PersonCap",
    "Pool",
    "Quota",
    "QuotaRequest",
    "RateChange",
    "TeamRequest",
    "Tenant",
    "Tier",
    "Token",
    "User",
]
