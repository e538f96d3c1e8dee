"""The hunt as a whole: it runs a plan for each seed, shrinks those that fail, and reports what it never reached."""

import collections
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack, cast

import attrs

from emu.base.errors import UsageError
from emu.base.events import Progress, no_progress
from emu.base.files import PathLike, guarded, note_inputs
from emu.fabric.tables import Tables
from emu.formats.settings.opensm_conf import opensm_flags
from emu.judge.invariants import PROMISES, check_names
from emu.launch.launcher import Traits
from emu.manager.database import RarePath
from emu.scenario.config.options import Flags, Options
from emu.scenario.config.partitions import share_partitions
from emu.scenario.config.setup import FabricSource, Setup, config_for_opensm, configured, require_lists, resolve
from emu.scenario.config.user_code import Invariant, load_invariant
from emu.scenario.faults.calls import Code, Fault, call
from emu.scenario.faults.draws import SentRequest, Targets
from emu.scenario.faults.kinds import KINDS
from emu.study.hunt.draw import RequestCensus, Rules, draw_plan
from emu.study.hunt.finds import Finds, files_of_find, script_name
from emu.study.hunt.script import Plan
from emu.study.hunt.trial import Bench, Trial, shrink
from emu.study.inputs import as_resolved, with_whole_path
from emu.study.workers import run_all

MAX_FAULTS = 50
_RERUNS_ON_WALL_CLOCK = 3
_JOBS_ON_WALL_CLOCK = 8  # its runs mostly wait
_CENSUS_S = 3.0
"""How long the run without faults is watched, to learn which requests the manager sends."""


@attrs.frozen
class HuntFailure:
    """One seed that failed."""

    seed: int
    reason: str
    faults: list[str]
    """The call that begins each fault. If `shrunk`, each of them is needed for the run to fail in this way."""
    shrunk: bool
    trace_digest: str
    scenario: str | None = None
    """The script that replays it, if one was written."""
    reruns: int = 0
    repeats: int = 0
    """How many of the reruns failed too. Only a hunt on the wall clock has reruns; virtual time repeats exactly."""
    symptom: str = ""
    """What the failures of one kind have in common."""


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
    caveat: str | None = None

    def to_json(self) -> dict[str, Any]:
        return attrs.asdict(self)


