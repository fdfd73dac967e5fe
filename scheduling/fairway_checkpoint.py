"""Fairway's checkpoint helper: receives preemption notices, reports saves, and resumes from the last complete one.

A training loop uses `Checkpoints`. Run as a program, this file wraps one that cannot be changed: see --help. It needs
Python 3.8 and nothing else, and outside a Fairway job it saves and resumes without reporting.
"""

from __future__ import annotations

import argparse
import atexit
import json
import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from glob import glob
from pathlib import Path
from typing import Any, NoReturn
from urllib.error import HTTPError
from urllib.request import Request, urlopen

log = logging.getLogger("fairway_checkpoint")

LEDGER, LEDGER_LENGTH = ".fairway-saves.json", 1000
TORN_MARK = "checkpoint-is-incomplete.txt"  # Hugging Face Trainer keeps this file in a save until it is complete
STOPPED = 128 + signal.SIGTERM  # never 0, which would read as finished
ASK_EVERY_S, REQUEST_TIMEOUT_S, FIRST_PAUSE_S, LONGEST_PAUSE_S = 10, 10, 0.5, 10
FLUSH_S = 3  # the longest that an exit waits for the portal
USUAL_GRACE_S = 30  # for a rank that was not told the deadline
USUAL_MOUNT = "/etc/fairway"
VARIABLES, NOTICE = "fairway.internal/variables", "fairway.internal/notice"


def _annotation(name: str) -> tuple[Path, dict[str, Any]]:
    """Returns Fairway's folder and the JSON in one of the pod's annotations, in a job made with kubectl."""
    for folder in (Path(__file__).parent, Path(USUAL_MOUNT)):
        with suppress(OSError, ValueError):
            for line in (folder / "annotations").read_text(encoding="utf-8").split("\n"):
                if line.startswith(f"{name}="):
                    return folder, json.loads(json.loads(line.partition("=")[2]))  # the kubelet quotes each value
    return Path(USUAL_MOUNT), {}


def _environment() -> dict[str, str]:
    """Returns the process's variables, with those that a job made with kubectl is given in an annotation."""
    folder, given = _annotation(VARIABLES)
    if given:
        given["FAIRWAY_TOKEN_FILE"] = str(folder / given["FAIRWAY_TOKEN_FILE"])
    return {**given, **os.environ}


