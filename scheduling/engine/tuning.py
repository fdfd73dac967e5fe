"""The engine's constants. Times are seconds. docs/reference/scheduling.md describes their effects."""

from dataclasses import dataclass

MINUTE, HOUR = 60, 3600


@dataclass(frozen=True, slots=True)
class Tuning:
    """The constants that a replay or a test may want to vary."""

    # Free room is handed out in every cycle. Slower searches run only in periodic passes, some of which are full ones.
    periodic_pass_every: float = MINUTE
    full_pass_every: float = 5 * MINUTE
    half_life: float = 24 * HOUR  # of past use, in fair share

    # How long a job lets smaller ones by, before it keeps its turn and may reserve nodes.
    starvation_threshold: float = 4 * HOUR
    gang_starvation_threshold: float = 20 * MINUTE  # if it needs half the pool, or time limits foretell its start
    guarantee_starvation_threshold: float = 24 * HOUR  # after which it may reserve its team's guarantee
    long_running_after: float = 7 * 24 * HOUR  # a job that has run this long is not about to end

    # What a stop costs each of the victim's GPUs.
    assumed_save: float = 30
    assumed_restore: float = 30
    interruption: float = MINUTE
    interruption_growth: float = 2
    owner_gpus: float = 4  # someone is waiting for each job, and their time counts as this many GPUs'
    # What ranks victims besides, for each GPU; and an evicted job's owner waits again.
    higher_tier_penalty: float = 2 * MINUTE
    min_run_penalty: float = 10 * MINUTE
    wait_after_eviction: float = 15 * MINUTE
    max_unsaved_work: float = 2 * HOUR  # unsaved, which is never risked for the sake of a shorter queue
    # In GPU-seconds, of putting a job that cannot be moved into a rack that a gang could otherwise clear.
    fragmentation_penalty: float = 3 * HOUR

    # What a job may cost others for each of its GPUs before it has waited at all.
    allowance: float = 10 * MINUTE
    guaranteed_allowance: float = 2 * HOUR

    # A spread gang's slowdown, and how long it is expected to stay spread.
    slowdown: float = 0.15
    slowdown_per_wider_level: float = 0.10
    spread_if_saves: float = HOUR
    spread_if_periodic: float = 6 * HOUR
    spread_if_fixed: float = 96 * HOUR
    consolidation_horizon: float = 2 * HOUR

    # Who may use reserved nodes: a job whose limit is this short, or one that saves and has had fewer stops.
    backfill_horizon: float = HOUR
    backfill_interruptions: int = 4

    # How long before maintenance a job with no time limit is kept off a node.
    maintenance_lead: float = 24 * HOUR
    maintenance_lead_if_saves: float = HOUR

    # The work budget, which is counted in operations and never by the clock, so that plans are repeatable.
    search_work: int = 30_000  # for each kind of search in one pass, in all pools; a running job looked at counts 1
    min_team_work: int = 2000  # that one team may spend in vain, however many teams wait
    max_failed_turns: int = 600  # in one pass, in all pools
    consolidations: int = 24  # gangs tried in one cycle
    # A sample holds this many, over the size of what it is drawn from. So up to 200 nodes or jobs are looked at whole.
    sample_work: int = 40_000
    min_candidate_nodes: int = 24  # in a search for victims

    def sample_size(self, population: int, least: int) -> int:
        """Returns how many nodes or jobs to look at closely, in a cluster or queue of this many."""
        return max(least, self.sample_work // max(1, population))


DEFAULT_TUNING = Tuning()

# What operations cost against `search_work`, where looking at a running job costs 1.
SEARCH_WORK = 250  # beginning a search, with the turn that it is part of
NODE_COST_WORK = 10  # pricing one node for one role
SIMULATED_VICTIM_WORK = 25
ELIGIBILITY_WORK = 30  # asking whether a borrower has anyone to stop
PASS_WORK = 2  # going over the cluster again after a claim, for each node, running job and shape of waiting job
BUDGETS_FOR_ANY_RESULT = 3  # one search may spend a whole budget to better its result, and this many to find any

# The queue.
MAX_TREE_DEPTH = 5  # of tenants
SKIP_COST = 1 / 8  # of passing over a job, where a fruitless turn costs 1 for each worker
MAX_TURN_COST = 8
SKIPS_BETWEEN_FILTERS = 1 / 25  # for each job in a team's queue
SHORTLIST = 64  # jobs, on which the rest of a budget is spent
WIDE_SEARCH = 8  # times the usual number of candidate nodes
RESERVATION_SEARCHES = 2  # outside the budget, for jobs whose reservation others are borrowing
MIN_OVERDUE_JOBS = 2  # of each team's jobs, and of its gangs, that are considered for a reservation
MIN_RESERVATION_TRIES = 4
UNKNOWN_WAIT = 1e9  # ranks a node whose jobs have no time limits after any whose end is known
ROUNDING = 1e-6  # of sums of slices

# Placement.
IMMOVABLE = 4  # the migration cost of a worker that cannot be moved at all
RARE_CHECKPOINTS = HOUR  # a job that saves less often has a migration cost of 1
DOMAINS_COMPARED = 32  # of those that are equally close, for the one in which a gang takes the fewest nodes
HOSTS_PER_WORKER = 8  # past this many to choose from, only the emptiest and the best ranked are looked at
SPARE_HOSTS = 16  # looked at for workers without GPUs, beyond one for each worker

# Preemption.
SIMULATIONS = 6  # for each round of pricing
PRICING_ROUNDS = 4  # each leaves out the victims that made the one before infeasible
MIN_CANDIDATE_DOMAINS = 2
WORK_PER_CANDIDATE = 16  # after this much for each candidate node, one way to place the job is enough
MAX_CANDIDATE_DOMAIN = 8  # times the number of candidate nodes; of a larger one only a part is taken
SPARE_VICTIMS = 16  # from anywhere, to make a place for a job that is moved
MAX_SHAPES_COUNTED = 256  # when counting the waiting jobs that one stop would start
LAST_RESORT_PRICE = 1e16  # a price that no real cost reaches, for a victim who is taken only if nothing else will do
MAX_COUNTED_INTERRUPTIONS = 40  # keeps the power finite

# Estimates and causes.
MAX_ESTIMATE_STEPS = 60  # of an estimate, as an answer is wanted at the speed of a page
DETAILED_ESTIMATE_STEPS = 15  # of those, so that frequent checkpoints do not use up all of them
MIN_GUESSED_RUNTIME = 10 * MINUTE  # at how much longer a job with no time limit runs
MAX_RECORDED_CAUSES = 500  # shapes of job, the longest waiting, whose cause is recorded
