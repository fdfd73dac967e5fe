"""The scheduler: a pure function from a snapshot of a cluster and a time to a plan. Begin with `cycle.py`.

    types, resources   the input: nodes, tenants, jobs, running attempts and holds
    decisions          the output
    tuning             every constant
    state/             the snapshot, which indexes the input
    queue/             which waiting job goes next, and whether it is admitted
    placement/         which nodes a job's workers go on
    preemption/        which running jobs are stopped or moved to make room
    autoscaling/       which jobs a pool should add nodes for
    explain/           pending reasons, queue positions and start estimates
    verify/            an independent check of each decision

Words that are used throughout:

    host          a node together with its free capacity, like kube-scheduler's NodeInfo
    flavor        one kind of GPU slice in a pool. It is planned as a pool of its own, under its parent's quotas.
    pod set       the workers of one role of a job, as in Kueue
    run           a job's running attempt
    hold          nodes and quota kept for an admitted job until its victims have left, like a nominated node
    reservation   nodes or quota kept for a job that has waited too long, which others may backfill
    shape         all that decides whether a job or a worker fits. Only the oldest job of a shape need be tried.
    head          the oldest waiting job of one team and shape
    domain        a rack, block or other group of nodes at one topology level
    spread        the number of topology levels at which a gang takes more domains than it needs
    turn          one attempt to admit a waiting job

The engine imports only the standard library, and does no I/O.
"""
