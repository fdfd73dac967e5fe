"""When the cycle measures each tenant's past use."""

from scheduling.models import ClusterStatus


def test_use_is_metered_each_minute_but_not_in_the_periodic_cycle(world):
    metered, swept = set(), set()
    for _ in range(18):
        world.run_for(10, step=10)
        status = ClusterStatus.objects.get()
        metered.add(status.metered_at)
        swept.add(status.swept_at)

    assert len(metered) >= 3
    assert len(metered & swept) <= 1
