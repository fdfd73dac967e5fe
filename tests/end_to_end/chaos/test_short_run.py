"""A short `make chaos`: one fault of each family, and every check."""

import pytest

from tests.end_to_end.chaos.checks import violations
from tests.end_to_end.chaos.run import Run
from tests.end_to_end.chaos.stack import running_stack

pytestmark = pytest.mark.slow
# None of these waits for a rare event, or for the repair of a namespace, which comes once a minute.
FAULTS = [
    "a worker is killed in the transaction of applying",
    "a worker is killed between two pods of a gang",
    "a worker is frozen after planning",
    "two beats run",
    "Redis is flushed",
    "PostgreSQL is restarted",
    "the API server is down",
    "the API server is slow",
    "the API server answers 429",
    "a Job is deleted",
    "a Job's parallelism is cut",
    "a pod is deleted by force",
    "a node dies, and its pods are evicted",
]


def test_nothing_is_lost_to_a_fault_of_each_family(tmp_path):
    with running_stack(tmp_path, "native") as stack:
        run = Run(stack, seed=1)
        history = run.play(FAULTS, wanted={"succeeded"})

    assert violations(history) == {}
    assert sorted(run.injected) == sorted(FAULTS)
    assert any(pod.own_exit_code == 0 for pod in history.pods)
