"""Changes nodes' MIG layouts, one step at a time: close a node, drain it, label it, verify it, and reopen it."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timedelta

from django.db.models import Max, Q

from scheduling.actions.fleet import layout_steps as steps
from scheduling.actions.fleet.layouts import cancel_layout_change, request_layout
from scheduling.clusters.base import ClusterUnavailable, ObservedNode
from scheduling.clusters.capabilities import Partitioner, PartitioningError, PartitionRequest, PartitionStatus
from scheduling.clusters.findings import format_count, join_names, make_printable
from scheduling.control.lease import Lease
from scheduling.models import Attempt, LayoutChange, LayoutStep, Node
from scheduling.queries.fleet.recommendations import recommend_layouts
from tenants.actor import SCHEDULER
from tenants.errors import Conflict
from tenants.formats.units import rough_duration
from tenants.hardware.mig_layouts import describe_devices
from tenants.models import Cluster

log = logging.getLogger(__name__)

State = LayoutStep.State
FATAL = {
    PartitionStatus.FAILED: "The MIG manager reported failure. Its log on the node has the cause.",
    PartitionStatus.OVERRIDDEN: "Something else has changed the node's config label.",
}


class StepCancelled(Exception):
    """An admin has cancelled the step since it was read."""


class LayoutController:
    """One cycle's work on a cluster's layout changes."""

    def __init__(self, cluster: Cluster, partitioner: Partitioner, now: datetime, lease: Lease) -> None:
        self.cluster, self.partitioner, self.now, self.lease = cluster, partitioner, now, lease
        self.steps = LayoutStep.objects.filter(change__cluster=cluster).select_related("change")
        self.has_work = self.steps.filter(Q(ended_at=None) | Q(state=State.APPLYING) | Q(has_cordoned=True)).exists()

    def verify(self, observed: Sequence[ObservedNode]) -> None:
        """Finishes or fails the steps whose nodes have been labelled. It writes nothing to the cluster."""
        for step in self.steps.filter(state=State.APPLYING).exclude(labelled_at=None) if self.has_work else ():
            with self._handling_errors(step):
                self._verify(step, next((node for node in observed if node.name == step.node), None))

    def hide_unverified(self, observed: Sequence[ObservedNode]) -> list[ObservedNode]:
        """Returns the nodes, with no devices on those whose layout is changing or has failed to."""
        cards = {row.name: row.cards for row in self.cluster.nodes.filter(recut__in=Node.UNVERIFIED)}
        return [_without_devices(node, cards[node.name]) if node.name in cards else node for node in observed]

    def advance(self) -> None:
        """Takes each running change as far as it can go now, and uncordons the nodes that are done."""
        if not self.has_work:
            return
        self._label_committed()
        running = LayoutChange.objects.filter(state=LayoutChange.State.RUNNING, pk__in=self.steps.values("change"))
        for change in running.order_by("pk"):
            if (current := change.steps.open().first()) and current.state != State.APPLYING:
                with self._handling_errors(current):
                    self._prepare(current)
        self._uncordon()

    def cancel_all(self) -> None:
        """Cancels every open change, in a cluster that is being handed back."""
        for change in self.cluster.layout_changes.open():
            with self.lease.writing():
                cancel_layout_change(change, actor=SCHEDULER)
        self.finish_started()

    def finish_started(self) -> None:
        """Finishes reconfiguring the nodes that were under way at the release, as nobody else would uncordon them."""
        if self.has_work:
            self._label_committed()
            self._uncordon()

    def _label_committed(self) -> None:
        for step in self.steps.filter(state=State.APPLYING, labelled_at=None):
            with self._handling_errors(step):
                self._label(step)

    def _prepare(self, step: LayoutStep) -> None:
        """Drains the step's node and publishes its config, and labels the node once both are done."""
        if not self.cluster.nodes.filter(name=step.node).exists():
            with self._writing(step):
                steps.cancel_step(step, "The node has left the cluster.", self.now)
            return
        if step.state == State.QUEUED:
            with self._writing(step):
                steps.begin_step(step, self.now)
        if step.published_at is None:
            self._publish(step)  # first, so that no job is stopped for a change that cannot be made
        if message := self._drain(step):
            if (step.state, step.message) != (State.DRAINING, message):
                with self._writing(step):
                    steps.mark_draining(step, message)
            return
        if step.state == State.DRAINING:
            with self._writing(step):
                steps.mark_publishing(step, self.now)
        if self._publish(step) + timedelta(seconds=self.partitioner.propagation_s) <= self.now:
            with self._writing(step):
                steps.mark_applying(step)
            self._label(step)

    def _publish(self, step: LayoutStep) -> datetime:
        """Publishes the step's config, and returns since when it has been there.

        The nodes of one change share a config, and so wait for it only once.
        """
        keep = self.steps.filter(change__state__in=LayoutChange.OPEN).values_list("config", flat=True)
        self.lease.renew()
        is_new = self.partitioner.publish(_build_request(step), set(keep))
        earlier = self.steps.filter(config=step.config).aggregate(latest=Max("published_at"))["latest"]
        since: datetime = self.now if is_new else earlier or self.now
        self._set(step, published_at=since)
        return since

    def _drain(self, step: LayoutStep) -> str:
        """Preempts the node's jobs if the change may, and returns what the node still waits for, or ""."""
        live = Attempt.objects.live().filter(pool__cluster=self.cluster).select_related("job__tier")
        here = [attempt for attempt in live if step.node in attempt.nodes]
        staying = [attempt for attempt in here if not attempt.outcome]
        for attempt in [each for each in staying if step.change.preempts and each.job.tier.preemptible]:
            with self._writing(step):
                steps.drain_for_layout(attempt, step, self.now)
            staying.remove(attempt)
        # The pods of a job that is starting could not bind to a cordoned node.
        if all(attempt.running_at for attempt in staying):
            self._set(step, has_cordoned=True)
            self.lease.renew()
            self.partitioner.cordon(step.node)
        if staying:
            protected = ", which no change may preempt" * step.change.preempts
            return f"Waiting for the end of {format_count(len(staying), 'job')}{protected}."
        if here:
            return f"Waiting for {format_count(len(here), 'job')} to stop."
        pods = self.partitioner.list_gpu_pods(step.node)
        return make_printable(f"Waiting for pods that are not Fairway's to stop: {join_names(pods)}.") if pods else ""

    def _label(self, step: LayoutStep) -> None:
        self.lease.renew()
        self.partitioner.apply(_build_request(step))
        self._set(step, labelled_at=self.now, deadline=self.now + timedelta(seconds=step.change.timeout_s))

    def _verify(self, step: LayoutStep, node: ObservedNode | None) -> None:
        status, layout = self.partitioner.get_status(_build_request(step)), step.change.layout
        offered = {"": node.gpus, **node.slices} if node and node.ready else {}
        if status in FATAL:
            raise PartitioningError(FATAL[status])
        if status is PartitionStatus.SUCCESS and {device: n for device, n in offered.items() if n} == layout.devices:
            with self._writing(step):
                steps.finish_step(step, self.now)
        elif status is PartitionStatus.SUCCESS:
            self._set(step, message=f"The node advertises {describe_devices(offered)}, and not yet {layout}.")
        else:
            self._set(step, message=f"The MIG manager {f'says {status}' if status else 'has not answered'}.")

    def _uncordon(self) -> None:
        closed = self.cluster.nodes.exclude(recut="").values("name")
        for step in self.steps.filter(has_cordoned=True).exclude(node__in=closed):
            with self.lease.writing():  # if an admin has cordoned the node too, the mark passes to that cordon
                if self.cluster.cordons.in_force().filter(node=step.node).update(is_written=True):
                    self.steps.filter(pk=step.pk).update(has_cordoned=False)
                    continue
            try:
                self.lease.renew()
                self.partitioner.uncordon(step.node)
            except (PartitioningError, ClusterUnavailable) as fault:
                log.info("%s is still cordoned: %s", step, fault)
                continue
            with self.lease.writing():
                self.steps.filter(pk=step.pk).update(has_cordoned=False)

    @contextmanager
    def _handling_errors(self, step: LayoutStep) -> Iterator[None]:
        """Records errors and timeouts on the step, so that one node holds up neither the others nor the cycle."""
        with suppress(StepCancelled):
            failure = ""
            try:
                yield
            except PartitioningError as fault:
                failure = make_printable(str(fault))
            except ClusterUnavailable as fault:
                self._set(step, message=make_printable(str(fault)))
            if not (failure or step.ended_at) and step.deadline and step.deadline <= self.now:
                failure = f"It was not done within {rough_duration(step.change.timeout_s)}. {step.message}"
            if failure:
                with self._writing(step):
                    steps.fail_step(step, failure, self.now)

    def _set(self, step: LayoutStep, **values: object) -> None:
        if any(getattr(step, name) != value for name, value in values.items()):
            vars(step).update(values)
            with self._writing(step):
                step.save()

    @contextmanager
    def _writing(self, step: LayoutStep) -> Iterator[None]:
        """Opens a transaction under the change's lock. Raises StepCancelled if the step has ended."""
        with self.lease.writing():
            step.change = steps.lock_change(step.change_id)
            if not LayoutStep.objects.open().filter(pk=step.pk).exists():
                raise StepCancelled
            yield


def _build_request(step: LayoutStep) -> PartitionRequest:
    return PartitionRequest(step.node, step.config, step.change.layout)


def _without_devices(node: ObservedNode, cards: int) -> ObservedNode:
    """Returns the node offering nothing. It keeps its cards, so that no job is refused as too large meanwhile."""
    return replace(node, gpus=0, slices={}, split_cards=cards, external_gpus=0, external_slices={})


def apply_recommended_layouts(cluster: Cluster, now: datetime, lease: Lease) -> None:
    """Requests a recommended layout for one node of each such pool that has no change open.

    So a change that has failed halts this until an admin has dealt with it. The next cycle closes the node before it
    plans, so no job gets there in between.
    """
    for pool in (pool for pool in cluster.pools.all() if pool.auto_layouts):
        nodes = cluster.nodes.in_pool(pool).values("name")
        if LayoutStep.objects.open().filter(change__cluster=cluster, node__in=nodes).exists():
            continue
        if recommendation := next(recommend_layouts([pool], now, only_idle=True), None):
            with suppress(Conflict), lease.writing():  # an admin was quicker
                request_layout(
                    [recommendation.node], recommendation.layout, actor=SCHEDULER, reason=recommendation.reason
                )
