"""The pages of the inbox, of a person's and a team's notification settings, and of all deliveries for admins."""

from datetime import timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import Count, Exists, OuterRef, Q, QuerySet, Subquery
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_POST, require_safe

from portal.notifications import actions
from portal.notifications.events import JOB_TOPIC_PREFIX
from portal.notifications.models import AllowedHost, Delivery, Notification, Webhook
from portal.notifications.specs import new_secret
from portal.notifications.sponsors import why_suspended
from portal.notifications.times import in_zone
from portal.notifications.web.forms import HostForm, InboxFilter, PreferencesForm, WebhookChangeForm, WebhookForm
from scheduling.models import Job
from scheduling.views.jobs.job_pages import job_rows
from scheduling.views.tenants.tenant_pages import tenant_tabs_context
from tenants.access import actor_of, actors_for
from tenants.actor import Actor, Role
from tenants.errors import Conflict
from tenants.formats.wording import join_truncated
from tenants.models import Tenant
from tenants.views.account import get_signed_in_user
from tenants.views.confirmation import Question, confirm, confirming
from tenants.views.pages import (
    PAGE_SIZE,
    form_data,
    get_admin_actor,
    get_tenant_or_404,
    paginate,
    render_form,
    render_live,
    takes_form,
)

MAX_DELIVERIES = 20
DAY = timedelta(days=1)


@require_safe
def inbox(request: HttpRequest) -> HttpResponse:
    actor, filters = actor_of(request), InboxFilter(request.GET)
    mine = Notification.objects.visible_to(actor)
    latest = _deliveries(actor).filter(user=actor.user_id, tries__gt=0, at__gt=timezone.now() - DAY).first()
    page, zone = (
        paginate(request, filters.filter_queryset(mine.select_related("tenant").defer("subjects"))),
        timezone.get_current_timezone(),
    )
    context = {
        "filters": filters,
        "page": page,
        "rows": [(row, in_zone(row.title, zone), in_zone(row.text, zone)) for row in page],
        "unread": mine.unread().count(),
        "undelivered": latest if latest and latest.error else None,
    }
    return render_live(request, "notifications/inbox.html", context)


@require_safe
def summary(request: HttpRequest, uid: UUID) -> HttpResponse:
    """Lists the jobs or events that a summary counts, whether it went to an inbox, a mailbox or a webhook."""
    actor, zone = actor_of(request), timezone.get_current_timezone()
    message = Notification.objects.visible_to(actor).filter(uid=uid).first() or get_object_or_404(
        Delivery.objects.sent_to(actor), uid=uid
    )
    page = Paginator(message.subjects, PAGE_SIZE).get_page(request.GET.get("page"))
    context: dict[str, Any] = {"message": message, "page": page}
    if message.topic.startswith(JOB_TOPIC_PREFIX):
        jobs = Job.objects.visible_to(actor).filter(pk__in=[job_id for [job_id] in page])
        context["rows"] = job_rows(
            jobs.select_related("tenant", "tier", "cluster").defer("pod", "manifest", "companions")
        )
    else:
        context["links"] = [(in_zone(line, zone), path) for _, line, path in page]
    return render_live(request, "notifications/summary.html", context)


@require_POST
def read_all(request: HttpRequest) -> HttpResponse:
    actions.mark_read(None, actor=actor_of(request))
    return redirect("notifications")


@require_POST
def follow(request: HttpRequest, pk: int) -> HttpResponse:
    """Marks a notification as read, and redirects to the page that it is about."""
    actor = actor_of(request)
    notification = get_object_or_404(Notification.objects.visible_to(actor), pk=pk)
    actions.mark_read([pk], actor=actor)
    return redirect(notification.path)


@takes_form
def own_settings(request: HttpRequest) -> HttpResponse:
    actor = actor_of(request)
    form = PreferencesForm(form_data(request), get_signed_in_user(request))
    if form.is_valid():
        with form.showing_refusals(), form.unchanged():
            actions.set_preferences(form.values(), actor=actor)
            messages.success(request, "Your choices are saved.")
            return redirect("notification-settings")
    context = {"form": form, "led": Tenant.objects.not_removed().filter(pk__in=actor.tenant_ids(Role.LEAD))}
    channels = _channels(actor, Q(user=actor.user_id), Q(user=actor.user_id))
    return render_live(request, "notifications/settings.html", context | channels)


@require_safe
def team_settings(request: HttpRequest, name: str) -> HttpResponse:
    tenant = get_tenant_or_404(request, name, Role.LEAD)
    channels = _channels(actor_of(request), Q(tenant=tenant), Q(webhook__tenant=tenant))
    return render_live(request, "notifications/team.html", tenant_tabs_context(request, tenant) | channels)


@takes_form
def overview(request: HttpRequest) -> HttpResponse:
    """Shows an admin all webhooks and the deliveries with errors, and lets them allow a host."""
    actor, form = get_admin_actor(request), HostForm(form_data(request))
    if form.is_valid():
        with form.showing_refusals():
            messages.success(request, f"Webhooks may now be sent to {actions.allow_host(form.values(), actor=actor)}.")
            return redirect("notification-admin")
    counts = Delivery.objects.filter(tried_at__gt=timezone.now() - DAY).aggregate(
        sent=Count("pk", Q(state=Delivery.State.SENT)),
        failed=Count("pk", Q(state=Delivery.State.FAILED)),
        retrying=Count("pk", Q(state=Delivery.State.PENDING) & ~Q(error="")),
    )
    context = {"form": form, "counts": counts, "is_overview": True, "has_links": bool(settings.FAIRWAY_PUBLIC_URL)}
    return render_live(request, "notifications/admin.html", context | _channels(actor, Q(), ~Q(error="")))


