"""What the pages about people show in the demo."""

from tenants.access import actor_for_user
from tenants.actions.team_requests import request_team
from tenants.models import User


def ask_for_a_team() -> None:
    asker = User.objects.filter(memberships__role="member").latest("username")
    values = {
        "name": "evaluation",
        "description": "Shared benchmarks for every team's models.",
        "reason": "Three of us now run evaluations full time, and they are counted against our old teams' quota.",
    }
    request_team(values, actor=actor_for_user(asker))
