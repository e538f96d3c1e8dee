"""Which cable or switch can the fabric least afford to lose?"""

import contextlib
import functools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, Unpack

import attrs

from emu.base.errors import RoutingError, UsageError
from emu.base.events import Progress, no_progress
from emu.base.files import PathLike
from emu.base.inputs import guarded
from emu.fabric.model import End, Fabric
from emu.fabric.parts import Part
from emu.jobs.failing import fail_and_heal, hand_over, standby_port
from emu.jobs.run import run
from emu.judge.recovery import Recovery
from emu.scenario import lowlevel
from emu.scenario.emulator import Emulator
from emu.scenario.options import Options
from emu.scenario.result import Result
from emu.scenario.setup import FabricSource, configured
from emu.study.base import Placement, Study, parameters_of, require_few_enough, run_rows
from emu.study.damage import PART_KINDS, PartKind, kind_of, labels_of, parts_of, sets_of
from emu.study.inputs import StudiedEngine, StudyInputs, prepare
from emu.study.rows import Row, failure_text, figures_of
from emu.study.workers.forks import Forks
from emu.verify.load import bandwidth_over
from emu.verify.verdict import wiring_of

_USUAL_SAMPLES = 200
_FLOWS_SAMPLED = 64_000
_MOST_PERMUTATIONS = 2_000


@attrs.frozen(kw_only=True)
class FailureRow(Row):
    """The figures are those of the healed subnet. Aggregation nodes do not count as hosts."""

    KEY: ClassVar[tuple[str, ...]] = ("parts",)

    parts: str
    """GUID:PORT for a cable and GUID:0 for a switch, joined by spaces."""
    name: str
    kind: str
    hosts_cut_off: int | None = None
    host_ports_lost: int | None = None
    bandwidth_lost: float | None = None
    """As a share of the intact fabric's total under random permutations."""
    bandwidth_gbps: float | None = None
    """That total after the failure, at the cables' own rates."""
    unreachable_pairs: int | None = None
    blocks_rewritten: int | None = None
    entries_changed: int | None = None
    recovery_ns: int | None = None
    loop_while_healing: bool | None = None
    standby: str | None = None
    """Where the manager moved to, if the failure would have killed or stranded it."""

    @property
    def ends(self) -> list[Part]:
        return [End(int(guid, 16), int(port)) for guid, port in (part.split(":") for part in self.parts.split())]


def _harm(row: FailureRow) -> tuple[float, ...]:
    figures = (row.hosts_cut_off, row.bandwidth_lost, row.lanes, row.blocks_rewritten)
    return tuple(-math.inf if figure is None else figure for figure in figures)


@attrs.frozen(kw_only=True)
class Baseline:
    """The figures of the run with nothing failed."""

    engine: str
    sound: bool
    lanes: int
    max_channel_routes: int
    bandwidth_gbps: float | None = None


@attrs.frozen(kw_only=True, eq=False, repr=False)
class FailureStudy(Study[FailureRow]):
    """The result of `study_failures`."""

    KIND: ClassVar[str] = "failures"

    baseline: Baseline | None
    """None only for a stored study that release 0.1.0 did not finish."""
    possible: int
    """How many sets of parts there are, tried or not. Without the fabric, how many were to be tried."""
    _engine: StudiedEngine
    _intact: Result | None = None

    @property
    def intact(self) -> Result:
        """The run with nothing failed."""
        if self._intact is None:
            raise UsageError("a stored study keeps only the figures of the run with nothing failed, as `baseline`")
        return self._intact

    @property
    def sound(self) -> bool:
        """Whether the routes were sound to begin with, and in what was left after each failure."""
        return all(row.sound for row in self.rows) and (self.baseline is None or self.baseline.sound)

    @functools.cached_property
    def ranking(self) -> list[FailureRow]:
        """Worst first: by hosts cut off, then bandwidth lost, lanes needed and LFT blocks rewritten."""
        return sorted(self.rows, key=_harm, reverse=True)

    def records(self) -> list[dict[str, Any]]:
        return [{"rank": rank, **row.to_json()} for rank, row in enumerate(self.ranking, 1)]

    def replay(self, row: FailureRow) -> str:
        subject, words = self.subject, []
        for guid, port in row.ends:
            words += ["--cut", f"{subject.name_of(guid)}:{port}"] if port else ["--fail", subject.name_of(guid)]
        return subject.command(*words, engine=self._engine.flag, seed=self.parameters["seed"] or None)

    def summary(self) -> dict[str, Any]:
        return {
            "intact": self.baseline and attrs.asdict(self.baseline),
            "cutting_off_hosts": sum(bool(row.hosts_cut_off) for row in self.rows),
            "unsound_runs": sum(not row.sound for row in self.rows),
            "worst": self._with_replay(self.ranking[0]),
        }