class _Portal:
    """Reports to the portal and polls it for a notice.

    Only its own thread touches the network, so a portal that is down or hangs never holds up training.
    """

    def __init__(self, env: dict[str, str]) -> None:
        self.notice: dict[str, Any] | None = None
        self._env, self._url = env, f"{env['FAIRWAY_URL'].rstrip('/')}/api/v1/jobs/{env['FAIRWAY_JOB_ID']}/"
        self._outbox: list[tuple[str, dict[str, Any], float]] = []  # route, body, and when it happened
        self._lock, self._wake = threading.Lock(), threading.Event()
        threading.Thread(target=self._run, name="fairway_checkpoint", daemon=True).start()
        atexit.register(self._flush)

    def post(self, route: str, **body: Any) -> None:
        """Queues a report for the thread to send."""
        with self._lock:
            if body.get("complete"):  # a complete save makes unsent reports of other saves obsolete
                self._outbox = [old for old in self._outbox if old[1].get("path") in (None, body["path"])][-2:]
            self._outbox.append((route, body, time.monotonic()))
        self._wake.set()

    def _flush(self) -> None:
        give_up = time.monotonic() + FLUSH_S
        while self._outbox and time.monotonic() < give_up:
            time.sleep(0.02)

    def _run(self) -> None:
        """Sends the queued reports and polls for a notice, for ever, and backs off after errors."""
        pause, ask_at = FIRST_PAUSE_S, 0.0
        while True:
            self._wake.clear()
            try:
                self._send()
                if not self.notice and time.monotonic() >= ask_at:
                    answer, ask_at = self._call("notice/"), time.monotonic() + ASK_EVERY_S
                    self.notice = answer if answer.get("under_notice") else None
            except Exception as fault:
                if pause == FIRST_PAUSE_S:
                    log.warning("Fairway did not answer (%s). Training goes on, and reports follow later.", fault)
                asked = fault.headers.get("Retry-After", "") if isinstance(fault, HTTPError) else ""
                time.sleep(min(int(asked), 60) if asked.isdecimal() else 0)
                self._wake.wait(pause)
                pause = min(pause * 2, LONGEST_PAUSE_S)
            else:
                pause = FIRST_PAUSE_S
                self._wake.wait(ASK_EVERY_S)

    def _send(self) -> None:
        for report in list(self._outbox):
            route, body, at = report
            self._call(route, {**body, "age_seconds": int(time.monotonic() - at)} if body else {})
            with self._lock, suppress(ValueError):
                self._outbox.remove(report)

    def _call(self, route: str, body: dict[str, Any] | None = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        request = Request(self._url + route, data, {"Content-Type": "application/json"})
        # The file is read each time, as the kubelet may write it only after the pod has started.
        token = self._env.get("FAIRWAY_TOKEN") or Path(self._env["FAIRWAY_TOKEN_FILE"]).read_text(encoding="utf-8")
        request.add_unredirected_header("Authorization", f"Bearer {token}")
        try:
            with urlopen(request, timeout=REQUEST_TIMEOUT_S) as answer:
                return json.loads(answer.read() or "{}")
        except HTTPError as error:
            if error.headers.get_content_type() != "application/problem+json" or error.code == 429 or error.code >= 500:
                raise  # retried: it may be temporary, as may any answer from a proxy
            log.warning("Fairway refused %s: %s", route, error.read(2000).decode(errors="replace"))
            return {}


class Checkpoints:
    """Saves and resumes a training loop. Every rank creates one, and calls the same methods at the same steps.

    `folder` is this job's own by default; jobs that name the same one carry on from each other. `keep` is how many
    complete saves to leave in it; all by default. `any_rank` waits for all ranks and says whether any of them passed
    True; by default it uses torch.distributed.
    """

    def __init__(
        self, folder: str | Path | None = None, *, keep: int = 0, any_rank: Callable[[bool], bool] | None = None
    ) -> None:
        env = _environment()
        job, root = env.get("FAIRWAY_JOB_ID"), env.get("FAIRWAY_CHECKPOINT_DIR")
        if job and not (folder or root):
            raise RuntimeError("This job has no checkpoint folder: give it a volume, and a checkpoint path on it.")
        self.folder = _absolute(folder or Path(root or "checkpoints", f"job-{job}" if job else ""))
        self.is_leader = env.get("RANK", env.get("JOB_COMPLETION_INDEX", "0")) == "0"
        self.signalled, self._is_kubectls = False, "FAIRWAY_TOKEN_FILE" in env
        self._keep, self._any_rank, self._pid = keep, any_rank or _any_torch_rank, os.getpid()
        self._begun: list[int] = []
        self._portal = _Portal(env) if job and self.is_leader and env.get("FAIRWAY_URL") else None
        with suppress(ValueError):  # only the main thread may set a handler
            self._earlier_handler = signal.signal(signal.SIGTERM, self._on_sigterm)

    def notice(self) -> dict[str, Any] | None:
        """Returns the notice's `reason` and `deadline`, or None if this process has had none.

        Ranks get it at different times.
        """
        with suppress(KeyError, OSError, TypeError, ValueError):
            return dict(json.loads(Path(os.environ["FAIRWAY_NOTICE_FILE"]).read_bytes()))
        signalled = {"reason": "signal", "deadline": None} if self.signalled else None
        annotated = _annotation(NOTICE)[1] if self._is_kubectls else None
        return annotated or (self._portal and self._portal.notice) or signalled

    def should_stop(self) -> bool:
        """Returns True on all ranks at once, when any of them has had a notice or SIGTERM."""
        return bool(self._any_rank(self.notice() is not None))

    def resume_path(self) -> Path | None:
        """Returns the newest complete save that still exists, reported to the portal or not, or None."""
        env = _environment()
        saves, told = self._ledger(), env.get("FAIRWAY_RESUME_FROM")
        if told and all(save["path"] != told for save in saves):
            step = int(env["FAIRWAY_RESUME_STEP"]) if "FAIRWAY_RESUME_STEP" in env else None
            is_older = step is not None and any(save["complete"] and (save["step"] or 0) > step for save in saves)
            saves.insert(0 if is_older else len(saves), {"path": told, "step": step, "complete": True})
        for save in reversed(saves):
            if save["complete"] and Path(save["path"]).exists() and not Path(save["path"], TORN_MARK).exists():
                if self._portal and save["path"] != told:
                    self._portal.post("checkpoints/", **save)
                return Path(save["path"])
        if told:
            log.warning("%s is gone or torn, and there is no earlier save. Starting afresh.", told)
        return None

    def restored(self) -> None:
        """Reports that the save has been loaded, so that the scheduler knows what a restart costs."""
        if self._portal:
            self._portal.post("restored/")

    @contextmanager
    def saving(self, step: int) -> Iterator[Path]:
        """Yields a new folder to write a save in.

        The save counts once every rank has left the block without an error.
        """
        again = f"-{self._begun.count(step) + 1}" if step in self._begun else ""
        path = self.folder / f"step-{step}-attempt-{_environment().get('FAIRWAY_ATTEMPT', '1')}{again}"
        self._begun.append(step)
        self.begin(path, step)
        try:
            path.mkdir(parents=True, exist_ok=True)
            yield path
        except Exception:
            with suppress(Exception):
                self._any_rank(True)
            raise
        self.complete(path, step)

    def begin(self, path: str | Path, step: int | None = None) -> None:
        """Starts a save at a path that a framework chooses. From now on, what was there before is not resumed from."""
        self.record(path, step, complete=False)
        self._any_rank(False)

    def complete(self, path: str | Path, step: int | None = None) -> None:
        """Finishes a save that `begin` started. Each rank calls it once it has written its part."""
        if self._any_rank(False):
            raise RuntimeError(f"Another rank failed to write its part of {path}.")
        if os.environ.get("LOCAL_RANK", "0") == "0":  # each node flushes its own cache
            _sync(Path(path))
        self._any_rank(False)
        self.record(path, step, complete=True)

    def record(self, path: str | Path, step: int | None, *, complete: bool) -> None:
        """Records a save without waiting for other ranks, and deletes the saves beyond `keep`.

        It writes the ledger on the volume before it tells the portal, so the next attempt can report what this one
        could not.
        """
        if not self.is_leader:
            return
        save = {"path": str(_absolute(path)), "step": None if step is None else int(step), "complete": complete}
        saves = [*(old for old in self._ledger() if old["path"] != save["path"]), save]
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self.folder / f"{LEDGER}.new"
        draft.write_text(json.dumps(saves[-LEDGER_LENGTH:]))
        _sync(draft)
        draft.replace(self.folder / LEDGER)
        if self._portal:
            self._portal.post("checkpoints/", **save)
        if complete and self._keep > 0:
            kept = [old for old in saves if old["complete"]][-self._keep :]
            for stale in (Path(old["path"]) for old in saves if old not in kept):
                if stale.parent == self.folder:
                    shutil.rmtree(stale, ignore_errors=True)

    def stop(self) -> NoReturn:
        """Waits for SIGTERM, which shows that the portal has the report, and exits.

        A rank that left sooner would end the leader.
        """
        deadline = time.time() + USUAL_GRACE_S
        with suppress(KeyError, AttributeError, ValueError):
            deadline = datetime.fromisoformat((self.notice() or {})["deadline"].replace("Z", "+00:00")).timestamp()
        # A job made with kubectl would take any earlier exit for a failure, and never start again.
        while not self.signalled and (self._is_kubectls or time.time() < deadline):
            time.sleep(0.05)
        sys.exit(STOPPED)

    def _ledger(self) -> list[dict[str, Any]]:
        """Returns the saves that the folder's ledger lists, oldest first.

        An error other than a missing or damaged file is raised, since starting afresh would hide that the saves cannot
        be read.
        """
        try:
            saves = json.loads((self.folder / LEDGER).read_bytes())
        except FileNotFoundError:
            return []
        except ValueError:
            saves = None
        whole = list(filter(_is_a_save, saves)) if isinstance(saves, list) else []
        if whole != saves:
            log.warning("%s is damaged, and what cannot be read of it is ignored.", self.folder / LEDGER)
        return whole

    def _on_sigterm(self, number: int, frame: Any) -> None:
        if os.getpid() != self._pid:  # a forked child, which its parent must still be able to end
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)
        self.signalled = True
        if callable(self._earlier_handler):
            self._earlier_handler(number, frame)


