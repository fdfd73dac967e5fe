"""The PodDisruptionBudgets that keep a team's protected share of workers running."""

from hypothesis import given
from hypothesis import strategies as st

from scheduling.manifests.desired import AuxiliaryObjects, TeamWorkers
from scheduling.manifests.workload.auxiliary import auxiliary_manifests
from tests.support.builders.desired_state import OWNER


def covered(budget, gangs):
    def selects(key):
        tests = budget["spec"]["selector"]["matchExpressions"]
        return all(
            test["operator"] == "Exists" or (key in test["values"]) == (test["operator"] == "In") for test in tests
        )

    return [key for key in gangs if selects(key)]


@given(st.lists(st.integers(1, 9), min_size=1, max_size=30), st.integers(0, 9), st.integers(1, 100))
def test_no_drain_that_the_budgets_allow_leaves_less_than_the_protected_share(sizes, evicted, percent):
    gangs = {f"r{index}": size for index, size in enumerate(sizes)}
    budgets = list(auxiliary_manifests(AuxiliaryObjects((TeamWorkers("team", gangs, evicted, percent),)), OWNER))
    assert sorted(key for budget in budgets for key in covered(budget, gangs)) == sorted(gangs)  # each in exactly one

    lost = 0
    for budget in budgets:
        largest_first = sorted((gangs[key] for key in covered(budget, gangs)), reverse=True)
        lost += sum(largest_first[: sum(largest_first) - budget["spec"]["minAvailable"]])
    assert lost == 0 or (sum(sizes) - lost) * 100 >= (sum(sizes) + evicted) * percent


def test_ten_single_workers_can_spare_two_and_an_unprotected_team_has_no_budget():
    gangs = {f"r{index}": 1 for index in range(10)}
    (budget,) = auxiliary_manifests(
        AuxiliaryObjects((TeamWorkers("team", gangs, 0, 80), TeamWorkers("other", gangs, 0, 0))), OWNER
    )
    assert (budget["metadata"]["namespace"], budget["spec"]["minAvailable"]) == ("team", 8)
