"""A simulated fleet with teams, two weeks of history and work that keeps arriving: `fairway serve --demo`."""

from portal.demo.arrivals import BEAT_SCHEDULE
from portal.demo.build import prepare
from portal.demo.signins import SignIn

__all__ = ["BEAT_SCHEDULE", "SignIn", "prepare"]
