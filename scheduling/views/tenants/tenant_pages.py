"""The tenant tree, and each tenant's page."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST, require_safe

from scheduling.actions.tenants.lifecycle import remove_tenant
from scheduling.queries.fleet.gpu_use import list_job_uses, list_team_uses
from scheduling.queries.quotas.exposure import list_exposed_jobs
from scheduling.queries.quotas.grants import list_expiring_grants
from scheduling.queries.quotas.isolation import build_isolation_report
from scheduling.queries.quotas.person_usage import list_cap_usage, list_person_usage
from scheduling.queries.quotas.quota_usage import QuotaUsage, list_quota_usage
from scheduling.views.jobs.confirmation import question_listing_jobs
from tenants.access import actor_of
from tenants.actor import Role
from tenants.errors import NotFound
from tenants.formats.units import format_cpu, readable_bytes
from tenants.formats.wording import join_truncated
from tenants.hardware.accelerators import round_gpus
from tenants.models import Pool, Tenant
from tenants.views.confirmation import Question, confirm
from tenants.views.pages import get_admin_actor, get_tenant_or_404, render_live

MAX_CAP_METERS, MAX_IDLE_JOBS, TENANTS_A_PAGE = 6, 10, 100


@dataclass(frozen=True)
class TreeRow:
    """One tenant in a table of the tenant tree."""

    tenant: Tenant
    depth: int
    quota_usages: Sequence[QuotaUsage]


def flatten_tree(tenants: Iterable[Tenant], held: Iterable[QuotaUsage]) -> list[TreeRow]:
    """Returns the tenants as table rows, depth first. A tenant whose parent is not among them is a root."""
    known = {tenant.pk: tenant for tenant in tenants}
    children, own = defaultdict(list), defaultdict(list)
    for tenant in known.values():
        children[tenant.parent_id if tenant.parent_id in known else None].append(tenant)
    for quota_usage in held:
        own[quota_usage.tenant.pk].append(quota_usage)

    def below(parent_id: int | None, depth: int) -> Iterator[TreeRow]:
        for tenant in children[parent_id]:
            yield TreeRow(tenant, depth, own[tenant.pk])
            yield from below(tenant.pk, depth + 1)

    return list(below(None, 0))


@require_safe
def team_tree(request: HttpRequest) -> HttpResponse:
    actor = actor_of(request)
    tree_rows = flatten_tree(Tenant.objects.visible_to(actor).not_removed(), list_quota_usage(actor, timezone.now()))
    page = Paginator(tree_rows, TENANTS_A_PAGE).get_page(request.GET.get("page"))
    return render_live(request, "tenants/tree.html", {"tree_rows": list(page), "page": page})


@require_safe
def tenant_detail(request: HttpRequest, name: str) -> HttpResponse:
    actor, tenant, now = actor_of(request), get_tenant_or_404(request, name), timezone.now()
    if tenant.removed_at:
        return render(request, "tenants/removed.html", {"tenant": tenant})
    held = list_quota_usage(actor, now)
    own = [quota_usage for quota_usage in held if quota_usage.tenant == tenant]
    people = list_person_usage(actor, tenant, held)
    context = {
        "quota_usages": own,
        "gpu_uses": list_team_uses(actor, now, tenant),
        "idle_jobs": [use for use in list_job_uses(actor, now, tenant) if use.state == "idle"][:MAX_IDLE_JOBS],
        "budgets": [quota_usage for quota_usage in own if quota_usage.budget_hours is not None],
        "caps": list(_caps(tenant, own)),
        "tree_rows": flatten_tree(Tenant.objects.not_removed().filter(parent=tenant), held),
        "other_pools": Pool.objects.exclude(pk__in=[quota_usage.pool.pk for quota_usage in own]),
        "expiring": list_expiring_grants(actor, tenant, now),
        "people": people,
        "cap_uses": list(islice(list_cap_usage(actor, tenant, people), MAX_CAP_METERS)),
        "exposed": list_exposed_jobs(actor, tenant, held, now),
        "totals": {
            "guaranteed": sum(quota_usage.guarantee_in_force for quota_usage in own),
            "used": round_gpus(sum(quota_usage.used for quota_usage in own)),
            "idle": round_gpus(sum(quota_usage.idle_guarantee for quota_usage in own)),
            "borrowed": round_gpus(sum(quota_usage.borrowed for quota_usage in own)),
            "waiting": round_gpus(sum(quota_usage.waiting for quota_usage in own)),
        },
        "real_clusters": list({held.pool.cluster: None for held in own if not held.pool.cluster.is_simulated}),
    }
    return render_live(request, "tenants/detail.html", tenant_tabs_context(request, tenant) | context)


def tenant_tabs_context(request: HttpRequest, tenant: Tenant) -> dict[str, Any]:
    """Returns the context that tenants/frame.html needs on each of a tenant's tabs."""
    if tenant.removed_at:
        raise NotFound(f"{tenant} has been removed.")
    actor = actor_of(request)
    return {
        "tenant": tenant,
        "has_children": Tenant.objects.not_removed().filter(parent=tenant).exists(),
        "is_lead": actor.has_role(Role.LEAD, tenant.pk),
        "may_submit": tenant.is_team and actor.has_role(Role.MEMBER, tenant.pk),
    }


