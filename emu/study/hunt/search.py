"""The hunt: a plan for each seed, and the fewest faults that make each failure."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, Unpack, cast

import attrs

from emu.base.errors import UsageError
from emu.base.events import Progress, no_progress
from emu.base.files import PathLike
from emu.base.inputs import guarded, note_inputs
from emu.fabric.model import Fabric
from emu.fabric.tables import Tables
from emu.manager.rare import RarePath
from emu.scenario.options import Flags, Options
from emu.scenario.setup import FabricSource, configured, require_lists, resolve
from emu.study.hunt.draw import Quarry, Rules, draw_plan, usual_kinds
from emu.study.hunt.faults import KINDS
from emu.study.hunt.finds import Finds
from emu.study.hunt.plan import Plan
from emu.study.hunt.saving import files_of_find, script_name
from emu.study.hunt.targets import Targets
from emu.study.hunt.trial import Trial, run_plan, shrink
from emu.study.inputs import as_resolved
from emu.study.workers.pool import run_all

MAX_FAULTS = 50
_RERUNS_OF_A_PROGRAM = 3
_JOBS_FOR_A_PROGRAM = 8  # its runs mostly wait for the wall clock


@attrs.frozen
class HuntFailure:
    seed: int
    reason: str
    faults: list[str]
    """The call that begins each. If `shrunk`, the run passes without any one of them."""
    shrunk: bool
    trace_digest: str
    scenario: str | None = None
    """The script that replays it, if one was written."""
    reruns: int = 0
    repeats: int = 0
    """How many of the reruns failed too. Only a program outside the emulation is run again; the rest always repeat."""


@attrs.frozen
class HuntResult:
    runs: int
    faults_injected: int
    fewest_faults_in_a_run: int
    failures: list[HuntFailure]
    warnings: list[str]
    kinds_not_reached: list[str]
    """The kinds of fault that struck in no run."""
    paths_not_reached: list[str]
    """The rare paths of emu's manager that no run took."""

    def to_json(self) -> dict[str, Any]:
        return attrs.asdict(self)


@attrs.frozen
class _Ground:
    """What every run of one hunt shares."""

    fabric: Fabric
    options: Mapping[str, Any]
    command: tuple[str, ...]
    rules: Rules

    def run(self, plan: Plan) -> Trial:
        return run_plan(self.fabric, self.options, self.command, plan)

    def run_seed(self, seed: int) -> Trial:
        return self.run(draw_plan(self.rules, seed))

    def shrink_seed(self, trials: Mapping[int, Trial], seed: int) -> tuple[Plan, Trial]:
        plan = draw_plan(self.rules, seed)
        if not self.command and not self.run(plan).failure:
            why = "it failed once, and passed when run again: the engine or the manager is not repeatable"
            return plan, attrs.evolve(trials[seed], failure=why)
        return shrink(plan, trials[seed], self.run)


