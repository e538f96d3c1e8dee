"""The hunt: a plan for each seed, and the fewest faults that make each failure."""

import functools
import hashlib
import itertools
import os
from pathlib import Path
from typing import Any, Unpack

import attrs

from emu.base.errors import UsageError
from emu.base.events import Progress, no_progress
from emu.base.files import PathLike, output_path, write_file
from emu.fabric.model import Fabric
from emu.fabric.spec import is_spec
from emu.fabric.tables import Tables
from emu.formats.fabrics import ibnetdiscover
from emu.scenario.options import Options
from emu.scenario.setup import FabricSource, resolve
from emu.study.hunt.draw import Targets, draw_plan
from emu.study.hunt.plan import Plan
from emu.study.hunt.script import script_text
from emu.study.hunt.trial import Trial, run_plan
from emu.study.inputs import as_resolved
from emu.study.workers.pool import run_all


@attrs.frozen
class HuntFailure:
    seed: int
    reason: str
    faults: list[str]
    """The call that begins each; the fewest that still fail, if `shrunk`."""
    shrunk: bool
    trace_digest: str
    scenario: str | None = None
    """The script that replays it, if one was written."""


@attrs.frozen
class HuntResult:
    runs: int
    faults_injected: int
    fewest_faults_in_a_run: int
    failures: list[HuntFailure]
    warnings: list[str]

    def to_json(self) -> dict[str, Any]:
        return attrs.asdict(self)


@attrs.frozen
class _Ground:
    """What every run of one hunt shares."""

    fabric: Fabric
    options: Options
    targets: Targets
    traffic: bool

    def plan(self, seed: int) -> Plan:
        plan = draw_plan(self.targets, seed, self.options.get("max_smps"), self.traffic)
        # Given tables are installed as they are, so they must meet the fabric that they were made for.
        return plan if self.options.get("tables") is None else attrs.evolve(plan, from_power_on=False)

    def run(self, plan: Plan) -> Trial:
        return run_plan(self.fabric, self.options, plan)


def hunt(
    fabric: FabricSource,
    *,
    seeds: int = 100,
    seed: int = 0,
    traffic: bool = True,
    out: PathLike | None = None,
    max_shrunk: int = 5,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = no_progress,
    **options: Unpack[Options],
) -> HuntResult:
    """Try `seeds` seeds from `seed` on. The first `max_shrunk` failures are shrunk, and written as scripts in `out`."""
    setup = resolve(fabric, options)
    if seeds < 1 or not setup.start_manager:
        raise UsageError("a hunt needs at least one seed, and a manager")
    folder = None if out is None else output_path(out)
    if folder is not None and isinstance(options.get("tables"), Tables):
        raise UsageError("to write scripts, give `tables` as a file or a folder")
    ground = _Ground(setup.fabric, as_resolved(options, setup), Targets(setup.fabric, setup.manager_at), traffic)
    trials: dict[int, Trial] = {}
    progress("hunting", 0, seeds)
    for each, trial in run_all(
        functools.partial(_try, ground), range(seed, seed + seeds), jobs=jobs, scheduler=scheduler
    ):
        trials[each] = trial
        progress("hunting", len(trials), seeds)
    failed = {each: (ground.plan(each), trial) for each, trial in sorted(trials.items()) if trial.failure}
    shrunk = list(failed)[:max_shrunk]
    if shrunk:
        smallest = run_all(functools.partial(_shrink, ground), shrunk, jobs=jobs, scheduler=scheduler)
        for done, (each, found) in enumerate(smallest, 1):
            failed[each] = found
            progress("shrinking", done, len(shrunk))
    failures = []
    for each, (plan, trial) in failed.items():
        reason, calls = trial.failure or "", [str(fault.begin) for fault in plan.faults]
        script = _save(folder, fabric, options, ground, plan, reason) if folder is not None and each in shrunk else None
        failures.append(HuntFailure(each, reason, calls, each in shrunk, trial.trace_digest, script))
    counts = [trial.faults_injected for trial in trials.values()]
    return HuntResult(seeds, sum(counts), min(counts), failures, setup.warnings)


def _try(ground: _Ground, seed: int) -> Trial:
    return ground.run(ground.plan(seed))


def _shrink(ground: _Ground, seed: int) -> tuple[Plan, Trial]:
    """Plans are short, so the subsets are simply tried from the smallest up."""
    whole = ground.plan(seed)
    traffic_choices = (None, whole.traffic) if whole.traffic else (None,)
    for count in range(len(whole.faults) + 1):
        for faults, traffic in itertools.product(itertools.combinations(whole.faults, count), traffic_choices):
            plan = attrs.evolve(whole, faults=faults, traffic=traffic)
            if (trial := ground.run(plan)).failure:
                return plan, trial
    return whole, attrs.evolve(trial, failure="it failed once, and passed when run again: the engine is not repeatable")


def _save(folder: Path, source: FabricSource, given: Options, ground: _Ground, plan: Plan, reason: str) -> str:
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if isinstance(source, str) and is_spec(source) and not os.path.isfile(source):  # noqa: PTH113 (as load_fabric)
        expression = repr(source)
    else:
        # Named by its content, so that a hunt on another fabric leaves the older scripts their own.
        text = "".join(ibnetdiscover.write(ground.fabric)).encode(errors="replace")
        name = f"fabric-{hashlib.sha256(text).hexdigest()[:8]}.net"
        write_file(folder / name, [text])
        expression = f"Path(__file__).with_name({name!r})"
        options["manager_at"] = ground.targets.port(ground.targets.manager)
    path = folder / f"seed_{plan.seed}.py"
    write_file(path, [script_text(plan, expression, options, reason)])
    return str(path)
