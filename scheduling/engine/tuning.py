"""All of the engine's constants. Times are in seconds, and costs in GPU-seconds."""

from dataclasses import dataclass

MINUTE, HOUR = 60, 3600


@dataclass(frozen=True, slots=True)
class Tuning:
    """The constants that a replay or a test may want to vary."""

    # Free GPUs are handed out in every cycle. Slower searches run only in periodic cycles, and the slowest only in full
    # ones.
    periodic_cycle_every: float = MINUTE
    full_cycle_every: float = 5 * MINUTE

    # A gang larger than one node may reserve nodes this soon, before its pool's starvation threshold, if it needs half
    # the pool or if running jobs' time limits say when the nodes will be free.
    gang_starvation_threshold: float = 20 * MINUTE
    guarantee_starvation_threshold: float = 24 * HOUR  # the wait after which a job reserves its team's guarantee

    # A job of a node or more becomes a *long job* after running for this long. `preemption/long_jobs.py` has the rules.
    long_job_after: float = 15 * MINUTE
    pause_lead: float = 0.1  # the share of the pool by which pausing may take a team ahead of the victim's
    headroom: float = 0.03  # the share of the pool that a long job leaves free when it resumes on borrowed GPUs

    # A stop costs each of the victim's GPUs this many more seconds, to the power of the stops that it has had. That is
    # little for the first few, and nearly rules out a twelfth.
    interruption_growth: float = 3
    max_interruptions: int = 6  # a job that has been stopped this often is no longer paused, nor used to backfill
    owner_gpus: float = 4  # each job's owner is waiting for it, and their time counts as this many GPUs
    higher_tier_penalty: float = 2 * MINUTE  # of each GPU, for a victim whose tier is not the lowest
    wait_after_eviction: float = 15 * MINUTE  # how long the owner of an evicted job is expected to wait again
    max_unsaved_work: float = 2 * HOUR  # more than this is never lost merely to shorten the queue
    # The penalty for putting an immovable job into a rack that could otherwise be cleared for a gang.
    fragmentation_penalty: float = 3 * HOUR

    # The cost that a job may impose on others, for each of its GPUs, before it has waited at all.
    allowance: float = 10 * MINUTE
    guaranteed_allowance: float = 2 * HOUR

    # How long a gang that starts spread out is expected to stay so.
    spread_if_saves: float = HOUR
    spread_if_periodic: float = 6 * HOUR
    spread_if_fixed: float = 96 * HOUR
    consolidation_horizon: float = 2 * HOUR  # a running gang is expected to go on for this long, plus its run time

    backfill_horizon: float = HOUR  # a job whose time limit is this short may backfill any reserved nodes

    # How long before maintenance a job with no time limit is kept off a node.
    maintenance_lead: float = 24 * HOUR
    maintenance_lead_if_saves: float = HOUR

    # The budget for each kind of work in one cycle. It is counted in operations, of up to a microsecond each, and never
    # by the clock, so that plans are repeatable.
    search_work: int = 30_000
    # A sample's size is this over the population, so up to 200 nodes or jobs are all examined.
    sample_work: int = 40_000
    min_candidate_nodes: int = 24  # in a search for victims

    def sample_size(self, population: int, least: int) -> int:
        """Returns how many nodes or jobs to examine out of this many: all of a few, and fewer the more there are."""
        return max(least, self.sample_work // max(1, population))


DEFAULT_TUNING = Tuning()

# The defaults of the settings that are each pool's own. See `types.Pool`.
RACK_SLOWDOWN = 0.15
STARVATION_THRESHOLD = 4 * HOUR
HALF_LIFE = 24 * HOUR

# The save and restart times of a job that has not been stopped yet.
JOBS_TO_LEARN_FROM = 5  # of its team and size
MAX_LEARNT_TIME = 30 * MINUTE  # so that a program that reports late cannot make all its team's jobs costly to stop
ASSUMED_SAVE = ASSUMED_RESTORE = 30  # until one of its team's jobs has been stopped

# What operations cost against `search_work`, where looking at a running job costs 1.
SEARCH_WORK = 250  # starting a search
TURN_WORK = 50  # a job's turn, without its placement and its search
VICTIM_WORK = 20  # pricing a slot by its victims, or simulating one worker's stop or start
SCAN_WORK = 4  # going over a node, a running job or a shape of waiting job, in a pass or in a queue
BUDGETS_IN_ALL = 4  # after which a cycle begins no new pass, a search that has no result gives up, and reasons stop
SHORTLIST = 32  # how many are looked at out of more: a team's skipped jobs, gangs to move or grow, equally close racks
WIDE_SEARCH = 8  # the most candidate nodes, as a multiple of the usual number

# The queue.
MAX_TREE_DEPTH = 5  # of tenants
STARVING_AT_ONCE = 1 / 2  # a job that needs this share of its pool does not wait for the starvation threshold
MAX_STARVATION_FACTOR = 6  # a job that has run before waits up to this many times the threshold
UNKNOWN_WAIT = 1e9  # ranks a node whose jobs have no time limits after any whose end is known
ROUNDING = 1e-6  # of sums of slices

# Placement.
WIDER_LEVEL_SLOWDOWN = 2 / 3  # what each level above the rack adds, as a part of the pool's `rack_slowdown`
IMMOVABLE = 4  # the migration cost of a worker that cannot be moved at all
RARE_CHECKPOINTS = HOUR  # a job that saves less often has a migration cost of 1
HOSTS_PER_WORKER = 8  # past this many to choose from, only the emptiest and the best ranked are looked at
SPARE_HOSTS = 16  # looked at for workers without GPUs, beyond one for each worker

# Preemption.
SIMULATIONS = 6  # for each round of pricing
PRICING_ROUNDS = 4  # each round leaves out the victims that made the last one infeasible
MIN_CANDIDATE_DOMAINS = 2
LAST_RESORT_PRICE = 1e16  # higher than any real cost, for a victim that is taken only if nothing else will do
MAX_COUNTED_INTERRUPTIONS = 25  # keeps a cost below that price

# Estimates and causes.
MAX_ESTIMATE_STEPS = 60  # cycles that one estimate may simulate
DETAILED_ESTIMATE_STEPS = 15  # steps that also stop at chances to preempt, which could otherwise use up all
GUESSED_RUNTIME_PER_AGE = 2  # a job with no time limit is guessed to run this many times the median age of running jobs
MIN_GUESSED_RUNTIME = 10 * MINUTE  # the least that a job with no time limit is guessed to go on for
MAX_RECORDED_CAUSES = 500  # shapes of job, each team's longest waiting, whose cause is recorded
MAX_NAMED_NODES = 2  # in a pending reason; more are only counted
