"""Ways to start worker processes, to tell whether any is left, and to stop them."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from dask.system import CPU_COUNT
from distributed.deploy.utils import nprocesses_nthreads

from dml.engine.budget import allowed_here
from dml.launch.cluster_folder import HTTP_ADDRESS, ClusterFolder

_STOP_SECONDS = 15
NO_DASHBOARD = ["--no-dashboard", "--dashboard-address", HTTP_ADDRESS]
_RANKS = "SLURM_PROCID", "PMI_RANK", "PMIX_RANK"


@dataclass
class Launcher(ABC):
    """`workers` processes, each with `cores` threads and `memory` bytes. None asks for the default."""

    workers: int | None
    cores: int | None
    memory: int | None
    interface: str | None
    options: dict[str, Any]
    # The one address that everything listens on, if there is one.
    host: str | None = None

    @abstractmethod
    def __post_init__(self) -> None:
        """Fill in the defaults, and refuse what cannot work before anything starts."""

    @abstractmethod
    def start(self, scheduler: str, home: ClusterFolder) -> None: ...

    @abstractmethod
    def maintain(self, client: Any) -> bool:
        """Replace the workers that can be replaced, and say whether any is running or yet to start."""

    @abstractmethod
    def stop(self) -> None: ...


class Processes(Launcher):
    """Workers that are children of this process, or of a program that it runs."""

    def __post_init__(self) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []
        self._prefixes = self._command_prefixes()
        self._spill = self.options.pop("local_directory", None)
        if self.options:
            raise ValueError(f"This kind of cluster has no option {', '.join(map(repr, self.options))}.")

    @abstractmethod
    def _command_prefixes(self) -> list[list[str]]:
        """Fill in the default sizes. For each child, give the command that runs the worker, such as srun."""

    def start(self, scheduler: str, home: ClusterFolder) -> None:
        worker = ["env", *home.environment, sys.executable, "-m", "distributed.cli.dask_worker", scheduler]
        worker += ["--nthreads", str(self.cores), "--memory-limit", str(self.memory), *NO_DASHBOARD]
        optional = {"host": self.host, "interface": self.interface, "local-directory": self._spill}
        worker += ["--death-timeout=60", *(f"--{name}={value}" for name, value in optional.items() if value)]
        with home.log.open("ab") as log:
            for prefix in self._prefixes:
                # In its own session a worker gets no Ctrl-C, so it lives until the client has cleaned up.
                child = subprocess.Popen(
                    prefix + worker, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
                )
                self._processes.append(child)

    def maintain(self, client: Any) -> bool:
        return any(process.poll() is None for process in self._processes)

    def stop(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            for process in self._processes:
                if process.poll() is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, number)
            with suppress(subprocess.TimeoutExpired):
                for process in self._processes:
                    process.wait(_STOP_SECONDS)


class Local(Processes):
    def _command_prefixes(self) -> list[list[str]]:
        if self.workers is None:
            self.workers = max(CPU_COUNT // self.cores, 1) if self.cores else nprocesses_nthreads()[0]
        self.cores = self.cores or max(CPU_COUNT // self.workers, 1)
        self.memory = self.memory or allowed_here() // self.workers
        self.host = None if self.interface else "127.0.0.1"
        return [[]] * self.workers


class Mpi(Processes):
    program = "mpiexec"

    def _command_prefixes(self) -> list[list[str]]:
        command = shlex.split(str(self.options.pop("launcher", ""))) or [self.program]
        require_program(command[0])
        if any(os.environ.get(name, "0") != "0" for name in _RANKS):
            raise ValueError("This is one of several tasks. Run dml once: it starts srun or mpiexec itself.")
        self.workers = self.workers or _slurm_number("NTASKS")
        self.cores = self.cores or _slurm_number("CPUS_PER_TASK") or 1
        self.memory = self.memory or int(self.cores * _memory_per_core())
        return [command + (["-n", str(self.workers)] if self.workers else [])]


class Srun(Mpi):
    program = "srun"

    def _command_prefixes(self) -> list[list[str]]:
        if "SLURM_JOB_ID" not in os.environ:
            raise ValueError("An 'srun' cluster runs inside a Slurm job. Use 'slurm' to submit jobs.")
        (command,) = super()._command_prefixes()
        # The loss of one worker or node must not end the others, whatever the site's defaults.
        command += [f"--cpus-per-task={self.cores}", "--kill-on-bad-exit=0", "--wait=0", "--no-kill"]
        # A shell from `srun --pty` holds the job's resources, and the workers would wait for it to end.
        return [[*command, "--overlap"]]


def require_program(program: str) -> None:
    if not shutil.which(program):
        raise FileNotFoundError(f"This kind of cluster needs {program}, which is not on PATH.")


def _slurm_number(name: str) -> int | None:
    found = re.match(r"\d+", os.environ.get(f"SLURM_{name}", ""))
    return int(found[0]) if found else None


def _memory_per_core() -> float:
    """What Slurm granted or, outside Slurm, what this machine has."""
    if per_core := _slurm_number("MEM_PER_CPU"):
        return per_core * 2**20
    if per_node := _slurm_number("MEM_PER_NODE"):
        # Such as "72(x2),36". The node with the most cores has the least for each.
        counts = re.findall(r"(?:^|,)(\d+)", os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
        return per_node * 2**20 / max(map(int, counts), default=CPU_COUNT)
    return allowed_here() / CPU_COUNT
