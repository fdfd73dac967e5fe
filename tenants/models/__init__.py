from tenants.models.audit import AuditEntry
from tenants.models.fleet import Cluster, Pool
from tenants.models.quota import Grant, GuaranteeChange, Quota, QuotaRequest
from tenants.models.tenant import Membership, Tenant, User
from tenants.models.tier import Tier
from tenants.models.token import Token

__all__ = [
    "AuditEntry",
    "Cluster",
    "Grant",
    "GuaranteeChange",
    "Membership",
    "Pool",
    "Quota",
    "QuotaRequest",
    "Tenant",
    "Tier",
    "Token",
    "User",
]
