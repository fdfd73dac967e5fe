"""The job form and its dry run."""

from scheduling.models import Job
from scheduling.specs.jobs import JobSpec

NEW = "/jobs/new/"
LEAST = {"name": "train", "image": "registry.example.com/train:1"}


def test_the_form_has_every_field_of_the_spec(world, visit):
    offered = {name.partition(".")[0] for name in visit("member").open(NEW).fields}
    assert offered - {"csrfmiddlewaretoken", "form_key"} == set(JobSpec().fields) - {"companions", "strict"}


def test_a_name_and_an_image_are_enough(world, visit):
    visit("member").fill(NEW, LEAST)
    job = Job.objects.get()
    assert (job.total_gpus, job.tier.name, job.movable, job.topology, job.checkpoint) == (
        1,
        "training",
        True,
        None,
        None,
    )


def test_every_field_reaches_the_job(world, visit):
    typed = LEAST | {
        "command": "torchrun \\\r\n train.py --note 'a b'",
        "env": "LR=3e-4\r\n\r\nFLAGS=--a=1 ",
        "workers": "2",
        "min_workers": "1",
        "gpus": "4",
        "cpu": "500m",
        "memory": "4 GiB",
        "pool": "h100,",
        "tier": "experiment",
        "topology.level": "rack",
        "topology.required": "on",
        "locality.within": "nvlink",
        "locality.pcie_generation": "5",
        "time_limit": "12h",
        "volumes.claim": ["data", "saves"],
        "volumes.path": ["/data", "/ckpt"],
        "checkpoint.path": "/ckpt",
        "checkpoint.every": "30m",
        "checkpoint.on_notice": "on",
        "labels": "items=3",
        "queue_timeout": "30m",
        "lease": "5m",
        "concurrency_group": "pr-7",
        "tolerations": "example.com/spot gpu",
        "retries": "2",
        "exclusive": "on",
        "movable": [],
        "kind": "service",
        "ports": "8000, 9090",
        "scratch": "20Gi",
        "secrets.name": ["wandb"],
        "pull_secrets": "registry",
    }
    page = visit("member").fill(NEW, typed)
    assert JobSpec(Job.objects.get()).data == LEAST | {
        **{name: {} for name in ("roles", "resources", "node_selector", "pod")},
        "tenant": "vision",
        "command": ["torchrun", "train.py", "--note", "a b"],
        "env": {"LR": "3e-4", "FLAGS": "--a=1 "},
        "allow_spread": False,
        "locality": {"within": "nvlink", "pcie_generation": 5, "required": False},
        "workers": 2,
        "min_workers": 1,
        "gpus": 4,
        "mig": "",
        "gpu_memory": None,
        "shared": False,
        "cpu": "500m",
        "memory": "4Gi",
        "pool": ["h100"],
        "tier": "experiment",
        "topology": {"level": "rack", "required": True},
        "time_limit": "12h",
        "volumes": [{"claim": "data", "path": "/data"}, {"claim": "saves", "path": "/ckpt"}],
        "checkpoint": {"path": "/ckpt", "every": "30m", "on_notice": True},
        "labels": {"items": "3"},
        "queue_timeout": "30m",
        "lease": "5m",
        "concurrency_group": "pr-7",
        "tolerations": ["example.com/spot", "gpu"],
        "retries": 2,
        "exclusive": True,
        "movable": False,
        "kind": "service",
        "ports": [8000, 9090],
        "scratch": "20Gi",
        "secrets": [{"name": "wandb"}],
        "pull_secrets": ["registry"],
    }
    assert "Labels items=3" in page.text
    assert "Concurrency group pr-7" in page.text


def test_each_fault_is_beside_its_field_and_the_input_is_kept(world, visit):
    page = visit("member").fill(NEW, {"name": "train", "memory": "lots", "checkpoint.on_notice": "on"})
    assert "required" in page.problem("image")
    assert "not an amount of memory" in page.problem("memory")
    assert "required" in page.problem("checkpoint.path")
    assert (page.fields["memory"], page.fields["checkpoint.on_notice"]) == (["lots"], ["on"])
    assert not Job.objects.exists()


def test_an_env_line_without_an_equals_sign_is_named_in_the_error(world, visit):
    assert "Line 2 is not" in visit("member").fill(NEW, LEAST | {"env": "A=1\nB"}).problem("env")
    assert "a second time" in visit("member").fill(NEW, LEAST | {"env": "A=1\nA=2"}).problem("env")


def test_a_job_that_can_never_fit_is_refused_with_the_cause(world, visit):
    world.cycle()
    assert visit("member").fill(NEW, LEAST | {"gpus": "9"}).problem("gpus")
    assert not Job.objects.exists()


def test_the_dry_run_answers_before_the_job_is_named_and_submits_nothing(world, visit):
    world.cycle()
    member = visit("member")
    form = member.open(NEW).fields

    def forecast(**changes):
        return member.press("/jobs/check/", form | changes).text

    assert "It starts now" in forecast(workers="2", gpus="8")
    assert "Borrows 8 GPUs" in forecast(workers="2", gpus="8")
    assert "It can never start" in forecast(gpus="9")
    assert "Workers: A valid integer is required." in forecast(workers="two")
    assert not Job.objects.exists()
