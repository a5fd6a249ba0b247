"""Run a process under a hard memory cap. The tests use this too.

Dask's own limit misses short spikes, so the kernel does the capping: through a child of this process's
cgroup where one can be made, and otherwise through RLIMIT_DATA, which also counts pages never touched.
"""

import os
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")


class CapExceededError(AssertionError):
    """The kernel killed a process for using more memory than its cap."""


def run_capped(
    script: str,
    *args: object,
    cap: int,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> str:
    """Run Python source in a fresh interpreter under `cap` bytes, and return what it printed.

    `args` become `sys.argv[1:]`, and `env` replaces the environment. Raises AssertionError unless the
    script succeeds.
    """
    with memory_cap(cap) as prefix:
        command = [*prefix, sys.executable, "-c", script, *map(str, args)]
        done = subprocess.run(command, env=env, timeout=timeout, capture_output=True, text=True)
    if done.returncode != 0:
        raise AssertionError(f"exit status {done.returncode} under a cap of {cap:,} bytes:\n{done.stderr}")
    return done.stdout


@contextmanager
def memory_cap(cap: int) -> Iterator[Sequence[str]]:
    """Yield words that, put before a command, run it under `cap` bytes.

    Raises CapExceededError on leaving if the kernel killed anything. Under RLIMIT_DATA nothing is killed:
    the allocation fails, and the command's exit status shows it.
    """
    group = _make_cgroup(cap)
    if group is None:
        yield ["sh", "-c", 'ulimit -d "$0" && exec "$@"', str(cap // 1024)]
        return
    try:
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(group / "cgroup.procs")]
        if _oom_kills(group):
            raise CapExceededError(f"killed for using more than {cap:,} bytes")
    finally:
        _remove_cgroup(group)


def _own_cgroup() -> tuple[Path, int]:
    """This process's memory cgroup, and the cgroup version."""
    entries = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    paths = {name: path.lstrip("/") for _, names, path in entries for name in names.split(",")}
    if "memory" in paths:
        root = CGROUP_ROOT / "memory"
        # A container sees its own cgroup mounted as the root.
        return (root / paths["memory"] if (root / paths["memory"]).is_dir() else root), 1
    return CGROUP_ROOT / paths.get("", ""), 2


def _make_cgroup(cap: int) -> Path | None:
    try:
        parent, version = _own_cgroup()
        if not (parent / "cgroup.procs").exists():
            return None
        group = parent / f"dml-cap-{uuid.uuid4().hex}"
        group.mkdir()
    except OSError:
        return None
    limit, swap_limit, swap = (
        ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes", cap)
        if version == 1
        else ("memory.max", "memory.swap.max", 0)
    )
    try:
        (group / limit).write_text(str(cap))
        if (group / swap_limit).exists():
            (group / swap_limit).write_text(str(swap))
    except OSError:  # The parent does not hand the memory controller down.
        group.rmdir()
        return None
    return group


def _oom_kills(group: Path) -> int:
    events = group / "memory.events"
    lines = (events if events.exists() else group / "memory.oom_control").read_text().splitlines()
    return int(dict(line.split() for line in lines)["oom_kill"])


def _remove_cgroup(group: Path) -> None:
    """Kill what the command left running, since only an empty cgroup can be removed."""
    deadline = time.monotonic() + 10
    while (members := (group / "cgroup.procs").read_text().split()) and time.monotonic() < deadline:
        for pid in members:
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        time.sleep(0.02)
    group.rmdir()
