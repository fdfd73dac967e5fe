from tenants.forms.base import SpecForm
from tenants.specs.moves import QuotaMoveSpec


class QuotaMoveForm(SpecForm):
    spec = QuotaMoveSpec
    layout = {"": ("giver", "taker", "pool", "gpus")}
    labels = {"giver": "From", "taker": "To", "gpus": "GPUs", "running_jobs": "Jobs on those GPUs"}
    hints = {"running_jobs": "A drained job gets its grace to save, keeps its place in the queue, and may borrow."}
