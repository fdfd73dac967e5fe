"""A generated year of finished jobs, written straight into the tables. The same seed gives the same one.

Each job has its attempts, events and audit entry. One in ten is interrupted at least once, a third wait for over a
minute with a recorded cause, and one in twenty belongs to a sweep. No scheduler placed them: on average they hold the
given number of GPUs, but no node or quota limits them at any instant.
"""

import json
from collections import namedtuple
from datetime import timedelta
from functools import cache
from itertools import accumulate, islice
from random import Random

from django.core.management.color import no_style
from django.db import connection, models, transaction

from scheduling.models import Attempt, CauseSpan, Checkpoint, Job, JobEvent, Sweep
from scheduling.models.history import shape_key
from tenants.models import AuditEntry, Membership, Pool, Tier

YEAR_S = 365 * 86_400
SIZES = {(1, 1): 560, (1, 2): 140, (1, 4): 120, (1, 8): 120, (2, 8): 35, (4, 8): 17, (8, 8): 6, (24, 8): 2}
STOPS = [*(("preempted", rule) for rule in ("reclaim", "reclaim", "tier", "backfill", "move")), ("node_failed", "")]
NAMES = ("train", "finetune", "eval", "ablation", "embed", "distil", "notebook", "nightly")
SWEEP_JOBS, SWEEP_EVERY = 100, 2000
JOB = (
    *("id", "tenant_id", "cluster_id", "owner_id", "submitted_by", "name", "pools", "tier_id", "workers", "gpus"),
    *("labels", "sweep_id", "variant", "state", "submitted_at", "finished_at", "interruptions"),
)
ATTEMPT = (
    *("job_id", "number", "tenant_id", "pool_id", "gpus", "started_at", "running_at", "ended_at", "outcome", "reason"),
    *("stopped_for_id", "lost_s"),
)
SPAN = ("cluster_id", "tenant_id", "shape", "cause", "since", "until")
Person = namedtuple("Person", "team user name")  # a team's token has no user


def write_past(jobs, gpus, team_weights, now, seed=1):
    """Into tables that hold no job yet."""
    past = Past(jobs, gpus, team_weights, now, Random(seed))
    tables = (Job, Attempt, CauseSpan, Checkpoint, JobEvent, AuditEntry)
    with transaction.atomic(), connection.cursor() as cursor:
        indexes = _set_indexes_aside(cursor, tables)
        for first in range(0, jobs, 50_000):
            past.generate(range(first + 1, min(jobs, first + 50_000) + 1))
            _insert(
                cursor, Job, JOB, past.jobs, image="registry.example.com/train:1", cpu_millis=1000, memory_bytes=2**31
            )
            _insert(cursor, Attempt, ATTEMPT, past.attempts, nodes=["node-001"])
            _insert(cursor, CauseSpan, SPAN, past.spans)
        _derive(cursor)
        for statement in (*indexes, *connection.ops.sequence_reset_sql(no_style(), [Job])):
            cursor.execute(statement)


class Past:
    def __init__(self, count, gpus, team_weights, now, chance):
        self.count, self.chance = count, chance
        self.zero = (now - timedelta(seconds=YEAR_S)).replace(tzinfo=None)
        self.pools, self.tiers = list(Pool.objects.order_by("pk")), list(Tier.objects.order_by("priority"))
        self.teams = {team.pk: team.name for team in team_weights}
        self.people, weights = [], []
        for team, weight in team_weights.items():
            members = Membership.objects.filter(tenant=team).order_by("pk").values_list("user", "user__username")
            own = [Person(team.pk, *member) for member in (*members, (None, f"{team.name}/ci"))]
            shares = [1 / rank for rank in range(1, len(own) + 1)]
            self.people += own
            weights += [weight * share / sum(shares) for share in shares]
        self.weights = list(accumulate(weights))
        mean_gpus = sum(workers * each * often for (workers, each), often in SIZES.items()) / sum(SIZES.values())
        self.mean_run_s = gpus * YEAR_S / (count * mean_gpus * 1.11)
        self.explained_until = {}

    def generate(self, ids):
        chance, many = self.chance, len(ids)
        self.jobs, self.attempts, self.spans = [], [], []
        drawn = zip(
            ids,
            chance.choices(self.people, cum_weights=self.weights, k=many),
            chance.choices(list(SIZES), list(SIZES.values()), k=many),
            chance.choices(self.tiers, [50, 47, 3], k=many),
            chance.choices(self.pools, [3, 1], k=many),
            strict=True,
        )
        for pk, *traits in drawn:
            variant = (pk - 1) % SWEEP_EVERY
            if variant == 0:
                swept, sweep = traits, self._sweep(pk, traits[0])
            self._job(pk, *((*swept, sweep.pk, variant) if variant < SWEEP_JOBS else (*traits, None, None)))

    def _sweep(self, pk, person):
        variants = [{"SEED": str(seed)} for seed in range(SWEEP_JOBS)]
        spec = {
            "tenant": self.teams[person.team],
            "name": f"sweep-{pk}",
            "image": "registry.example.com/train:1",
            "gpus": 1,
        }
        owned = {"tenant_id": person.team, "owner_id": person.user, "submitted_by": person.name}
        return Sweep.objects.create(**owned, name=spec["name"], spec=spec, variants=variants)

    def _job(self, pk, person, size, tier, pool, sweep, variant):
        chance, (workers, gpus) = self.chance, size
        clock = submitted = (pk - chance.random()) / self.count * (YEAR_S - 900)
        shape = _shape(person.team, person.user, tier.pk, pool.name, workers, gpus)
        state, number = chance.choices(("succeeded", "failed", "cancelled"), cum_weights=(85, 94, 100))[0], 0
        is_over = False
        while not is_over:
            clock = self._wait(clock, pool, person, shape)
            if state == "cancelled" and chance.random() < 0.3:
                break
            number, started, is_over = number + 1, clock, chance.random() > 0.1
            clock = self._after(clock, self.mean_run_s * chance.lognormvariate(-1.125, 1.5))
            outcome, reason = (state, "") if is_over else chance.choice(STOPS)
            claimant = min(self.count, pk + chance.randrange(1, 100)) if reason else None
            lost_s = 0 if is_over else min(clock - started, 1800 * chance.random())
            began, held = self._at(started), (pk, number, person.team, pool.pk, workers * gpus)
            self.attempts.append((*held, began, began, self._at(clock), outcome, reason, claimant, lost_s))
        name, labels = f"{NAMES[pk % len(NAMES)]}-{pk * 7919 % 50_000}", f'{{"run": "r{pk // 20}"}}' if pk % 2 else "{}"
        asked = (name, f'["{pool.name}"]', tier.pk, workers, gpus, labels, sweep, variant)
        ended = (state, self._at(submitted), self._at(clock), number - is_over)
        self.jobs.append((pk, person.team, pool.cluster_id, person.user, person.name, *asked, *ended))

    def _wait(self, since, pool, person, shape):
        until = self._after(since, self.chance.lognormvariate(3, 2.5))
        explained = max(since, self.explained_until.get(shape, 0))
        if until - explained > 60:
            cause = self.chance.choice(("quota", "capacity", "capacity", "topology"))
            self.spans.append((pool.cluster_id, person.team, shape, cause, self._at(explained), self._at(until)))
            self.explained_until[shape] = until
        return until

    def _after(self, clock, seconds):
        """All is over by the end of the year."""
        return min(clock + seconds, (clock + YEAR_S) / 2)

    def _at(self, seconds):
        return self.zero + timedelta(seconds=seconds)


