"""The names of Fairway's objects are valid, distinct and stable."""

import re

from hypothesis import given
from hypothesis import strategies as st

from scheduling.manifests.names import compose_name, run_name

DNS_LABEL = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")


def test_parts_that_join_to_the_same_text_get_different_names():
    assert compose_name("o", "a-b", "c") != compose_name("o", "a", "b-c")


def test_the_longest_names_fit_and_stay_apart():
    first, second = (compose_name("o", "t" * 40, "p" * 39 + last) for last in "ab")
    assert first != second
    assert DNS_LABEL.fullmatch(first)


def test_two_portals_never_share_a_name():
    assert compose_name("staging", "vision", "h100") != compose_name("production", "vision", "h100")


def test_a_name_never_changes_because_clusters_hold_objects_under_it():
    assert compose_name("portal-1", "vision", "h100") == "vision-h100-086188bb79"


@given(st.from_regex(r"[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?", fullmatch=True))
def test_any_key_gives_the_last_worker_a_valid_host_name(key):
    assert DNS_LABEL.fullmatch(f"{run_name('o', key)}-4095")
