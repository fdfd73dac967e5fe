"""The scheduler: a pure function from a snapshot of a cluster and a time to a plan. Begin with `cycle.py`.

    types, resources   the input: nodes, tenants, jobs, running attempts and holds
    decisions          the output
    tuning             every constant
    stop_times         how long a job is expected to take to save and to restart
    state/             the snapshot, which indexes the input
    queue/             which waiting job goes next, and whether it is admitted
    placement/         which nodes a job's workers go on
    preemption/        which running jobs are stopped or moved to make room
    elastic/           how many workers an elastic job gets
    autoscaling/       which jobs a pool should add nodes for
    explain/           pending reasons, queue positions and start estimates
    verify/            an independent check of each decision

The words for the cluster:

    host          a node together with its free capacity, like kube-scheduler's NodeInfo
    slot          capacity on one host for one worker of a given shape
    closed        of a node: cordoned, down or under maintenance, so that it takes no new job
    flavor        one kind of GPU slice in a pool. It is planned as a pool of its own, under its parent's quotas.
    domain        a rack, block or other group of nodes at one topology level
    spread        the number of topology levels at which a gang takes more domains than it needs

For jobs and quota:

    pod set       the workers of one role of a job, as in Kueue. A variable named `pods` is one of these.
    size          an elastic job's number of workers. It *shrinks* when preempted and *grows* later, by restarting.
    run           a job's running attempt
    shape         all that decides whether a job or a worker fits. Only the oldest job of a shape need be tried.
    head          the oldest waiting job of one team and shape
    guarantee     a tenant's own GPUs in a pool, like Kueue's nominal quota. A job that would exceed it is a *borrower*.
    oversized     of a job: it takes more of a node than its GPUs' share. That *excess* is borrowed, and may leave
                  free GPUs *stranded*, without their own share of CPU or memory.
    limit, cap    a limit bounds a tenant's GPUs in one pool; a cap bounds CPU, memory or one person's GPUs in all pools
    unlendable    the part of a guarantee that others may not borrow even while it is idle, under a lending limit

For the queue:

    pass          one iteration over the holds and the queues. A cycle repeats it until it decides nothing.
    turn          one attempt to admit a waiting job
    hold          nodes and quota kept for an admitted job until its victims have left, like a nominated node
    reservation   nodes or quota kept for a job that has waited too long, which others may backfill, as in Slurm
    starving      of a job: it has waited so long that it goes ahead of smaller ones, and may reserve nodes
    long job      one of a node or more that has run for long. As a borrower it may be *paused* for a new job, and
                  leaves some GPUs free as *headroom* when it resumes.
    work          operations counted against a cycle's budgets, which stand in for CPU time

For preemption:

    victim        a running job that is stopped for a *preemptor*. It is *evicted* to the queue, or *moved* to a hold.
    cost          GPU-seconds that are lost, as by stopping a job or by running a gang spread out
    price         a cost plus the penalties that rank victims
    allowance     the highest cost that a preemptor may impose on others. It grows as the preemptor waits.

The engine imports only the standard library, and does no I/O.
"""
