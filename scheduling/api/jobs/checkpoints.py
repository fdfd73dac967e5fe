"""Routes that a running job calls: to see whether it has notice, and to report a checkpoint or a restore."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.actions.attempts.checkpoints import actor_for_attempt, report_checkpoint, report_restored
from scheduling.api.jobs.serializers import CheckpointSerializer
from scheduling.models import Attempt, Job
from scheduling.models.attempt import TOKEN_PREFIX
from scheduling.specs.jobs import CheckpointReportSpec
from tenants.actor import Actor, Role, Scope
from tenants.api.auth import BearerAuthentication
from tenants.api.base import Endpoint
from tenants.api.schema import BearerScheme
from tenants.api.throttle import TokenThrottle
from tenants.errors import Conflict, NotFound


class AttemptAuthentication(BearerAuthentication):
    """Accepts an attempt's own token as well as a user's, and then sets `request.auth` to that attempt."""

    def holder_of(self, secret: str) -> object | None:
        return Attempt.objects.for_token(secret) if secret.startswith(TOKEN_PREFIX) else super().holder_of(secret)


class AttemptScheme(BearerScheme):  # type: ignore[no-untyped-call]  # its __init_subclass__
    target_class = "scheduling.api.jobs.checkpoints.AttemptAuthentication"
    name = "attemptToken"
    description = "The FAIRWAY_TOKEN in a worker's environment, or the token of a member of the job's team."


class GangThrottle(TokenThrottle):
    """Multiplies the rate limit by the number of workers that share an attempt's token.

    A throttled report could cost the gang its checkpoint.
    """

    def limit(self, request: Request) -> int:
        holder: object = request.auth
        return super().limit(request) * (holder.job.workers if isinstance(holder, Attempt) else 1)


class NoticeSerializer(serializers.Serializer[Any]):
    """All but `attempt` and `under_notice` is null until there is a notice."""

    attempt = serializers.IntegerField()
    under_notice = serializers.BooleanField(help_text="True: save now, report it, and exit.")
    outcome = serializers.ChoiceField(Attempt.Outcome.values, allow_null=True)
    reason = serializers.ChoiceField(Attempt.Reason.values, allow_null=True, help_text="Of a preemption or a resize.")
    deadline = serializers.DateTimeField(allow_null=True)


class AttemptCallbacks(Endpoint):
    authentication_classes = [AttemptAuthentication]
    throttle_classes = [GangThrottle]
    queryset = Job.objects.all()
    scopes = {"checkpoints": Scope.SUBMIT, "restored": Scope.SUBMIT}

    @extend_schema(responses=NoticeSerializer)
    @action(detail=True)
    def notice(self, request: Request, id: int) -> Response:
        """Whether this attempt has been told to stop."""
        attempt, _ = self._attempt_and_actor()
        notice = {
            "attempt": attempt.number,
            "under_notice": attempt.notice_at is not None,
            "outcome": attempt.outcome or None,
            "reason": attempt.reason or None,
            "deadline": attempt.deadline,
        }
        return Response(NoticeSerializer(notice).data)

    @extend_schema(request=CheckpointReportSpec, responses={201: CheckpointSerializer})
    @action(detail=True, methods=["post"])
    def checkpoints(self, request: Request, id: int) -> Response:
        """Report a save as begun or complete. Under notice, a complete one lets the attempt be stopped at once."""
        attempt, actor = self._attempt_and_actor()
        return Response(CheckpointSerializer(report_checkpoint(attempt, self.body, actor=actor)).data, 201)

    @extend_schema(request=None, responses={204: None})
    @action(detail=True, methods=["post"])
    def restored(self, request: Request, id: int) -> Response:
        """Report that the checkpoint is loaded and work has begun again."""
        attempt, actor = self._attempt_and_actor()
        report_restored(attempt, actor=actor)
        return Response(status=204)

    def _attempt_and_actor(self) -> tuple[Attempt, Actor]:
        """Returns the request's attempt: the token's own, even if it has ended, or for a member the live one."""
        holder: object = self.request.auth
        if isinstance(holder, Attempt):
            if holder.job_id != self.kwargs["id"]:
                raise NotFound
            return holder, actor_for_attempt(holder)
        job = self.get_object()
        self.actor.require(Role.MEMBER, job.tenant_id)
        if (attempt := job.attempts.live().first()) is None:
            raise Conflict("not_running", f"This job has no attempt in progress: its state is {job.state}.")
        return attempt, self.actor
