"""Reconciles scale-up requests with a cluster's autoscaler. No error of the autoscaler fails a cycle.

Their progress is recorded before the plan. They are ended, created and sent after it.
"""

import logging
from collections.abc import Iterator, Mapping
from datetime import datetime

from scheduling.actions.fleet import scale_ups as actions
from scheduling.clusters.base import ClusterUnavailable
from scheduling.clusters.capabilities import (
    Autoscaler,
    AutoscalerUnavailable,
    ObservedScaleUp,
    ScaleUpRejected,
    ScaleUpStatus,
)
from scheduling.control.autoscaling.outcomes import State, decide_outcome, describe_failure
from scheduling.control.lease import Lease
from scheduling.engine.autoscaling.requests import ScalingState, scale_ups
from scheduling.engine.state.snapshot import Snapshot
from scheduling.manifests.autoscaling import Booking, DesiredScaleUp, ProvisioningPodSet
from scheduling.models import Attempt, Job, ScaleUp
from scheduling.pods.sizing import PoolLayer, apply_pool_layer, fill_unset_resources, with_requests
from scheduling.queries.queue.autoscaling import load_scaling_state
from scheduling.snapshot.load import load_snapshot
from scheduling.snapshot.pod_layers import pool_layer
from scheduling.snapshot.roles import get_demand, get_role_planner
from tenants.models import Cluster, Pool

log = logging.getLogger(__name__)

MAX_NEW_PER_CYCLE = 20  # each costs the API server three calls


def get_booking(attempt: Attempt) -> Booking | None:
    """Returns the provisioned request whose nodes the attempt's pods are to use, if it has one."""
    rows = ScaleUp.objects.filter(job=attempt.job_id, pool=attempt.pool_id, state=State.PROVISIONED)
    return next((Booking(row.key, row.provisioning_class) for row in rows), None)


