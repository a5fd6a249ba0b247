"""One Slurm job for each worker, replaced before its time runs out."""

import os
import re
import shlex
import signal
import subprocess
import sys
import time
import warnings
from contextlib import suppress
from typing import Any, NamedTuple

import dask

from dml.launch.cluster_folder import ClusterFolder
from dml.launch.launchers import NO_DASHBOARD, Launcher, require_program
from dml.storage.fs.extras import require

# Options of dask-jobqueue that are lists, but may be given as one string.
_LIST_OPTIONS = "worker_extra_args", "job_extra_directives", "job_directives_skip", "job_script_prologue"
# The share of its time after which a job's successor is submitted, and after which it hands over regardless.
_RENEW_AT, _RETIRE_AT = 2 / 3, 0.95
# Slurm's states of a job that has ended through no fault of its own, and so gets a successor.
_REPLACED = "TIMEOUT", "PREEMPTED", "NODE_FAIL", "COMPLETED"
_ENDED = (*_REPLACED, "CANCELLED", "FAILED", "OUT_OF_MEMORY", "BOOT_FAIL", "DEADLINE")
# Renewing stops once every worker has been replaced this often without any progress.
_ROUNDS_WITHOUT_PROGRESS = 2
_ANSWER_SECONDS = 120


class _Job(NamedTuple):
    state: str
    # The share of its time limit that has gone.
    used: float = 0