@guarded()
def study_failures(
    fabric: FabricSource,
    *,
    parts: Collection[PartKind] = PART_KINDS,
    at_once: int = 1,
    samples: int | None = None,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    out: PathLike | None = None,
    progress: Progress = no_progress,
    **options: Unpack[Options],
) -> FailureStudy:
    """Fail each part in turn, or `samples` random sets of `at_once` parts, and let the manager heal."""
    placement = Placement(jobs, scheduler, out, progress)
    options = configured(options)
    subject, engine = prepare(fabric, options), StudiedEngine(options.get("engine", "auto"))
    subject.require_valid(engine=engine.load())
    candidates = parts_of(subject.subnet, parts)
    if not 1 <= at_once <= len(candidates):
        raise UsageError(f"{at_once} parts cannot fail at once: the subnet has {len(candidates):,} of those kinds")
    if samples is not None and samples < 1:
        raise UsageError(f"samples is from 1, not {samples}")
    possible = math.comb(len(candidates), at_once)
    count = min(possible, samples or (possible if at_once == 1 else _USUAL_SAMPLES))
    require_few_enough(count)
    labels = labels_of(subject.subnet, candidates)
    planned = [_planned(subject.subnet, labels, failed) for failed in sets_of(candidates, at_once, count, seed)]
    kinds = [kind for kind in PART_KINDS if kind in parts]
    parameters = parameters_of(
        FailureStudy.KIND, subject, seed=seed, engine=engine.identity, parts=kinds, at_once=at_once, samples=count
    )
    intact = _intact(subject, engine, seed, progress)
    capacity = _Capacity.of(intact)
    baseline = Baseline(
        engine=intact.engine,
        sound=intact.sound,
        lanes=intact.lanes_needed,
        max_channel_routes=intact.verdict.max_channel_routes,
        bandwidth_gbps=capacity.bandwidth_gbps,
    )
    body = functools.partial(_measure, subject, engine, seed, capacity)
    with contextlib.closing(Forks(body, subject.traits.can_fork)) as measure:
        figures = attrs.asdict(baseline)
        rows, resumed = run_rows(measure, planned, subject, [engine], parameters, placement, intact=figures)
    study = FailureStudy(
        subject=subject,
        parameters=parameters,
        rows=rows,
        resumed=resumed,
        baseline=baseline,
        intact=intact,
        possible=possible,
        engine=engine,
    )
    return placement.written(study)


def _planned(fabric: Fabric, labels: Mapping[Part, str], failed: tuple[Part, ...]) -> FailureRow:
    kinds = {kind_of(fabric, part) for part in failed}
    return FailureRow(
        parts=" ".join(f"{guid:#018x}:{port}" for guid, port in failed),
        name=" + ".join(labels[part] for part in failed),
        kind=kinds.pop() if len(kinds) == 1 else "mixed",
    )


def _intact(subject: StudyInputs, engine: StudiedEngine, seed: int, progress: Progress) -> Result:
    result = run(subject.fabric, seed=seed, history=False, progress=progress, **subject.begin_run(engine))
    if error := result.routing_error:
        raise RoutingError(f"the fabric cannot be routed even with nothing failed: {failure_text(error)}")
    return result


@attrs.frozen
class _Capacity:
    hosts: int
    ports: int
    bandwidth: float
    """Of all the flows of a random permutation together, in links."""
    bandwidth_gbps: float

    @classmethod
    def of(cls, result: Result) -> "_Capacity":
        fabric = result.verdict.fabric
        cabled = [len(host.links) for host in fabric.hosts if host.links and not host.is_aggregation_node]
        ports = sum(cabled)
        if ports < 2:  # nobody to send to
            return cls(len(cabled), ports, 0.0, 0.0)
        samples = min(_MOST_PERMUTATIONS, _FLOWS_SAMPLED // ports + 1)
        bandwidth = bandwidth_over(wiring_of(result.verdict), result.tables, samples)
        return cls(len(cabled), ports, ports * bandwidth.share, round(bandwidth.total_gbps, 1))


def _measure(
    subject: StudyInputs,
    engine: StudiedEngine,
    seed: int,
    before: _Capacity,
    next_failure: Callable[[], FailureRow],
    finish: Callable[[FailureRow], FailureRow],
) -> FailureRow:
    """The same steps as the row's replay command takes."""

    async def scenario(emulator: Emulator) -> FailureRow:
        async with emulator.run(subject.fabric, **subject.begin_run(engine)) as net:
            await net.settle()
            lowlevel.expect_faults(net, many=True)
            _Capacity.of(net.result())  # so that every copy finds the cables' rates worked out
            subnet, planned = subject.subnet, next_failure()
            standby = standby_port(subnet, subject.manager_at, planned.ends)
            await hand_over(net, standby)
            earlier = len(net.recoveries)
            await fail_and_heal(net, planned.ends)
            planned = attrs.evolve(planned, standby=standby and subject.fabric.label(standby))
            result = net.result()
            row = _filled(planned, before, result, net.recoveries[earlier:])
            # The result's other warnings only repeat the failure.
            warnings = result.routing.warnings if result.routing else lowlevel.manager_warnings(net)
            return finish(attrs.evolve(row, warnings=tuple(warnings)))

    return Emulator(seed, time_limit_s=None, history=False).execute(scenario)


def _filled(planned: FailureRow, before: _Capacity, result: Result, recoveries: Sequence[Recovery]) -> FailureRow:
    after = _Capacity.of(result)
    return attrs.evolve(
        planned,
        **figures_of(result),
        hosts_cut_off=before.hosts - after.hosts,
        host_ports_lost=before.ports - after.ports,
        bandwidth_lost=round(1 - after.bandwidth / before.bandwidth, 4) + 0.0 if before.bandwidth else 0.0,
        bandwidth_gbps=after.bandwidth_gbps,
        unreachable_pairs=result.verdict.unreachable_pairs,
        blocks_rewritten=sum(recovery.blocks_sent for recovery in recoveries),
        entries_changed=sum(recovery.entries_changed for recovery in recoveries),
        recovery_ns=sum(recovery.time_ns for recovery in recoveries),
        loop_while_healing=any(recovery.forwarding_loop or recovery.credit_loop for recovery in recoveries),
    )