class ScaleUpController:
    """One cycle's work on scale-ups. It asks the cluster only while one is open, and once a minute for orphans."""

    def __init__(self, cluster: Cluster, autoscaler: Autoscaler | None, now: datetime, lease: Lease) -> None:
        self.cluster, self.autoscaler, self.now, self.lease = cluster, autoscaler, now, lease
        rows = ScaleUp.objects.filter(pool__cluster=cluster, is_removed=False)
        self.rows = list(rows.select_related("pool", "job__tenant").order_by("pk")) if rows.exists() else []
        self.seen: Mapping[str, ObservedScaleUp] | None = None  # None: not known in this cycle
        self.has_fetched = False
        self.snapshot: Snapshot | None = None  # loaded only while jobs wait
        self.fault = lease.status.growth_error
        self.is_due = lease.status.tenancy_due_at is None or lease.status.tenancy_due_at <= now

    @property
    def open(self) -> list[ScaleUp]:
        return [row for row in self.rows if row.ended_at is None]

    def observe(self) -> None:
        """Records the autoscaler's answers, and the nodes that have joined."""
        if self.open or (self.rows and (self.is_due or not self.fault)):
            self._fetch_requests()
        for row in self.open if self.seen is not None else ():
            seen = (self.seen or {}).get(row.key)
            if row.job.state == Job.State.WAITING and (message := describe_failure(row, seen)):
                self._end(row, State.FAILED, message)
            elif seen and row.state == State.REQUESTED and seen.progress is ScaleUpStatus.PROVISIONED:
                with self.lease.writing():
                    actions.mark_provisioned(row, self.now)
            elif seen and row.state == State.REQUESTED and seen.message != row.message:
                with self.lease.writing():
                    actions.record_progress(row, seen.message)
        for pool in {row.pool for row in self.open}:
            self._assign_new_nodes(pool)

    def reconcile(self, snapshot: Snapshot | None) -> None:
        """Ends the requests that are over, makes those that are needed, and sends them to the cluster.

        `snapshot` is the cycle's own, if nothing has been decided since it was loaded.
        """
        pools = [pool for pool in self.cluster.pools.all() if pool.max_size is not None]
        scaling = ScalingState({})
        if self.open or (pools and self._has_waiting_jobs(snapshot, pools)):
            snapshot = self.snapshot = snapshot or load_snapshot(self.cluster, self.now)
            scaling = load_scaling_state(self.cluster, pools, snapshot, self.now)
            ends = [(row, end) for row in self.open if (end := decide_outcome(row, snapshot, scaling, self.now))]
            for row, end in ends:
                self._end(row, *end)
            if not ends:  # otherwise the snapshot still books the nodes of the requests that just ended
                self._request_nodes(pools, snapshot, scaling)
        if self.is_due and (pools or self._has_any_scale_up()):
            self._fetch_requests()
        self._sync_requests(scaling)

    def cancel_all(self, *, may_write: bool) -> None:
        """Withdraws the requests of a cluster that is no longer managed.

        Raises ClusterUnavailable if one may be left.
        """
        for row in self.open:
            self._end(row, State.WITHDRAWN, f"Its request for nodes was withdrawn: {self.cluster} is not managed.")
        if may_write and self.autoscaler and self._has_any_scale_up():
            self._fetch_requests()
            if not self._sync_requests(ScalingState({})) and not self.fault:
                raise ClusterUnavailable("Fairway's requests for nodes could not be deleted yet.")

    def _has_waiting_jobs(self, snapshot: Snapshot | None, pools: list[Pool]) -> bool:
        if snapshot is None:
            return self.cluster.jobs.queued().exists()
        return any(pool.name in queue[0].pools for queue in snapshot.queues.values() for pool in pools)

    def _has_any_scale_up(self) -> bool:
        return ScaleUp.objects.filter(pool__cluster=self.cluster).exists()

    def _assign_new_nodes(self, pool: Pool) -> None:
        """Assigns a pool's new nodes to its requests: first the provisioned ones, and then the oldest.

        Nothing on a node says which request it came for.
        """
        rows = sorted((row for row in self.open if row.pool == pool), key=lambda row: row.state != State.PROVISIONED)
        nodes = dict(self.cluster.nodes.in_pool(pool).order_by("pk").values_list("name", "pk"))
        kept, known = {name for row in rows for name in row.arrived}, min(row.newest_node for row in rows)
        new = [name for name, pk in nodes.items() if name in kept or pk > known]
        for row in rows:
            if row.job.state == Job.State.WAITING:
                names = new[: row.nodes]
            else:  # it has started, so no other request may count its nodes as new
                names = [name for name in new if name in row.arrived]
            new = [name for name in new if name not in names]
            newest = max((row.newest_node, *nodes.values()))
            if (names, newest) != (row.arrived, row.newest_node):
                with self.lease.writing():
                    actions.record_arrived_nodes(row, names, newest)

    def _request_nodes(self, pools: list[Pool], snapshot: Snapshot, scaling: ScalingState) -> None:
        busy = {row.job_id for row in self.open}
        requests = [
            request for request in scale_ups(snapshot, scaling, self.now.timestamp()) if request.job not in busy
        ]
        if requests and not self.fault:
            self._fetch_requests()
        by_name = {pool.name: pool for pool in pools}
        for request in requests[:MAX_NEW_PER_CYCLE] if self.seen is not None else ():
            node = scaling.pools[request.pool].node
            with self.lease.writing():
                job = Job.objects.select_related("tenant").filter(pk=request.job, state=Job.State.WAITING).first()
                if job and node:
                    self.rows.append(
                        actions.request_scale_up(job, by_name[request.pool], request, node.capacity.gpus, self.now)
                    )

    def _fetch_requests(self) -> None:
        """Reads the cluster's requests, at most once in a cycle. If it has no autoscaler, the open ones fail."""
        if self.autoscaler is None or self.has_fetched:
            return
        self.has_fetched = True
        self.lease.renew()
        try:
            self.seen, fault = self.autoscaler.requests(), ""
        except AutoscalerUnavailable as cause:
            fault = str(cause)
        except ClusterUnavailable as cause:
            log.warning("The requests for nodes in %s could not be read: %s", self.cluster, cause)
            return
        if fault != self.fault:
            self.fault = fault
            self.lease.renew(growth_error=fault)
        for row in self.open if fault else ():
            self._end(row, State.FAILED, f"Its request for nodes failed. {fault}")

    def _sync_requests(self, scaling: ScalingState) -> bool:
        """Makes the cluster hold the open requests and no others. Returns whether it does."""
        if self.autoscaler is None or (seen := self.seen) is None:
            return False
        open_keys, left = {row.key for row in self.open}, set()
        for key in sorted(seen.keys() - open_keys):
            self.lease.renew()
            try:
                self.autoscaler.remove(key, seen[key].namespace)
            except (AutoscalerUnavailable, ClusterUnavailable) as cause:
                log.warning("The request for nodes %s in %s could not be deleted: %s", key, self.cluster, cause)
                left.add(key)
        for row in self.rows:
            if row.ended_at and row.key not in left:
                with self.lease.writing():
                    actions.mark_removed(row)
            elif not (row.ended_at or row.is_sent):
                self._send(self.autoscaler, row, scaling)
        return not left

    def _send(self, autoscaler: Autoscaler, row: ScaleUp, scaling: ScalingState) -> None:
        self.lease.renew()
        try:
            autoscaler.request(_build_desired_scale_up(row, scaling, self.snapshot))
        except (AutoscalerUnavailable, ScaleUpRejected) as cause:
            self._end(row, State.FAILED, f"The cluster refused its request for nodes. {cause}")
        except ClusterUnavailable as cause:
            log.warning("%s could not be sent yet: %s", row, cause)
        else:
            with self.lease.writing():
                actions.mark_sent(row)

    def _end(self, row: ScaleUp, state: State, message: str) -> None:
        with self.lease.writing():
            actions.end_scale_up(row, state, message, self.now)