class SlurmJobs(Launcher):
    """dask-jobqueue writes the script, from the user's configuration."""

    def __post_init__(self) -> None:
        self._job_class, self._name = _job_class(), ""
        for program in ("sbatch", "squeue", "scancel"):
            require_program(program)
        if fixed := sorted(self.options.keys() & {"name", "processes"}):
            raise ValueError(f"A 'slurm' cluster has no option {fixed[0]!r}: each job is one worker process.")
        self.workers = self.workers or 1
        self.cores = self.cores or self._setting("cores")
        self.memory = self.memory or self._setting("memory")
        self.interface = self.interface or self._setting("interface")
        if not (self.cores and self.memory):
            raise ValueError(
                "A 'slurm' cluster needs each worker's cores and memory (--worker-cores, --worker-memory)."
            )
        # For each job whose worker has joined, its successor once there is one, or "" if it is to have none.
        self._successors: dict[str, str | None] = {}
        # To detect progress: the futures awaited at the last renewal, and the fewest unfinished tasks since.
        self._work: set[Any] = set()
        self._fewest_left = self._stalls = 0
        # At a site with several Slurm clusters, the option that names the one with our jobs.
        self._where: list[str] = []

    def start(self, scheduler: str, home: ClusterFolder) -> None:
        self._script = self._write_script(scheduler, home)
        # Stopping by name also catches a job whose submission was interrupted.
        self._name = home.path.name
        if folder := self._setting("log_directory"):
            os.makedirs(folder := os.path.expanduser(folder), exist_ok=True)
        log = f"{_escaped_for_slurm(folder)}/dml-%j.log" if folder else _escaped_for_slurm(str(home.log))
        self._arguments = ["--nodes=1", f"--job-name={self._name}", "--open-mode=append"]
        self._arguments += [f"--output={log}", f"--error={log}"]
        for _ in range(self.workers or 1):
            self._submit()

    def maintain(self, client: Any) -> bool:
        if (jobs := self._jobs()) is None:
            return True
        present = {str(name).removeprefix("dml-") for name in list(client.cluster.scheduler.aliases)}
        # A job whose worker never joined would fail again, so it gets no successor.
        self._successors = dict.fromkeys(present & jobs.keys()) | self._successors
        any_alive = any(job.state not in _ENDED for job in jobs.values())
        for number, successor in list(self._successors.items()):
            job = jobs.get(number, _Job("COMPLETED"))
            if job.state in _ENDED and job.state not in _REPLACED:
                self._successors[number] = successor or ""
            is_due = job.used > _RENEW_AT or job.state in _REPLACED
            if successor is None and is_due and self._renew(number, client):
                any_alive = True
            elif number in present and (successor in present or (job.used > _RETIRE_AT and len(present) > 1)):
                # This moves its results to the other workers, and then ends its job.
                with suppress(OSError):
                    client.retire_workers(names=[f"dml-{number}"], close_workers=True)
                present.remove(number)
        return any_alive

    def stop(self) -> None:
        if self._name and (done := self._run("scancel", *self._job_filter())).returncode:
            warnings.warn(f"Jobs named {self._name} may remain. {done.stderr.strip()}", stacklevel=1)

    def _renew(self, number: str, client: Any) -> bool:
        """Submit a successor, unless jobs keep ending before the work gets any further."""
        tasks, work = list(client.cluster.scheduler.tasks.values()), set(client.futures)
        left = sum(task.state not in ("memory", "released", "erred") for task in tasks)
        is_stuck = work == self._work and 0 < self._fewest_left <= left
        stalls = self._stalls + 1 if is_stuck else 0
        if stalls > _ROUNDS_WITHOUT_PROGRESS * (self.workers or 1):
            return False
        try:
            self._successors[number] = self._submit()
        except OSError:
            # The user's queue may be full until this job has ended.
            return False
        self._work, self._stalls = work, stalls
        self._fewest_left = self._fewest_left if is_stuck else left
        return True

    def _write_script(self, scheduler: str, home: ClusterFolder) -> str:
        python = self._setting("python") or shlex.quote(sys.executable)
        ours: dict[str, Any] = {name: self._lines(name) for name in _LIST_OPTIONS}
        ours |= {"name": "dml-$SLURM_JOB_ID", "cores": self.cores, "memory": self.memory, "processes": 1}
        ours["python"] = f"env {shlex.join(home.environment)} {python}"
        ours["worker_extra_args"] += NO_DASHBOARD
        ours["job_directives_skip"] += ["#SBATCH -e ", "#SBATCH -o "]
        ours["log_directory"] = home.path
        for name, value in (
            ("interface", self.interface),
            ("local_directory", self._setting("local_directory")),
        ):
            ours[name] = _quoted_except_variables(os.path.expanduser(value)) if value else None
        if cpus := self._setting("job_cpu"):
            ours["job_cpu"] = int(cpus)
        try:
            return str(self._job_class(scheduler, **self.options | ours).job_script())
        except TypeError as error:
            raise ValueError(f"dask-jobqueue refuses the cluster's options: {error}") from None

    def _submit(self) -> str:
        done = self._run("sbatch", "--parsable", *self._arguments, script=self._script)
        if done.returncode or not (found := re.search(r"^(\d+)(?:;(\S+))?", done.stdout, re.MULTILINE)):
            raise OSError(f"Slurm refused a worker's job. {done.stderr.strip()}")
        number, cluster = found.groups()
        # Later jobs go to the same cluster, because a number means something only within one.
        self._where = [f"--clusters={cluster}"] if cluster else []
        return number

    def _jobs(self) -> dict[str, _Job] | None:
        """By number, including those that ended recently. None if Slurm does not answer."""
        layout = "--noheader", "--all", "--states=all", "--format=%i %T %S %e"
        if (listed := self._run("squeue", *layout, *self._job_filter())).returncode:
            return None
        jobs = {}
        # Even with --noheader, a line may name the cluster.
        rows = [line.split() for line in listed.stdout.splitlines() if line[:1].isdigit()]
        for number, state, start, end in rows:
            is_timed = state == "RUNNING" and start.isdigit() and end.isdigit() and end != start
            used = (time.time() - int(start)) / (int(end) - int(start)) if is_timed else 0
            jobs[number] = _Job(state, used)
        return jobs

    def _job_filter(self) -> list[str]:
        return [f"--name={self._name}", f"--user={os.getuid()}"]

    def _run(self, *command: str, script: str = "") -> subprocess.CompletedProcess[str]:
        # The user's defaults for these commands could hide our jobs from them.
        kept = {
            key: value for key, value in os.environ.items() if not key.startswith(("SQUEUE_", "SCANCEL_"))
        }
        try:
            return subprocess.run(
                [*command, *self._where],
                input=script,
                env=kept | {"SLURM_TIME_FORMAT": "%s"},
                capture_output=True,
                text=True,
                timeout=_ANSWER_SECONDS,
                start_new_session=True,
            )
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(command, 1, "", f"{command[0]} gave no answer.")

    def _setting(self, name: str) -> Any:
        return self.options.get(name, dask.config.get(f"jobqueue.slurm.{name}", None))

    def _lines(self, name: str) -> list[str]:
        value = self._setting(name) or []
        return [value] if isinstance(value, str) else list(value)


def _job_class() -> Any:
    handler = signal.getsignal(signal.SIGINT)
    slurm = require("dask_jobqueue.slurm", "A 'slurm' cluster")
    # Importing it makes Ctrl-C exit with status 0.
    if signal.getsignal(signal.SIGINT) is not handler:
        signal.signal(signal.SIGINT, handler)
    return slurm.SLURMJob


def _escaped_for_slurm(path: str) -> str:
    """Slurm reads the name of a log as a pattern."""
    return path.replace("%", "%%")


def _quoted_except_variables(text: str) -> str:
    """One word for the shell. Only the node knows a place such as $TMPDIR."""
    pieces = re.split(r"(\$\w+|\$\{\w+\})", text)
    return "".join(f'"{piece}"' if odd % 2 else shlex.quote(piece) for odd, piece in enumerate(pieces))
