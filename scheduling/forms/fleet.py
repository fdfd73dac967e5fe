"""The forms of the fleet pages: the map's filters, cordons, maintenance and idle exemptions."""

from collections.abc import Mapping

from django import forms
from django.http import QueryDict

from scheduling.specs.fleet import CordonSpec, MaintenanceSpec
from scheduling.specs.job_changes import ExemptionSpec
from tenants.forms.base import SpecForm
from tenants.forms.filters import choice_field, search_field
from tenants.models import Cluster, Tenant


class MapFilter(forms.Form):
    """The filter controls of the fleet map. `MapSpec` validates what they send."""

    q = search_field("Node")
    colour = forms.ChoiceField(label="Colour by", required=False, choices=[("", "Team"), ("use", "GPU use")])

    def __init__(self, data: QueryDict, cluster: Cluster, states: Mapping[str, str]) -> None:
        super().__init__(initial=data.dict())
        self.fields["state"] = forms.ChoiceField(label="Nodes", required=False, choices=[("", "All"), *states.items()])
        self.fields["pool"] = choice_field("Pool", cluster.pools.values_list("name", flat=True))
        self.fields["tenant"] = choice_field(
            "Team", Tenant.objects.not_removed().teams().values_list("name", flat=True)
        )


class CordonForm(SpecForm):
    spec = CordonSpec
    omitted = ("cluster", "nodes", "drain")  # the URL names the nodes, and the button chooses between cordon and drain
    examples = {"reason": "Replacing a fan"}


class MaintenanceForm(SpecForm):
    spec = MaintenanceSpec
    labels = {"starts_at": "From", "ends_at": "Until"}
    hints = {"starts_at": "Now, if empty."}
    examples = {"nodes": "rack-02 node-017", "reason": "Driver upgrade"}


class ExemptionForm(SpecForm):
    spec = ExemptionSpec
    examples = {"reason": "On standby for a launch"}
