"""Run a case's sides, and make a record of them."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.sweep.commands import COMMANDS, time_command
from benchmarks.sweep.estimators import ESTIMATORS, OTHER, SKLEARN
from benchmarks.sweep.inputs import COMMAND_SIZES, INPUTS, INTERFACES
from benchmarks.sweep.quality import gap
from benchmarks.sweep.timing import Clock, Outcome, input_paths, time_estimator, time_loading
from benchmarks.sweep.worker import Worker

Record = dict[str, Any]


def all_cases() -> list[tuple[str, str]]:
    """Names and columns. The cluster comes last, since it stays up once it has started."""
    cases = [
        (name, column)
        for name, entry in ESTIMATORS.items()
        for column in [*INTERFACES, *(INPUTS if entry.kind else ())]
    ]
    cases += [(name, column) for name in COMMANDS for column in COMMAND_SIZES]
    return sorted(cases, key=lambda case: case[1] == "cluster")


@dataclass
class Sweep:
    """dml and the peers each have a process, so that neither meets the other's thread pools."""

    ours: Worker
    theirs: Worker
    clock: Clock
    data_dir: Path
    scale: float
    _known: dict[Any, Outcome] = field(default_factory=dict)

    def run(self, name: str, column: str) -> Record:
        record = self._command(name, column) if name in COMMANDS else self._estimator(name, column)
        return {"name": name, "column": column, **record}

    def _command(self, name: str, size: str) -> Record:
        line, column = COMMANDS[name], COMMAND_SIZES[size]
        recipe = column.recipe(line.shape, "real", self.scale)
        store = column.store(recipe, self.data_dir)
        script = self.theirs.run(time_command, name, SKLEARN, store, self.clock)
        ours = self.ours.run(time_command, name, "dml", store, self.clock)
        return {"shape": recipe.shape, **compare(ours, {"script": script}, line.tolerance)}

    def _estimator(self, name: str, label: str) -> Record:
        entry, column = ESTIMATORS[name], (INTERFACES | INPUTS)[label]
        recipe = column.recipe(entry.shape, entry.values, self.scale)
        store = column.store(recipe, self.data_dir)
        peers = {
            "other" if library == OTHER else library: self._once(
                (name, library, recipe), time_estimator, name, library, "memory", store
            )
            for library in (entry.small_peers() if column.small else entry.peers)
        }
        if column.interface != "memory":
            loads = [self._once(path, time_loading, path) for path in input_paths(name, store)]
            peers = {side: _after_loading(outcome, loads) for side, outcome in peers.items()}
        ours = self.ours.run(time_estimator, name, "dml", column.interface, store, self.clock)
        return {"shape": recipe.shape, **compare(ours, peers, entry.quality.tolerance)}

    def _once(self, key: Any, *job: Any) -> Outcome:
        """A peer's time in memory serves every interface and layout that holds the same values."""
        if key not in self._known:
            self._known[key] = self.theirs.run(*job, self.clock)
        return self._known[key]


def _after_loading(peer: Outcome, loads: list[Outcome]) -> Outcome:
    """`loads` are of the matrix, which both steps need, and of any target."""
    for load in loads:
        if load.failure:
            return load
    seconds = [load.seconds["load"] for load in loads]
    extra = {"fit": sum(seconds), "apply": seconds[0]}
    return replace(peer, seconds={step: time + extra[step] for step, time in peer.seconds.items()})


def compare(ours: Outcome, peers: dict[str, Outcome], tolerance: float) -> Record:
    """Each step is set beside the peer that is fastest at it. Quality is set beside the fastest fit's."""
    problems = [f"{side}: {run.failure}" for side, run in {"dml": ours, **peers}.items() if run.failure]
    steps = {}
    for step, seconds in ours.seconds.items():
        steps[step] = {"dml": seconds}
        if times := {side: run.seconds[step] for side, run in peers.items() if step in run.seconds}:
            fastest = min(times, key=times.__getitem__)
            steps[step] |= {"peer": times[fastest], "by": fastest}
    rival, behind = next(iter(steps.values()), {}).get("by"), None
    if rival and ours.figure is not None:
        behind = gap(ours.figure, peers[rival].figure)
        if np.isnan(behind) or behind > tolerance:
            problems.append(f"quality: {behind:.2g} from that of {rival}, above {tolerance:g}")
    return {"steps": steps, "passes": ours.passes, "gap": behind, "problems": problems}