@require_POST
def disallow(request: HttpRequest, pk: int) -> HttpResponse:
    actor = get_admin_actor(request)
    host = get_object_or_404(AllowedHost, pk=pk)
    silenced = Webhook.objects.filter(origin=host.origin).select_related("user", "tenant").order_by("pk")
    names = [f"{each.name} of {each.tenant or each.user}" for each in silenced]
    effect = (
        f"Nothing more is sent to these webhooks: {join_truncated(names)}." if names else "No webhook posts there now."
    )
    confirm(request, Question(f"Stop sending to {host}?", [effect], "Stop sending", reverse("notification-admin")))
    actions.disallow_host(host, actor=actor)
    messages.success(request, f"Nothing more is sent to {host}.")
    return redirect("notification-admin")


@takes_form
@sensitive_post_parameters()
def new_webhook(request: HttpRequest, name: str | None = None) -> HttpResponse:
    tenant = get_tenant_or_404(request, name, Role.LEAD) if name else None
    form = WebhookForm(form_data(request), secret=new_secret())
    back = reverse("team-notifications", args=[name]) if name else reverse("notification-settings")
    if form.is_valid():
        with form.showing_refusals():
            webhook = actions.add_webhook(tenant, form.values(), actor=actor_of(request))
            messages.success(request, f"{webhook.name} is saved. Send it a test to be sure.")
            return redirect(back)
    hosts = ", ".join(AllowedHost.objects.values_list("origin", flat=True))
    intro = f"Its URL must be at {hosts}." if hosts else "No host is allowed yet. An admin has to allow yours first."
    title = f"New webhook for {tenant or 'you'}"
    return render_form(request, form, title=title, intro=intro, submit="Save webhook", back=back)


@takes_form
def edit_webhook(request: HttpRequest, pk: int) -> HttpResponse:
    webhook = _find(request, pk)
    form, back = WebhookChangeForm(form_data(request), webhook), _home(request, webhook)
    if form.is_valid():
        with form.showing_refusals(), form.unchanged():
            actions.change_webhook(webhook, form.values(), actor=actor_of(request))
            return redirect(back)
    intro = f"It posts to {webhook.origin}. For another URL or secret, add a new one and remove this."
    return render_form(request, form, title=f"Webhook {webhook.name}", intro=intro, submit="Save", back=back)


@require_POST
def take_over_webhook(request: HttpRequest, pk: int) -> HttpResponse:
    webhook = _find(request, pk)
    back = _home(request, webhook)
    effects = [
        f"The news of {webhook.tenant} will be sent to {webhook.origin} for as long as you lead it.",
        f"Only {webhook.created_by}, who added it, has seen the whole URL. If you are not sure that it is the team's, "
        "remove it and add a new one.",
    ]
    with confirming(request, Question(f"Take over {webhook}?", effects, "Take over", back=back)):
        actions.take_over_webhook(webhook, actor=actor_of(request))
    messages.success(request, f"You are now the sponsor of {webhook}.")
    return redirect(back)


@require_POST
def remove_webhook(request: HttpRequest, pk: int) -> HttpResponse:
    webhook = _find(request, pk)
    effect = f"Nothing more is sent to it at {webhook.origin}. Its URL and secret cannot be brought back."
    confirm(request, Question(f"Remove {webhook.name}?", [effect], "Remove", _home(request, webhook)))
    actions.remove_webhook(webhook, actor=actor_of(request))
    messages.success(request, f"{webhook.name} is removed.")
    return redirect(_home(request, webhook))


@require_POST
def send_test(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    webhook = None if pk is None else _find(request, pk)
    try:
        actions.send_test(webhook, actor=actor_of(request))
        messages.success(request, "A test is on its way. Its outcome shows on this page in a few seconds.")
    except Conflict as refusal:
        messages.warning(request, refusal.detail)
    return redirect(_home(request, webhook) if webhook else "notification-settings")


def _find(request: HttpRequest, pk: int) -> Webhook:
    return get_object_or_404(Webhook.objects.visible_to(actor_of(request)), pk=pk)


def _home(request: HttpRequest, webhook: Webhook) -> str:
    """Returns the URL of the page that lists this webhook."""
    if webhook.tenant:
        return reverse("team-notifications", args=[webhook.tenant.name])
    return reverse("notification-settings" if webhook.user_id == request.user.pk else "notification-admin")


def _deliveries(actor: Actor) -> QuerySet[Delivery]:
    return Delivery.objects.visible_to(actor).select_related("user", "webhook__tenant").defer("subjects")


def _channels(actor: Actor, of_webhooks: Q, of_deliveries: Q) -> dict[str, Any]:
    """Returns the context for a page's lists of webhooks and recent deliveries."""
    ended = Delivery.objects.filter(Q(state=Delivery.State.SENT) | ~Q(error=""), webhook=OuterRef("pk"))
    webhooks = (
        Webhook.objects.visible_to(actor).filter(of_webhooks).select_related("user", "tenant", "sponsor", "token")
    )
    listed = webhooks.defer("url", "secret").annotate(
        is_allowed=Exists(AllowedHost.objects.filter(origin=OuterRef("origin"))),
        last_error=Subquery(ended.order_by("-tried_at").values("error")[:1]),
    )
    now = timezone.now()
    sponsors = actors_for({webhook.sponsor for webhook in listed if webhook.sponsor}, now)
    return {
        "mail_server": settings.FAIRWAY_MAIL_SERVER,
        "hosts": AllowedHost.objects.all(),
        "webhooks": [(webhook, why_suspended(webhook, now, sponsors)) for webhook in listed],
        "deliveries": _deliveries(actor).filter(of_deliveries)[:MAX_DELIVERIES],
    }