def _any_torch_rank(flag: bool) -> bool:
    """Returns whether any rank of torch.distributed passed True."""
    torch = sys.modules.get("torch")
    if not (torch and torch.distributed.is_available() and torch.distributed.is_initialized()):
        if os.environ.get("WORLD_SIZE", "1") != "1":
            raise RuntimeError("There are several ranks: start torch.distributed first, or give Checkpoints any_rank.")
        return flag
    votes = torch.tensor([int(flag)], device="cuda" if torch.distributed.get_backend() == "nccl" else "cpu")
    torch.distributed.all_reduce(votes)
    return bool(votes.item())


def _is_a_save(entry: Any) -> bool:
    if not (isinstance(entry, dict) and entry.keys() >= {"path", "step", "complete"}):
        return False
    return isinstance(entry["path"], str) and Path(entry["path"]).is_absolute() and isinstance(entry["step"] or 0, int)


def _absolute(path: str | Path) -> Path:
    return Path(os.path.normpath(Path(path).absolute()))  # links stay, as the portal knows only the mount's path


def _files(path: Path) -> list[Path]:
    return sorted(found for found in (path, *path.rglob("*")) if found.is_file())


def _sync(path: Path) -> None:
    """Flushes the files at a path to disk."""
    for file in _files(path):
        with suppress(OSError), file.open("rb") as stream:  # some file systems cannot
            os.fsync(stream.fileno())