def _build_desired_scale_up(row: ScaleUp, scaling: ScalingState, snapshot: Snapshot | None) -> DesiredScaleUp:
    job, pool, node = row.job, row.pool, scaling.pools[row.pool.name].node
    assert node is not None  # a request in a pool with no node shape has been withdrawn
    return DesiredScaleUp(
        Booking(row.key, row.provisioning_class),
        namespace=job.tenant.namespace,
        job_id=job.pk,
        pool=pool.name,
        model=pool.model,
        selector=pool.selector,
        resource=pool.resource,
        pod_sets=tuple(_pod_sets(row, snapshot)),
        nodes=row.nodes,
        node_shape=(row.node_gpus, node.capacity.cpu, node.capacity.memory),
        node_resources=dict(node.capacity.extra),
    )


def _pod_sets(row: ScaleUp, snapshot: Snapshot | None) -> Iterator[ProvisioningPodSet]:
    """Yields the job's roles at the size at which the engine plans them in the pool."""
    job, pool, planner = row.job, row.pool, get_role_planner(row.pool.cluster)
    team = planner.team_sizing(job.tenant, snapshot)
    layer = pool_layer(pool) if job.origin == Job.Origin.PORTAL else PoolLayer(pool.resource)
    sizings = planner.sizings(get_demand(job), pool.name, team)
    sizes = job.role_sizes_at(job.min_workers or job.workers)  # a pool grows only for what a job needs to start
    for role, sizing, size in zip(job.pod_sets(), sizings, sizes, strict=True):
        template = fill_unset_resources(apply_pool_layer(role, layer), layer, sizing.role.resources, team.defaults)
        if job.exclusive and role.gpus:  # an autoscaler knows no other way to keep a node for one pod
            template = with_requests(template, layer, {pool.resource: row.node_gpus})
        yield ProvisioningPodSet(size.workers, template, has_gpus=bool(role.gpus))
