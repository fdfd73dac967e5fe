"""Reads and sets the size of an elastic job in its manifest and its command."""

import re
from collections.abc import Iterable
from copy import deepcopy

from scheduling.engine.types import MAX_WORKERS
from scheduling.pods import Manifest
from scheduling.pods.fields import Field, put
from scheduling.pods.kinds import PYTORCH_JOB, job_kind
from scheduling.pods.requests import main_container

# The options of torchrun, Accelerate and DeepSpeed, and the variables, with a number or a range such as 2:4.
SIZE_SETTING = re.compile(
    r"(?:--(?:nnodes|num[-_]machines|num[-_]nodes)[=\s]+|\b(?:NNODES|PET_NNODES|WORLD_SIZE)=)"
    r"(?P<low>\d{1,9})(?::(?P<high>\d{1,9}))?(?![\w:])"
)
RENDEZVOUS_SETTING = re.compile(r"(?:--rdzv[-_]backend[=\s]+|\bPET_RDZV_BACKEND=)(?!static\b)\S")


def find_fixed_size(templates: Iterable[Manifest], fewest: int, most: int, *, has_rendezvous: bool = False) -> str:
    """Returns an option or variable with which these pods would hang at some size from `fewest` to `most`, or "".

    A range needs a dynamic rendezvous, since torchrun's default one waits for the range's maximum. `has_rendezvous`
    says that an operator sets one up.
    """
    for text in map(_list_settings, templates):
        is_dynamic = has_rendezvous or RENDEZVOUS_SETTING.search(text)
        for setting in SIZE_SETTING.finditer(text):
            low, high = int(setting["low"]), int(setting["high"] or setting["low"])
            # With a size of 1 each worker runs alone, and waits for no other.
            if high > 1 and not (is_dynamic and low <= fewest and most <= high):
                return " ".join(setting[0].split())
    return ""


def _list_settings(template: Manifest) -> str:
    """Returns the main container's variables and command as a shell would have them, less any quotes."""
    main = main_container(template["spec"])
    variables = (f"{each['name']}={each.get('value', '')}" for each in main.get("env") or ())
    return re.sub("[\"']", "", " ".join([*variables, *(main.get("command") or ()), *(main.get("args") or ())]))


class ElasticPolicy:
    """A view of a PyTorchJob's size and `elasticPolicy`, in which all counts include the master.

    The operator passes `minReplicas` and `maxReplicas` to torchrun, whose group the master joins. With `metrics` it
    also passes them to an autoscaler of the Worker role, so there they leave out the master.
    """

    def __init__(self, job: Manifest) -> None:
        self.job, self.policy = job, Field(job)["spec"]["elasticPolicy"]
        *fixed, self._last = PYTORCH_JOB.pod_sets(job)
        self._fixed = sum(each.count for each in fixed)
        self._uncounted = self._fixed if self.policy["metrics"] else 0

    def check_range(self) -> None:
        """Refuses bounds that are the wrong way round, with which torchrun would fail in every pod."""
        low, high = self.policy["minReplicas"], self.policy["maxReplicas"]
        if low.count(0) > (most := high.count(low.count(0))):
            raise low.error(f"This cannot be more than maxReplicas, which is {most:,}.")

    def get_range(self) -> tuple[int, int] | None:
        """Returns the fewest and the most workers, or None if the policy allows only one size."""
        low, high = self.policy["minReplicas"], self.policy["maxReplicas"]
        fewest, most = low.count(high.count(0)), high.count(low.count(0))  # the operator's defaults
        if fewest >= most or self._last.name != "worker":
            return None
        most = min(max(most + self._uncounted, self._fixed + self._last.count), MAX_WORKERS)
        return max(fewest + self._uncounted, self._fixed + 1), most

    def set_range(self, fewest: int, most: int) -> None:
        """Gives the job `most` workers, unless its autoscaler adds them, and writes the range into any policy."""
        replicas = Field(self.job)["spec"]["pytorchReplicaSpecs"][str(self._last.path[-2])]["replicas"]
        if most <= self._fixed:
            raise replicas.error("An elastic PyTorchJob needs at least one worker beside its master.")
        if not self.policy["metrics"] or replicas.count(1) > most - self._fixed:
            put(self.job, replicas.path, most - self._fixed)
        if self.policy.value is not None:
            self.policy.value.update(minReplicas=fewest - self._uncounted, maxReplicas=most - self._uncounted)


def manifest_at_size(manifest: Manifest, workers: int) -> Manifest:
    """Returns an elastic job's manifest for an attempt of this many workers.

    torchrun is told that very number. With a range it would begin as soon as the fewest had joined, and restart for
    each one that came late. Fairway creates the pods of the other kinds itself, so they need no change.
    """
    if job_kind(manifest) is not PYTORCH_JOB:
        return manifest
    elastic = ElasticPolicy(resized := deepcopy(manifest))
    fewest, _ = (elastic.policy["metrics"] and elastic.get_range()) or (workers, workers)
    elastic.set_range(min(fewest, workers), workers)
    return resized