@guarded()
def hunt(
    fabric: FabricSource,
    *,
    seeds: int = 100,
    seed: int = 0,
    faults: int = 6,
    kinds: Sequence[str] = (),
    command: Sequence[str] = (),
    traffic: bool = True,
    out: PathLike | None = None,
    max_shrunk: int = 5,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = no_progress,
    **flags: Unpack[Flags],
) -> HuntResult:
    """Try `seeds` seeds from `seed` on, each with up to `faults` faults. A `command` is run as the manager.

    The first `max_shrunk` failures are shrunk, and written as scripts in `out`, in place of an earlier hunt's.
    """
    require_lists(kinds=kinds, command=command)
    options = configured(cast(Options, flags))
    setup = resolve(fabric, options)
    options.pop("config", None)  # a script has what the file says, and does not depend on it
    if seeds < 1 or not (setup.start_manager or command):
        raise UsageError("a hunt needs at least one seed, and a manager")
    if not 1 <= faults <= MAX_FAULTS:
        raise UsageError(f"faults is from 1 to {MAX_FAULTS}, not {faults}")
    note_inputs(filter(os.path.isfile, map(str, command)))
    finds = None if out is None else Finds(out, range(seed, seed + seeds))
    if finds is not None and isinstance(options.get("tables"), Tables):
        raise UsageError("to write scripts, give `tables` as a file or a folder")
    is_emus = setup.launcher.traits.takes_options
    quarry = Quarry.PROGRAM if command else Quarry.EMU if is_emus else Quarry.FUNCTION
    _require_usable(kinds, quarry, both=bool(command and not is_emus))
    targets = Targets(setup.fabric, setup.manager_at)
    given = {name: True if name == "tables" else value for name, value in options.items() if value is not None}
    rules = Rules(targets, quarry, tuple(dict.fromkeys(kinds)) or usual_kinds(quarry), faults, traffic, given)
    ground = _Ground(setup.fabric, as_resolved(options, setup), tuple(map(str, command)), rules)
    if command:
        _require_that_it_starts(ground)
    spread = functools.partial(run_all, jobs=jobs or (_JOBS_FOR_A_PROGRAM if command else None), scheduler=scheduler)

    trials: dict[int, Trial] = {}
    progress("hunting", 0, seeds)
    for each, trial in spread(ground.run_seed, range(seed, seed + seeds)):
        trials[each] = trial
        progress("hunting", len(trials), seeds)
    failed = {each: trial for each, trial in sorted(trials.items()) if trial.failure}
    found = {each: (draw_plan(rules, each), trial) for each, trial in failed.items()}
    shrunk, repeats = list(failed)[:max_shrunk], dict.fromkeys(failed, 0)
    if shrunk:
        for done, (each, smallest) in enumerate(spread(functools.partial(ground.shrink_seed, failed), shrunk), 1):
            found[each] = smallest
            progress("shrinking", done, len(shrunk))
    reruns = _RERUNS_OF_A_PROGRAM if command and shrunk else 0
    for plan, trial in spread(ground.run, [found[each][0] for each in shrunk] * reruns) if reruns else ():
        repeats[plan.seed] += trial.failure is not None

    failures = []
    saved = {}
    for each, (plan, trial) in found.items():
        reason, script, is_shrunk = trial.failure or "", None, each in shrunk
        if finds is not None and is_shrunk:
            saved[each] = files_of_find(fabric, setup.fabric, targets, options, ground.command, plan, reason)
            script = str(finds.folder / script_name(each))
        calls = [str(fault.begin) for fault in plan.faults]
        failures.append(
            HuntFailure(each, reason, calls, is_shrunk, trial.trace_digest, script, reruns * is_shrunk, repeats[each])
        )
    warnings = setup.warnings + ([] if finds is None else finds.replace(saved))
    counts = [len(trial.struck) for trial in trials.values()]
    struck = {kind for trial in trials.values() for kind in trial.struck}
    taken = frozenset[str]().union(*(trial.rare_paths for trial in trials.values()))
    return HuntResult(
        seeds, sum(counts), min(counts), failures, warnings,
        kinds_not_reached=[kind for kind in rules.kinds if kind not in struck],
        paths_not_reached=[path.value for path in RarePath if quarry is Quarry.EMU and path not in taken],
    )  # fmt: skip


def _require_usable(kinds: Sequence[str], quarry: Quarry, both: bool) -> None:
    if both:
        raise UsageError("hunt either a manager's function or a command, not both")
    for kind in kinds:
        if kind not in KINDS:
            raise UsageError(f"the kinds of fault are {', '.join(KINDS)}; not {kind!r}")
        if quarry is Quarry.PROGRAM and kind.endswith("-manager"):
            raise UsageError(f"{kind} needs a manager that runs inside the emulation")


def _require_that_it_starts(ground: _Ground) -> None:
    """Else every seed would fail, and for no fault of the manager's."""
    if failure := ground.run(Plan(0, (), from_power_on=True, options={})).failure:
        raise UsageError(f"{ground.command[0]} does not bring the fabric up even without faults: {failure}")
