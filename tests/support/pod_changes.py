"""Changes to a pod that together test every control of Pod Security's `baseline`, with allowed and forbidden values."""

from functools import reduce

from scheduling.pods.merge import merged

CAPABILITIES = """ALL AUDIT_CONTROL AUDIT_READ AUDIT_WRITE BLOCK_SUSPEND BPF CAP_CHOWN CHECKPOINT_RESTORE CHOWN
    DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID IPC_LOCK IPC_OWNER KILL LEASE LINUX_IMMUTABLE MAC_ADMIN MAC_OVERRIDE
    MKNOD NET_ADMIN NET_BIND_SERVICE NET_BROADCAST NET_RAW PERFMON SETFCAP SETGID SETPCAP SETUID SYS_ADMIN SYS_BOOT
    SYS_CHROOT SYS_MODULE SYS_NICE SYS_PACCT SYS_PTRACE SYS_RAWIO SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG SYSLOG
    WAKE_ALARM chown"""
SYSCTLS = """kernel.shm_rmid_forced kernel.shmmax kernel.msgmax kernel.sem net.core.somaxconn net/ipv4/tcp_syncookies
    net.ipv4.ip_local_port_range net.ipv4.ip_local_reserved_ports net.ipv4.ip_unprivileged_port_start
    net.ipv4.ping_group_range net.ipv4.tcp_fin_timeout net.ipv4.tcp_keepalive_intvl net.ipv4.tcp_keepalive_probes
    net.ipv4.tcp_keepalive_time net.ipv4.tcp_rmem net.ipv4.tcp_syncookies net.ipv4.tcp_wmem net.ipv4.tcp_mem"""
SELINUX_TYPES = "container_t container_init_t container_kvm_t container_engine_t spc_t unconfined_t"
PROFILES = ({"type": "RuntimeDefault"}, {"type": "Localhost", "localhostProfile": "mine"}, {"type": "Unconfined"})
HOOKS = ("livenessProbe", "readinessProbe", "startupProbe", "lifecycle.postStart", "lifecycle.preStop")


def at(path, value):
    """Returns the value nested in dicts along a dotted path."""
    return reduce(lambda inner, key: {key: inner}, reversed(path.split(".")), value)


def _security_contexts():
    yield from ({name: profile} for name in ("seccompProfile", "appArmorProfile") for profile in PROFILES)
    yield from (at("seLinuxOptions.type", name) for name in SELINUX_TYPES.split())
    yield from (at(f"seLinuxOptions.{name}", "s0") for name in ("user", "role", "level"))
    yield from ({"runAsUser": 0}, {"runAsNonRoot": False}, at("windowsOptions.hostProcess", False))


def of_containers():
    """Yields each change to a container."""
    contexts = [
        *_security_contexts(),
        *(at("capabilities.add", [name]) for name in (*CAPABILITIES.split(), "", " ")),
        at("capabilities.drop", ["NET_RAW"]),
        *({name: value} for name in ("privileged", "allowPrivilegeEscalation") for value in (True, False)),
        {"procMount": "Default"},
    ]
    yield from ({"securityContext": context} for context in contexts)
    yield from ({"ports": [{"containerPort": 80, "hostPort": port}]} for port in (0, 80))
    for hook in HOOKS:
        for action in ("httpGet", "tcpSocket"):
            yield from (at(f"{hook}.{action}", {"port": 80, "host": host}) for host in ("", "example.com"))


def of_pods():
    """Yields each change to the pod itself."""
    specs = [
        *({"securityContext": context} for context in _security_contexts()),
        *({name: value} for name in ("hostNetwork", "hostPID", "hostIPC", "hostUsers") for value in (True, False)),
        *(at("securityContext.sysctls", [{"name": name, "value": "1"}]) for name in SYSCTLS.split()),
        *({"volumes": [{"name": "a", "hostPath": {"path": "/a", "type": kind}}]} for kind in ("", "FileOrCreate")),
        {"volumes": [{"name": "b", "emptyDir": {}}, {"name": "c", "nfs": {"server": "example.com", "path": "/"}}]},
        {"hostUsers": False, "containers": [{"name": "main", **at("securityContext.procMount", "Unmasked")}]},
        {"hostNetwork": True, **at("securityContext.windowsOptions.hostProcess", True)},
        {"shareProcessNamespace": True},
    ]
    yield from ({"spec": spec} for spec in specs)
    for value in ("", "runtime/default", "localhost/mine", "unconfined"):
        yield at("metadata.annotations", {"container.apparmor.security.beta.kubernetes.io/main": value})
    yield at("metadata.annotations", {"seccomp.security.alpha.kubernetes.io/pod": "unconfined"})


def in_container(change, name="main"):
    if name == "init":  # as a sidecar, which may have probes
        return at("spec.initContainers", [{"name": name, "image": "tool", "restartPolicy": "Always", **change}])
    return at("spec.containers", [{"name": name, "image": "tool", **change}])


def _large():
    """Returns a large valid pod, which must not exhaust the admission policy's cost budget."""
    volumes = [{"name": f"v{index}", "emptyDir": {}} for index in range(200)]
    mounts = [{"name": volume["name"], "mountPath": f"/{volume['name']}"} for volume in volumes]
    containers = [{"name": f"c{index}", "image": "tool", "volumeMounts": mounts} for index in range(30)]
    return {"spec": {"volumes": volumes, "containers": containers}}


def layers(random, mixes):
    """Yields each change alone, in a container chosen at random, and then mixes of a few."""
    single = [*of_pods(), *(in_container(each, random.choice(("main", "side", "init"))) for each in of_containers())]
    yield from single
    yield _large()
    yield from (merged(*random.sample(single, random.randint(2, 4))) for _ in range(mixes))
