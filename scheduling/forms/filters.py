from django import forms
from django.db.models import Q
from django.http import QueryDict

from scheduling.models import Job, LogTail
from tenants.actor import Actor
from tenants.forms.controls import LimitedTextField
from tenants.forms.filters import FilterForm, row_choice_field, search_field
from tenants.models import Tenant, Tier
from tenants.models.actor_names import actor_names_like


class LogFilter(forms.Form):
    MOST_ATTEMPTS = 100

    def __init__(self, data: QueryDict, job: Job) -> None:
        super().__init__(data)
        attempts = job.attempts.reverse()[: self.MOST_ATTEMPTS]
        if job.origin == Job.Origin.PORTAL:
            first, *others = job.worker_names
        else:
            first, others = "The first", []
        kept = LogTail.objects.filter(attempt__in=attempts).order_by("worker").values_list("worker", flat=True)
        names = dict.fromkeys(name for name in (*others, *kept.distinct()) if name != first)
        workers = [("", first), *zip(names, names, strict=True)]
        # `follow` checks the worker, so that a link can name any.
        self.fields["worker"] = LimitedTextField(required=False, max_length=253, widget=forms.Select(choices=workers))
        self.fields["attempt"] = forms.TypedChoiceField(
            required=False,
            coerce=int,
            empty_value=None,
            choices=[("", "Latest"), *attempts.values_list("number", "number")],
        )


class JobFilter(FilterForm):
    lookups = {"state": "state", "tenant": "tenant", "tier": "tier"}

    q = search_field("Name, number or person")
    state = forms.ChoiceField(
        required=False,
        choices=[("", "All"), ("unfinished", "Unfinished"), *Job.State.choices, ("interrupted", "Ever interrupted")],
    )

    def __init__(self, data: QueryDict, actor: Actor) -> None:
        super().__init__(data)
        self.actor = actor
        self.fields["tenant"] = row_choice_field("Team", Tenant.objects.visible_to(actor).teams())
        self.fields["tier"] = row_choice_field("Tier", Tier.objects.all())
        self.fields["owner"] = forms.ChoiceField(required=False, choices=[("", "Anyone"), ("me", "Me")])

    def condition(self, name: str, value: str) -> Q:
        match name, value:
            case "q", _:
                number = value.removeprefix("#")
                by_number = Q(pk=int(number)) if number.isdecimal() else Q()
                return Q(name__icontains=value) | Q(submitted_by__in=actor_names_like(value)) | by_number
            case "state", "unfinished":
                return Q(state__in=Job.UNFINISHED)
            case "state", "interrupted":
                return Q(interruptions__gt=0)
            case "owner", _:
                return Q(owner=self.actor.user_id)
        return super().condition(name, value)