@guarded()
def hunt(
    fabric: FabricSource,
    *,
    seeds: int = 100,
    seed: int = 0,
    faults: int = 6,
    kinds: Sequence[str] = (),
    command: Sequence[PathLike | int] = (),
    wall_clock: bool = False,
    invariant: Invariant | Sequence[Invariant] = (),
    require: str | Sequence[str] = (),
    traffic: bool = True,
    out: PathLike | None = None,
    max_shrunk: int = 5,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = no_progress,
    **flags: Unpack[Flags],
) -> HuntResult:
    """Try `seeds` seeds from `seed` on, each with up to `faults` faults. A `command` is run as the manager.

    Up to `max_shrunk` failures, with as many different symptoms as possible, are shrunk and written to `out`. They
    replace the finds of an earlier hunt.
    """
    require_lists(kinds=kinds, command=command)
    if wall_clock and (not command or flags.get("manager", True) is not True):
        raise UsageError("only a command is hunted on the wall clock, and without another manager")
    as_given = cast(Options, flags | ({"command": command} if command and not wall_clock else {}))
    options = configured(as_given, "--wall-clock hunts its command" if wall_clock else None)
    if wall_clock:
        command, options["partitions"], _ = share_partitions(list(map(str, command)), options.get("partitions"))
    setup = resolve(fabric, options)
    opensm_reads_config = config_for_opensm(options) is not None
    options = options.copy()
    options.pop("config", None)
    saved_options = as_given if opensm_reads_config else options  # a script names opensm.conf only for OpenSM
    if seeds < 1 or not setup.start_manager:
        raise UsageError("a hunt needs at least one seed, and a manager")
    if not 1 <= faults <= MAX_FAULTS:
        raise UsageError(f"faults is from 1 to {MAX_FAULTS}, not {faults}")
    note_inputs(filter(os.path.isfile, map(str, command)))
    bench = _bench(setup, options, invariant, command if wall_clock else ())
    finds = None if out is None else Finds(out, range(seed, seed + seeds))
    if finds is not None and isinstance(options.get("tables"), Tables):
        raise UsageError("to write scripts, give `tables` as a file or a folder")
    traits = _traits_on_wall_clock(bench.served) if wall_clock else setup.launcher.traits
    given = {name: True if name == "tables" else value for name, value in options.items() if value is not None}
    targets = Targets(setup.fabric, setup.manager_at)
    rules = Rules(
        targets=targets,
        traits=traits,
        kinds=_kinds(kinds, traits, traits.names_engine or given.get("engine", "auto") != "auto"),
        most_faults=faults,
        traffic=traffic,
        given=given,
        promises=_promises(require, traits),
    )
    program = str(command[0]) if command else setup.launcher.name if opensm_reads_config else None
    targets.requests = _requests_without_faults(bench, program)
    on_workers = functools.partial(
        run_all, jobs=jobs or (_JOBS_ON_WALL_CLOCK if wall_clock else None), scheduler=scheduler
    )

    trials: dict[int, Trial] = {}
    progress("hunting", 0, seeds)
    for each, trial in on_workers(functools.partial(_run_seed, bench, rules), range(seed, seed + seeds)):
        trials[each] = trial
        progress("hunting", len(trials), seeds)
    found = {each: _Find(draw_plan(rules, each), trial) for each, trial in sorted(trials.items()) if trial.failure}
    if chosen := _most_varied(list(found.values()))[:max_shrunk]:
        shrinking = functools.partial(_shrunk, bench, finds is not None)
        for done, (_, smallest) in enumerate(on_workers(shrinking, chosen), 1):
            found[smallest.plan.seed] = smallest
            progress("shrinking", done, len(chosen))

    warnings = list(setup.warnings)
    if finds is not None:
        files_of = functools.partial(files_of_find, fabric, bench, targets, saved_options)
        warnings += finds.replace({each: files_of(f.plan, f.trial) for each, f in found.items() if f.is_shrunk})
    counts = [len(trial.struck) for trial in trials.values()]
    struck = {kind for trial in trials.values() for kind in trial.struck}
    taken = {path for trial in trials.values() for path in trial.rare_paths}
    return HuntResult(
        runs=seeds,
        faults_injected=sum(counts),
        fewest_faults_in_a_run=min(counts),
        failures=[find.as_failure(finds) for find in found.values()],
        warnings=warnings,
        kinds_not_reached=[kind for kind in rules.kinds if kind not in struck],
        paths_not_reached=[path.value for path in RarePath if traits.announces_phases and path not in taken],
        caveat=None if wall_clock else setup.caveat,
    )


@attrs.frozen
class _Find:
    """A plan that fails."""

    plan: Plan
    trial: Trial
    is_shrunk: bool = False
    reruns: int = 0
    repeats: int = 0

    def as_failure(self, finds: Finds | None) -> HuntFailure:
        return HuntFailure(
            seed=self.plan.seed,
            reason=self.trial.failure or "",
            faults=[str(fault.begin) for fault in self.plan.faults],
            shrunk=self.is_shrunk,
            trace_digest=self.trial.trace_digest,
            scenario=str(finds.folder / script_name(self.plan.seed)) if finds is not None and self.is_shrunk else None,
            reruns=self.reruns,
            repeats=self.repeats,
            symptom=self.trial.symptom,
        )


def _traits_on_wall_clock(command: Sequence[str]) -> Traits:
    names_engine = not {"routing_engine", "config"}.isdisjoint(opensm_flags(command) or ())
    return Traits(heals_within_s=0.0, names_engine=names_engine, on_wall_clock=True, can_fork=False)


