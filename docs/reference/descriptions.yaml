# Descriptions of the fields in job-fields.md and platform-file.md. Run `make docs` after editing this file.
#
# A field that is not listed here is described by its serializer's help_text, so a new field with a good help_text needs
# no entry. The generator adds each field's type, and its default unless the description says "by default".

job:
  name: The name shown in lists.
  kind: A batch job runs to its end, a service is restarted until cancelled, and an interactive job is a notebook.
  tenant: The team, if you belong to several.
  pool: A pool, or a list of one cluster's pools in order of preference. By default, [whichever of the team's](scheduling.md#pools-and-clusters) starts it soonest.
  tier: The priority within the team. By default `training`, if the team and token may use it.
  image: The container image.
  command: A list, or a string that is split into words without expansion. By default, the image's command.
  workers: The number of pods in the gang.
  gpus: GPUs or slices per worker. It can be 0.
  cpu: The CPU request and limit per worker. By default `auto`, its GPUs' share of the node.
  memory: The memory request and limit per worker. By default `auto`.
  scratch: The local disk limit per worker. By default `100Gi`.
  resources: Other resources per worker, such as `hugepages-2Mi` or `ephemeral-storage`.
  tolerations: Keys of the taints that workers tolerate.
  volumes: A list of volumes to mount.
  volumes.claim: The PersistentVolumeClaim.
  volumes.path: The mount point.
  volumes.sub_path: The folder of the claim to mount.
  volumes.read_only: Mounts it read-only.
  env: A map of environment variables.
  secrets: A list of Secrets. Given only a name, each key becomes a variable.
  secrets.name: The Secret.
  secrets.key: Uses only this key.
  secrets.env: The variable's name for that key.
  secrets.path: Mounts the keys as files here instead.
  pull_secrets: Names of image pull Secrets.
  roles: A map from role names to their fields, in rank order, or a list of such fields with a `name`.
  roles.wait_for: The job succeeds when these roles have, and the others are then stopped.
  mig: A MIG profile, such as `1g.10gb`.
  gpu_memory: Asks for the smallest slice with this much memory.
  shared: Asks for a time slice.
  topology: Keeps the gang's GPU workers together.
  topology.required: Waits rather than spread out.
  allow_spread: Starts a gang across more racks than it needs, rather than wait for a closer place.
  locality: Keeps each worker's GPUs together inside its node.
  locality.within: What the GPUs share.
  locality.pcie_generation: The oldest acceptable PCIe generation.
  locality.required: Waits rather than run without it.
  time_limit: The limit for each attempt. By default, the tier's `max_run`.
  checkpoint: Declares how the program [saves](../user-guide/checkpoints.md).
  checkpoint.path: A folder on a writable volume.
  checkpoint.every: How often the program saves.
  checkpoint.on_notice: Whether it saves on notice.
  labels: A map by which to filter jobs.
  retries: Restarts after the job's own failures.
  queue_timeout: Fails the job if one wait lasts this long.
  lease: Cancels the job unless it is renewed this often.
  concurrency_group: Cancels older jobs in the same group.
  exclusive: Gives each worker a whole node, and charges for it.
  movable: Whether the job may be moved or paused to make room.
  manifest: A [Kubernetes object](../user-guide/manifests.md) to run, or its YAML as text.
  companions: ConfigMaps, Secrets, claims and Services that go with the manifest.
  strict: Refuses a manifest that would lose any field.

cluster:
  name: The cluster's name.
  backend: The kind of cluster, which cannot be changed.
  mode: Whether Fairway schedules there. By default, a Kubernetes cluster is observed and a simulated one is managed.
  queueing: The [quota backstop](../admin-guide/clusters.md).
  queueing_namespace: Where Kueue or Volcano runs, if not in `kueue-system` or `volcano-system`.
  kubeconfig: A path on the workers. By default, the worker's own service account is used.
  context: A context in that file.
  launch_rate: The most pods to create per second, on average.
  model_label: The node label that holds the GPU model.
  topology: A list of levels, widest first, or a preset's name. By default, `block` and `rack`.
  topology.level: The level's name.
  topology.label: Its node label.
  fleet: A simulated cluster's groups of nodes.
  fleet.model: The GPU model, omitted for nodes without GPUs.
  fleet.nodes: The number of nodes.
  fleet.gpus: GPUs per node.
  fleet.nodes_per_rack: The size of a rack.
  fleet.racks_per_block: The size of a block.
  fleet.cpu: CPUs per node; by default 16 per GPU.
  fleet.memory: Memory per node; by default `128Gi` per GPU.
  fleet.mig: Each card's initial slices, also written as `3g.40gb + 4 x 1g.10gb`.
  fleet.time_slices: Each card's initial time slices, from 2 to 64.
  fleet.inside: Any of the words in `numa-2 nvswitch pcie-5`.
  fleet.labels: Labels besides the model, host name, topology, `linux` and `amd64`.
  fleet.resources: Extra node resources.
  allocation: The device plugin or [DRA](../admin-guide/gpus.md#use-dynamic-resource-allocation).
  numa_topology: Reads NUMA zones from NodeResourceTopology objects.
  prometheus_url: A Prometheus that scrapes dcgm-exporter.
  prometheus_token_file: The path of its bearer token on the workers.
  prometheus_selector: Label matchers for this cluster's series, such as `cluster="lab"`.

pool:
  name: The pool's name.
  cluster: Its cluster, which cannot be changed.
  model: Its nodes' GPU model, which cannot be changed.
  resource: The GPUs' resource name. It cannot change while jobs run.
  per_gpu: Resources that a worker gets for each GPU, rounded down, unless the job names them.
  pod: Part of a pod template, applied to every GPU worker. All users can read it, except for credentials.
  size: The GPUs that guarantees may add up to. By default, all that are found.
  rate: The price of a GPU-hour from now on.
  moves: Allows moving and pausing checkpointing jobs.
  fair_share_preemption: Lets light borrowers preempt heavy ones.
  idle_bars_borrowing: Stops a team from borrowing once a job of its own has idled for 10 minutes.
  rack_slowdown: How much longer a gang takes across racks, from 0 to 1.
  starvation_threshold: How long smaller jobs may overtake a new job, from `1m` to `30d`.
  half_life: The age at which past use counts half, from `1m` to `30d`.
  mixes_teams: Lets teams share a time-sliced node.
  auto_layouts: Applies recommended layouts to idle nodes.
  max_size: The GPUs to which the pool may [autoscale](../admin-guide/gpus.md#autoscale-a-pool).
  grow_after: How long a job waits before requesting nodes.
  grow_deadline: How long such a request may take.
  provisioning_class: The class of its ProvisioningRequests.
  node_gpus: A new node's GPUs. By default, those of the largest node.
  node_cpu: A new node's CPUs for jobs.
  node_memory: A new node's memory for jobs.

tier:
  name: The tier's name.
  priority: Higher goes first, within a team.
  preemptible: Whether its jobs can be preempted.
  can_borrow: Whether its jobs can borrow, which needs `preemptible`.
  grace: The time from a notice to the stop.
  min_run: How long an attempt is protected, except from reclaim.
  max_run: The longest time limit.
  idle_timeout: How long a job's GPUs may idle. By default unlimited, but `2h` for interactive jobs.

tenant:
  name: The tenant's name.
  kind: By default a team, or a department if the file names it as a parent. It cannot be changed.
  parent: Its department.
  namespace: A team's namespace, by default `team-NAME`. It cannot be changed.
  description: Free text.
  cpu_limit: The most CPUs that its jobs may hold in one cluster.
  memory_limit: The most memory that its jobs may hold in one cluster.
  person_limit: The most GPUs for one person. Team tokens are exempt.
  group: The Kubernetes group that may use kubectl; by default `fairway:NAME`.
  tiers: The tiers that it may use; by default all.
  mig_profiles: The MIG profiles that it may use, or `[none]`; by default all.
  default_cpu: CPUs for a pod that requests none. While this is 1, GPU workers get their share of the node instead.
  default_memory: Memory for a pod that requests none. While this is `2Gi`, GPU workers get their share instead.
  min_cpu: The smallest CPU request.
  min_memory: The smallest memory request.
  drain_protected: The percentage of its workers that `kubectl drain` must leave.
  pod_security: The Pod Security level of its namespace.
  sso_groups: A list of single sign-on groups.
  sso_groups.group: The group's name.
  sso_groups.role: Its members' role.
  quotas: A map from pool names to [quotas](#quotas).
  members: A map from usernames to `viewer`, `member` or `lead`.

quota:
  guaranteed: GPUs that the tenant can always reclaim. A department without a quota is guaranteed its children's sum.
  limit: The most GPUs that it may hold; by default the whole pool.
  weight: Its share of idle GPUs, relative to its siblings.
  lend_limit: The most of its guarantee that others may borrow; by default all.
  budget_hours: A budget of GPU-hours, after which it cannot borrow.
  budget_percent: The budget as a percentage of the pool instead.
  budget_window: The budget's rolling window.
  budget_hard: Once the budget is spent, no job starts, and running ones [give way](scheduling.md#budgets) to any that wait.
