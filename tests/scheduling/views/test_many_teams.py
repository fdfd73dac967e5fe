"""Pages that list teams show the first few and link to the rest."""


def test_with_many_teams_each_page_shows_some_and_links_to_the_rest(world, visit, monkeypatch):
    for limit in ("home.MAX_TEAMS", "tenants.tenant_pages.TENANTS_A_PAGE", "reports.fairness.MAX_ROWS"):
        monkeypatch.setattr(f"scheduling.views.{limit}", 1)
    world.submit(workers=2)
    world.submit("neighbour")
    world.run_for(120, step=60)
    admin = visit("admin")

    overview = admin.open("/")
    assert "the 1 busiest of 2" in overview.text
    assert overview.part(f"tenant-{world.tenant('vision').pk}")
    assert admin.open("/teams/?page=2").part(f"tenant-{world.tenant('speech').pk}")
    assert "The first 1 of 3" in admin.open("/admin/fairness/").part("shares")
    assert all(team in admin.open("/admin/fairness/?all=rows").part("shares") for team in ("vision", "speech"))
