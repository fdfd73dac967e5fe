"""Recognises a Slurm batch script, and names the options of `fairway submit` that match its #SBATCH lines."""

import re
import shlex
from collections.abc import Iterator

from tenants.errors import Refusal

DIRECTIVE = re.compile(r"^#SBATCH[ \t]+(.*)", re.MULTILINE)
# One option, with its value after `=`, a space, or for a short one nothing at all.
OPTION = re.compile(r"""(?:^|\s)(--[\w-]+|-\w)(?:[= \t]*("[^"]*"|'[^']*'|[^\s#-]\S*))?""")
SHORT = {"J": "job-name", "N": "nodes", "G": "gpus", "c": "cpus-per-task", "t": "time", "p": "partition", "q": "qos"}
SHORT |= {"A": "account", "n": "ntasks"}
RENAMED = {"job-name": "--name", "nodes": "--workers", "qos": "--tier", "account": "--tenant"}
RENAMED |= {"container-image": "--image"}
NUMBER = "[0-9]{1,9}"


def refuse_slurm_script(text: str) -> None:
    """Raises a refusal that says what to type instead, if the text is a Slurm script."""
    directives = DIRECTIVE.findall(text)
    if not directives or re.search(r"^(apiVersion|image|roles):", text, re.MULTILINE):
        return
    given = dict(_options(directives))
    matched = {name: words for name in given if (words := _matching(name, given))}
    image = [] if "container-image" in matched else ["--image", "IMAGE"]
    command = shlex.join(["fairway", "submit", *image, *(word for words in matched.values() for word in words)])
    rest = ", ".join(f"-{name}" if len(name) == 1 else f"--{name}" for name in given if name not in matched)
    detail = f"This is a Slurm script. These options match its #SBATCH lines: {command} -- COMMAND"
    raise Refusal("slurm_script", (detail + f" (none matches {rest})" * bool(rest))[:2000])


def _options(directives: list[str]) -> Iterator[tuple[str, str]]:
    for directive in directives[:200]:
        for flag, value in OPTION.findall(re.split(r"\s#", directive[:1000])[0]):
            name = flag.lstrip("-")
            yield SHORT.get(name, name), value.strip("\"'")


def _matching(name: str, given: dict[str, str]) -> list[str]:
    """Returns the arguments of `fairway submit` for one #SBATCH option, if any. A worker stands for a Slurm node."""
    value, nodes = given[name], _count(given.get("nodes", "1"))
    tasks = _count(given.get("ntasks-per-node", "")) or _count(given.get("ntasks", "")) // max(1, nodes) or 1
    match name:
        case "nodes" if not nodes:  # a range
            return []
        case _ if name in RENAMED and value:
            return [RENAMED[name], value]
        case "partition":
            return [word for pool in value.split(",") if pool for word in ("--pool", pool)]
        case "gres" if found := re.search(rf"\bgpu(?::[^:,]+)??(?::({NUMBER}))?(?:,|$)", value):
            return ["--gpus", found[1] or "1"]
        case "gpus-per-node" | "gpus-per-task" if count := _count(value.rpartition(":")[2]):
            return ["--gpus", str(count * tasks if name == "gpus-per-task" else count)]
        case "gpus" if nodes and (count := _count(value.rpartition(":")[2])) and not count % nodes:
            return ["--gpus", str(count // nodes)]
        case "cpus-per-task" if count := _count(value):
            return ["--cpu", str(count * tasks)]
        case "mem" if (found := re.fullmatch(rf"({NUMBER})([KMGT]?)B?", value.upper())) and int(found[1]):
            return ["--memory", f"{found[1]}{found[2] or 'M'}i"]
        case "time" if seconds := _seconds(value):
            hours, rest = divmod(seconds, 3600)
            return ["--time-limit", f"{hours}:{rest // 60:02}:{rest % 60:02}"]
    return []


def _count(text: str) -> int:
    return int(text) if re.fullmatch(NUMBER, text) else 0


def _seconds(text: str) -> int:
    """Parses a Slurm time: M, M:S, H:M:S, and after `D-` also H and H:M. Returns 0 for anything else."""
    if not (found := re.fullmatch(rf"(?:({NUMBER})-)?({NUMBER}(?::{NUMBER}){{0,2}})", text)):
        return 0
    parts = [int(part) for part in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    return int(found[1] or 0) * 86_400 + sum(part * unit for part, unit in zip(parts, units, strict=False))
