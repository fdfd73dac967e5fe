from scheduling.actions.idle import ExemptionSpec
from tenants.forms.base import SpecForm


class ExemptionForm(SpecForm):
    spec = ExemptionSpec
    examples = {"reason": "On standby for a launch"}