class _Watcher:
    """Finds the saves that a wrapped program makes. Those from before it started may be incomplete, and are ignored."""

    def __init__(self, checkpoints: Checkpoints, pattern: str, marker: str | None, settle_s: float) -> None:
        self._checkpoints, self._pattern, self._marker, self._settle_s = checkpoints, pattern, marker, settle_s
        self._contents = self._list()
        self._changed_at: dict[Path, float] = {}  # of the saves that are under way

    def look(self, *, trust_quiet: bool = False) -> None:
        """Records the saves that have begun or finished since the last call.

        `trust_quiet` skips the wait for one to settle.
        """
        for path, contents in self._list().items():
            numbers = re.findall("[0-9]{1,18}", path.name.partition(".")[0])
            step = int(numbers[-1]) if numbers else None
            if contents != self._contents.get(path):
                if path not in self._changed_at:
                    self._checkpoints.record(path, step, complete=False)
                self._contents[path], self._changed_at[path] = contents, time.monotonic()
            is_quiet = trust_quiet or time.monotonic() - self._changed_at.get(path, 0) >= self._settle_s
            # An older marker is left from a save that this one is overwriting.
            recent = [file for written, _, file in contents if max(contents)[0] - written <= self._settle_s * 1e9]
            is_marked = not self._marker or path / self._marker in recent
            if path in self._changed_at and is_quiet and is_marked and not (path / TORN_MARK).exists():
                _sync(path)
                self._checkpoints.record(path, step, complete=True)
                del self._changed_at[path]

    def _list(self) -> dict[Path, list[tuple[int, int, Path]]]:
        """Returns the time, size and path of each save's files, with the save that was written last at the end."""
        found = {}
        for path in map(Path, glob(self._pattern)):  # noqa: PTH207  # Path.glob takes no absolute pattern
            with suppress(OSError):  # the program is removing it
                stats = {file: file.stat() for file in _files(path)}
                found[path] = [(stat.st_mtime_ns, stat.st_size, file) for file, stat in stats.items()]
        return {path: found[path] for path in sorted(filter(found.get, found), key=lambda path: max(found[path]))}


