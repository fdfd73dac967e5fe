"""The page and the API list the same jobs for the parameters that they share."""

import pytest


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("tenant=vision", ["beta", "alpha"]),
        ("tenant=speech&state=waiting", ["gamma"]),
        ("tier=experiment", ["beta"]),
        ("state=running", []),
        ("tenant=research", []),
        ("tier=unknown", []),
    ],
)
def test_the_page_and_the_api_agree(world, visit, api, query, expected):
    world.submit(name="alpha")
    world.submit(name="beta", tier="experiment")
    world.submit("neighbour", name="gamma")

    page = visit("admin").open(f"/jobs/?{query}").text

    assert [name for name in ("gamma", "beta", "alpha") if f" {name} Waiting" in page] == expected
    assert [job["name"] for job in api("admin").get(f"jobs/?{query}").results] == expected


def test_naming_another_team_reveals_none_of_its_jobs(world, api):
    world.submit("neighbour")

    assert api("member").get("jobs/?tenant=speech").results == []
    assert len(api("neighbour").get("jobs/?tenant=SPEECH&cluster=Lab").results) == 1
