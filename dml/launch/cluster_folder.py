"""The private folder of one cluster, and the settings that shut other users out."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
import yaml
from distributed import Security

# Dask always starts HTTP servers, which ask for no certificate. So they listen only here and get no routes.
HTTP_ADDRESS = "127.0.0.1:0"
_LOG_LINES = 6


@dataclass(frozen=True)
class ClusterFolder:
    """Holds the key, the workers' settings and their log. Only its owner may enter."""

    path: Path

    @property
    def log(self) -> Path:
        return self.path / "workers.log"

    @property
    def settings(self) -> dict[str, Any]:
        key, certificate = str(self.path / "key.pem"), str(self.path / "certificate.pem")
        roles = ("client", "scheduler", "worker")
        return {
            "distributed.comm.require-encryption": True,
            "distributed.comm.tls.ca-file": certificate,
            **{f"distributed.comm.tls.{role}.cert": certificate for role in roles},
            **{f"distributed.comm.tls.{role}.key": key for role in roles},
            "distributed.scheduler.http.routes": [],
            "distributed.worker.http.routes": [],
            # Dask imports from its working folder, and anyone may have made the default one in /tmp.
            "temporary-directory": str(self.path),
            # Parallel file systems may have no locks, and nothing here outlives the cluster.
            "distributed.worker.use-file-locking": False,
            # These wake up to 100 times a second, for a dashboard that is not there.
            "distributed.worker.profile.enabled": False,
            "distributed.admin.tick.interval": "500ms",
        }

    @property
    def environment(self) -> list[str]:
        """Arguments for `env` that give a worker its settings, over any that it inherits."""
        variables = {
            "DASK_" + key.upper().replace(".", "__").replace("-", "_"): value
            for key, value in self.settings.items()
        }
        variables["DASK_CONFIG"] = self.path / "dask.yaml"
        # Each of a worker's threads runs a task, so BLAS must add none.
        variables |= {f"{library}_NUM_THREADS": 1 for library in ("OMP", "OPENBLAS", "MKL")}
        return ["-u", "MALLOC_TRIM_THRESHOLD_", *(f"{name}={value}" for name, value in variables.items())]

    def log_summary(self) -> str:
        """Why the workers ended, as far as their log tells."""
        lines = list(filter(str.strip, self.log.read_text(errors="replace").splitlines()))
        if not lines:
            return f"They left no log in {self.path}. If they cannot see it, set dml.scratch (--scratch)."
        # Slurm says why it ended a job, and the tracebacks of the dying worker then follow.
        by_slurm = [line for line in lines if "*** JOB " in line or "*** STEP " in line]
        notable = [line for line in lines if " - INFO - " not in line and line not in by_slurm]
        return "Their log ends:\n" + "\n".join(notable[-_LOG_LINES:] + by_slurm[-1:] or lines[-1:])


@contextmanager
def private_folder(parent: str | None) -> Iterator[ClusterFolder]:
    """A new folder with a new key, in `parent` or the temporary folder, removed afterwards."""
    try:
        home = ClusterFolder(Path(tempfile.mkdtemp(prefix="dml-cluster-", dir=parent)).absolute())
    except OSError as error:
        raise OSError(f"Cannot make the cluster's folder ({error}). Set dml.scratch (--scratch).") from None
    try:
        security = Security.temporary()
        # A Nanny's default makes malloc hand each freed block back, to be faulted in again.
        untrimmed = {"nanny": {"pre-spawn-environ": {"MALLOC_TRIM_THRESHOLD_": None}}}
        inherited = dask.config.merge(dask.config.get("distributed"), untrimmed)
        for name, text in (
            ("key.pem", security.tls_worker_key),
            ("certificate.pem", security.tls_ca_file),
            ("dask.yaml", yaml.safe_dump({"distributed": inherited})),
            (home.log.name, ""),
        ):
            (home.path / name).touch(0o600)
            (home.path / name).write_text(text)
        yield home
    finally:
        shutil.rmtree(home.path, ignore_errors=True)