def _supervise(child: subprocess.Popen[bytes], checkpoints: Checkpoints, watcher: _Watcher | None, ask: int) -> bool:
    """Passes notices on to the program and records its saves, until it exits. Returns whether it was asked to stop."""
    asked = ended = False
    unsaved = None  # the ledger at a SIGTERM that came with no notice, and that is held back until the program saves
    look_at = 0.0
    while child.poll() is None:
        try:
            if not asked and checkpoints.notice() is not None:
                child.send_signal(ask)
                asked, look_at = True, 0
                unsaved = _completed(checkpoints) if checkpoints.signalled else None
            elif checkpoints.signalled and not ended and (unsaved is None or _completed(checkpoints) != unsaved):
                ended = True
                child.terminate()
            if watcher and time.monotonic() >= look_at:
                look_at = time.monotonic() + (0.2 if asked else 2)
                watcher.look()
        except OSError as fault:  # no reason to end the program
            log.warning("Saves cannot be followed just now: %s", fault)
        time.sleep(0.05)
    return asked


def _completed(checkpoints: Checkpoints) -> list[dict[str, Any]]:
    """Returns a list of the last complete save, which is empty if there is none."""
    return [save for save in checkpoints._ledger() if save["complete"]][-1:]


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Run a program, signal it on notice, and report the saves it makes.")
    add = parser.add_argument
    add("--watch", required=True, metavar="PATTERN", help="its saves, such as '/ckpt/run/checkpoint-*'")
    add("--marker", metavar="NAME", help="a save is finished once this file is written in it, last")
    add("--settle", type=float, metavar="SECONDS", help="...and has not changed for this long; 0 if renamed into place")
    add("--signal", default="TERM", help="what makes it save (default: TERM)")
    add("--resume-flag", metavar="FLAG", help="added with the path when resuming, as in --resume-flag=--resume")
    add("command", nargs="+", help="the program and its arguments, after --")
    options = parser.parse_args()
    if options.marker is None and options.settle is None:
        parser.error("say how to tell that a save is finished, with --marker or --settle")
    name = options.signal.upper()
    options.ask = signal.Signals.__members__.get(name if name.startswith("SIG") else f"SIG{name}")
    if options.ask is None:
        parser.error(f"{options.signal} is not the name of a signal, such as TERM or USR1")
    return options


def main() -> NoReturn:
    """Runs a program under the wrapper, and exits as it does unless it was asked to stop."""
    options, env = _options(), {name: value for name, value in _environment().items() if "FAIRWAY_RESUME_" not in name}
    try:
        checkpoints = Checkpoints()
        watcher = _Watcher(checkpoints, options.watch, options.marker, options.settle or 0)
        if path := checkpoints.resume_path():
            env["FAIRWAY_RESUME_FROM"] = str(path)
            options.command += [options.resume_flag, str(path)] if options.resume_flag else []
        child = subprocess.Popen(options.command, env=env)
    except (OSError, RuntimeError) as fault:
        sys.exit(f"fairway_checkpoint: {fault}")
    signal.signal(signal.SIGINT, lambda number, _: child.send_signal(number))
    asked = _supervise(child, checkpoints, watcher if checkpoints.is_leader else None, options.ask)
    if checkpoints.is_leader:  # a program that died in the middle of a save also leaves it quiet
        watcher.look(trust_quiet=child.returncode == 0 or bool(options.marker))
    if asked:
        checkpoints.stop()
    sys.exit(child.returncode if child.returncode >= 0 else 128 - child.returncode)


if __name__ == "__main__":
    main()