def _bench(
    setup: Setup, options: Options, invariant: Invariant | Sequence[Invariant], served: Sequence[PathLike | int]
) -> Bench:
    """Build the bench with absolute paths, since a worker and a served program each have their own working folder."""
    resolved = dict(as_resolved(options, setup))
    if (launcher := setup.launcher.for_many_runs()) is not setup.launcher:
        resolved |= {"manager": launcher, "command": None}
    invariants = (invariant,) if isinstance(invariant, str) or callable(invariant) else tuple(invariant)
    for each in invariants:
        load_invariant(each)
    resolved |= {name: with_whole_path(resolved[name]) for name in ("engine", "manager") if name in resolved}
    words = (str(Path(word).absolute()) if Path(word).is_file() else word for word in map(str, served))
    return Bench(setup.fabric, resolved, tuple(map(with_whole_path, invariants)), tuple(words))


def _kinds(names: Sequence[str], traits: Traits, has_named_engine: bool) -> tuple[str, ...]:
    """The kinds of fault to draw: those named, or else all from which this manager can fairly be asked to heal."""
    for name in names:
        if name not in KINDS:
            raise UsageError(f"the kinds of fault are {', '.join(KINDS)}; not {name!r}")
        if traits.on_wall_clock and KINDS[name].is_on_managers:
            raise UsageError(f"{name} needs a manager that runs in virtual time")
    usual = (
        kind for kind in KINDS.values() if kind.is_fair_to(traits) and not (has_named_engine and kind.changes_shape)
    )
    return tuple(dict.fromkeys(names or (kind.name for kind in usual)))


def _promises(require: str | Sequence[str], traits: Traits) -> tuple[str, ...]:
    """The names for `net.require`: those that the user gave, or all if the manager follows the options of a run."""
    names = [name.strip() for each in ([require] if isinstance(require, str) else require) for name in each.split(",")]
    check_names(names)
    return tuple(name for name in PROMISES if name in names or traits.takes_options)


def _requests_without_faults(bench: Bench, program: str | None) -> list[list[SentRequest]]:
    """Learn which requests the manager sends. A program that cannot bring up the intact fabric is refused."""
    census = RequestCensus()
    watch = Fault("impair", call("net.watch", where=Code("NOTE")), duration_s=_CENSUS_S)
    trial = attrs.evolve(bench, invariants=()).run(Plan(0, (watch,), from_power_on=True), NOTE=census.note)
    if program and trial.failure and not trial.program_failed:
        raise UsageError(f"{program} does not bring the fabric up even without faults: {trial.failure}")
    return census.requests


def _run_seed(bench: Bench, rules: Rules, seed: int) -> Trial:
    """Run a seed quickly, without the history of writes. If it fails, run it with the history, which explains why.

    A command on the wall clock may not fail twice alike, so it runs only once, with the history.
    """
    plan = draw_plan(rules, seed)
    trial = attrs.evolve(bench, keeps_history=bool(bench.served)).run(plan)
    explained = bench.run(plan) if trial.failure and not bench.served and not trial.program_failed else trial
    return explained if explained.failure else trial


def _most_varied(finds: Sequence[_Find]) -> list[_Find]:
    """Sort finds: the first of each symptom, then the second of each, and so on. Among equals, crashes come first."""
    seen = collections.Counter[str]()
    ranks = {}
    for find in finds:
        seen[find.trial.symptom] += 1
        ranks[find.plan.seed] = seen[find.trial.symptom], not find.trial.program_failed
    return sorted(finds, key=lambda find: ranks[find.plan.seed])


def _shrunk(bench: Bench, wants_evidence: bool, find: _Find) -> _Find:
    """Shrink a find. Then run it again, for its evidence, or to see how often it repeats on the wall clock."""
    if not bench.served and not bench.run(find.plan).failure:
        why = "it failed once, and passed when run again: the engine or the manager is not repeatable"
        return _Find(find.plan, attrs.evolve(find.trial, failure=why), is_shrunk=True)
    plan, trial = shrink(find.plan, find.trial, bench.run)
    reruns = _RERUNS_ON_WALL_CLOCK if bench.served else 0
    run = bench.run_for_evidence if wants_evidence else bench.run
    again = (run(plan) for _ in range(max(reruns, 1 if wants_evidence else 0)))
    repeats = [each for each in again if each.failure]
    trial = attrs.evolve(trial, evidence=repeats[0].evidence if repeats else {})
    return _Find(plan, trial, is_shrunk=True, reruns=reruns, repeats=min(reruns, len(repeats)))