@cache
def _shape(team, user, tier, pool, workers, gpus):
    return shape_key([team, user, tier, [pool], workers, gpus, "", None, False, 1000, 2**31, None, None, False, []])


def _insert(cursor, model, columns, rows, **constants):
    """Any other column gets its default."""
    rest = {
        field.column: json.dumps(value) if isinstance(field, models.JSONField) else value
        for field in model._meta.concrete_fields
        if field.column not in columns and not field.primary_key and (field.name in constants or not field.null)
        for value in [constants.get(field.name, field.db_default if field.has_db_default() else field.get_default())]
    }
    names, tail = ", ".join(f'"{name}"' for name in (*columns, *rest)), tuple(rest.values())
    whole = (row + tail for row in rows)
    if connection.vendor == "postgresql":
        with cursor.copy(f"COPY {model._meta.db_table} ({names}) FROM STDIN") as copy:
            for row in whole:
                copy.write_row(row)
    else:
        places = ", ".join(["%s"] * (len(columns) + len(rest)))
        while some := list(islice(whole, 5000)):
            cursor.executemany(f"INSERT INTO {model._meta.db_table} ({names}) VALUES ({places})", some)


def _derive(cursor):
    events = "INSERT INTO scheduling_jobevent (job_id, at, actor, action, text) SELECT"
    for statement in (
        f"{events} id, submitted_at, submitted_by, 'submit', 'Submitted.' FROM scheduling_job",
        f"{events} job_id, started_at, 'scheduler', 'start', 'Admitted.' FROM scheduling_attempt",
        f"{events} id, finished_at, 'scheduler', state, 'Its workers are gone.' FROM scheduling_job",
        """INSERT INTO scheduling_checkpoint (attempt_id, path, step, began_at, completed_at)
           SELECT id, '/ckpt/' || id, id, ended_at, ended_at FROM scheduling_attempt WHERE id % 3 = 0""",
        """INSERT INTO tenants_auditentry (at, actor, action, target, tenant_id, old, new, note, sponsor)
           SELECT submitted_at, submitted_by, 'job.submit', 'job ' || id || ' (' || name || ')', tenant_id,
                  '{}', '{"tier": "training", "workers": 1, "gpus": 1}', '', '' FROM scheduling_job""",
    ):
        cursor.execute(statement)


def _set_indexes_aside(cursor, tables):
    """They are quicker to build afterwards, and foreign keys to check. Returns the statements that restore them."""
    if connection.vendor != "postgresql":
        return []
    names = [model._meta.db_table for model in tables]
    cursor.execute(
        """SELECT format('ALTER TABLE %%s DROP CONSTRAINT %%I', conrelid::regclass, conname),
                  format('ALTER TABLE %%s ADD CONSTRAINT %%I %%s', conrelid::regclass, conname,
                         pg_get_constraintdef(oid))
           FROM pg_constraint WHERE contype = 'f' AND conrelid::regclass::text = ANY(%s)
           UNION ALL SELECT format('DROP INDEX %%I', indexname), indexdef
           FROM pg_indexes WHERE tablename = ANY(%s) AND indexdef NOT LIKE 'CREATE UNIQUE%%'""",
        [names, names],
    )
    found = cursor.fetchall()
    for removal, _ in found:
        cursor.execute(removal)
    return ["SET LOCAL maintenance_work_mem = '512MB'", *(restoration for _, restoration in found)]