@require_POST
def remove(request: HttpRequest, name: str) -> HttpResponse:
    tenant, actor = get_tenant_or_404(request, name), get_admin_actor(request)
    if not (tenant.removed_at or Tenant.objects.not_removed().filter(parent=tenant).exists()):
        confirm(request, _removal_question(tenant))
    remove_tenant(tenant, actor=actor)
    messages.success(request, f"Removed {name}. Its jobs are being stopped.")
    return redirect("teams")


def _removal_question(tenant: Tenant) -> Question:
    ending = {
        "Its members lose their roles": tenant.memberships.values_list("user__username", flat=True),
        "Its tokens are revoked": tenant.tokens.live(timezone.now()).values_list("name", flat=True),
        "Its quotas end": tenant.quotas.values_list("pool__name", flat=True),
    }
    effects = [f"{what}: {join_truncated(sorted(names))}." for what, names in ending.items() if names]
    effects.append("Its jobs are cancelled. Its usage history and volumes stay.")
    back = reverse("tenant", args=[tenant.name])
    return question_listing_jobs(f"Remove {tenant}?", effects, f"Remove {tenant.kind}", tenant.jobs.unfinished(), back)


def _caps(tenant: Tenant, own: Iterable[QuotaUsage]) -> Iterator[tuple[str, str]]:
    """Yields a label and a description for each of the tenant's restrictions."""
    if tenant.tiers:
        yield "Tiers", ", ".join(tenant.tiers)
    if tenant.mig_profiles:
        yield "MIG profiles", ", ".join(tenant.mig_profiles)
    if tenant.min_cpu_millis is not None:
        yield "CPUs per pod", f"At least {format_cpu(tenant.min_cpu_millis)}"
    if tenant.min_memory_bytes is not None:
        yield "Memory per pod", f"At least {readable_bytes(tenant.min_memory_bytes)}"
    if tenant.person_limit is not None:
        yield "GPUs per person", f"{tenant.person_limit:,} in a cluster"
    if tenant.cpu_limit_millis is not None:
        yield "CPUs", f"{format_cpu(tenant.cpu_limit_millis)} in a cluster, for all its jobs together"
    if tenant.memory_limit_bytes is not None:
        yield "Memory", f"{readable_bytes(tenant.memory_limit_bytes)} in a cluster, for all its jobs together"
    for quota_usage in own:
        if quota_usage.quota.lend_limit is not None:
            yield f"Lending in {quota_usage.pool}", f"At most {quota_usage.quota.lend_limit:,} of its idle GPUs"


@require_safe
def isolation(request: HttpRequest, name: str) -> HttpResponse:
    """Shows what a tenant has to itself, and what it shares with others."""
    tenant = get_tenant_or_404(request, name)
    frame, found = (
        tenant_tabs_context(request, tenant),
        build_isolation_report(actor_of(request), tenant, timezone.now()),
    )
    sharing = {each.kind: each for each in found.shared}
    return render_live(request, "tenants/isolation.html", {"isolation": found, **frame, **sharing})
