"""The failure study: which cable or switch can the fabric least afford to lose?

Each run brings the fabric up, fails some parts, lets the manager heal, and compares what is left with what was there.
The bring-up is the same in every run, so each worker does it once, and forks a copy for each failure (see `forks`).
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, Literal, TypeAlias, Unpack, get_args

import attrs

from emu.base.errors import RoutingError, UsageError
from emu.base.events import Progress, no_progress
from emu.base.files import PathLike, guarded
from emu.base.randomness import Stream
from emu.base.text import first_few
from emu.fabric.model import End, Fabric, distinct_labels
from emu.fabric.parts import Part
from emu.jobs.run import run
from emu.jobs.what_if import fail_and_heal, hand_over, ports_of_machines, standby_port
from emu.judge.recovery import Recovery
from emu.scenario import lowlevel
from emu.scenario.config.options import Options
from emu.scenario.config.setup import FabricSource, configured
from emu.scenario.emulator import Emulator
from emu.scenario.result import Result
from emu.study.base import Placement, Study, parameters_of, require_few_enough, run_study
from emu.study.forks import Forks
from emu.study.inputs import StudiedEngine, StudyInputs, prepare
from emu.study.rows import Row, failure_text, figures_of
from emu.verify.capacity import Capacities
from emu.verify.verdict import wiring_of

PartKind: TypeAlias = Literal["switch", "switch-cable", "host-cable"]
PART_KINDS: tuple[PartKind, ...] = get_args(PartKind)
_JobPorts: TypeAlias = Mapping[str, Sequence[End]]
"""For each job's hostlist, the ports of its machines."""

_DEFAULT_SAMPLES = 200
_LEAST_SLOWDOWN = 0.005
"""The flow model finds adaptive rates by iteration, so a smaller share of lost speed may be only its error."""
EVEN_SPREAD = "even-spread"
"""The bandwidth figure of `emu.verify.capacity`."""
SAMPLED_PERMUTATIONS = "sampled-permutations"
"""The bandwidth figure of releases 0.1.0 and 0.2.0, which did not name it."""


@attrs.frozen(kw_only=True)
class FailureRow(Row):
    """One failure, with the figures of the healed subnet. Aggregation nodes do not count as hosts."""

    KEY: ClassVar[tuple[str, ...]] = ("parts",)

    parts: str
    """GUID:PORT for a cable and GUID:0 for a switch, joined by spaces."""
    name: str
    kind: str
    hosts_cut_off: int | None = None
    host_ports_lost: int | None = None
    bandwidth_lost: float | None = None
    """The share of the intact fabric's bandwidth that is lost, by the study's `bandwidth_figure`."""
    bandwidth_gbps: float | None = None
    """The bandwidth that is left, at the cables' own rates."""
    unreachable_pairs: int | None = None
    blocks_rewritten: int | None = None
    entries_changed: int | None = None
    recovery_ns: int | None = None
    loop_while_healing: bool | None = None
    standby: str | None = None
    """Where the manager moved to, if the failure would have killed or stranded it."""
    jobs_killed: tuple[str, ...] = ()
    """The hostlists of the jobs that lost an adapter, or the path between two of their adapters."""
    jobs_slowed: tuple[str, ...] = ()
    job_slowdowns: tuple[float, ...] = ()
    """For each slowed job, the share of its rate that its slowest pair loses."""

    @property
    def ends(self) -> list[Part]:
        return [End(int(guid, 16), int(port)) for guid, port in (part.split(":") for part in self.parts.split())]

    @property
    def cost(self) -> tuple[object, ...]:
        """Failures tie if this is equal. Lanes and LFT blocks are left out: they differ even for symmetric parts."""
        return self.kind, self.hosts_cut_off, self.bandwidth_lost

    def speed_lost(self, job: str) -> float | None:
        """The share of its speed that the job with this hostlist loses: 1 if it is killed."""
        if self.hosts_cut_off is None:
            return None
        slowdowns = dict(zip(self.jobs_slowed, self.job_slowdowns, strict=True))
        return 1.0 if job in self.jobs_killed else slowdowns.get(job, 0.0)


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
    """The figures with nothing failed. Only a stored study that release 0.1.0 did not finish lacks them."""
    possible: int
    """How many sets of parts could fail. For a stored study that lacks its fabric, how many were to be tried."""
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

    @property
    def bandwidth_figure(self) -> str:
        """`even-spread`, or `sampled-permutations` for a stored study of release 0.1.0 or 0.2.0."""
        return str(self.parameters.get("bandwidth_figure", SAMPLED_PERMUTATIONS))

    @property
    def nodes(self) -> list[str]:
        """The hostlist of each job."""
        return list(self.parameters.get("nodes", ()))

    @functools.cached_property
    def ranking(self) -> list[FailureRow]:
        """The rows, worst first: by hosts cut off, then bandwidth lost, lanes needed and LFT blocks rewritten."""
        return sorted(self.rows, key=_harm, reverse=True)

    def ties(self, row: FailureRow) -> list[FailureRow]:
        """The failures of its kind that cut off as many hosts and cost as much bandwidth, itself included."""
        return self._ties[row.cost]

    @functools.cached_property
    def _ties(self) -> dict[tuple[object, ...], list[FailureRow]]:
        ties: dict[tuple[object, ...], list[FailureRow]] = {}
        for row in self.ranking:
            ties.setdefault(row.cost, []).append(row)
        return ties

    def records(self) -> list[dict[str, Any]]:
        return [{"rank": rank, **self._record(row)} for rank, row in enumerate(self.ranking, 1)]

    def _record(self, row: FailureRow) -> dict[str, Any]:
        record = row.to_json() | {"tied_with": len(self.ties(row)) - 1}
        if self.nodes:
            record["jobs_killed"] = "; ".join(row.jobs_killed)
            record["jobs_slowed"] = "; ".join(row.jobs_slowed)
        return record | {f"job_{at}_speed_lost": row.speed_lost(job) for at, job in enumerate(self.nodes, 1)}

    def replay(self, row: FailureRow) -> str:
        words = []
        for guid, port in row.ends:
            name = self.subject.name_of(guid)
            words += ["--cut", f"{name}:{port}"] if port else ["--fail", name]
        return self._command(*words)

    def own_notes(self) -> dict[str, Any]:
        return {"intact": self.baseline and attrs.asdict(self.baseline)}

    def summary(self) -> dict[str, Any]:
        return {
            "bandwidth_figure": self.bandwidth_figure,
            **self.own_notes(),
            "cutting_off_hosts": sum(bool(row.hosts_cut_off) for row in self.rows),
            "unsound_runs": sum(not row.sound for row in self.rows),
            "worst": self._record(self.ranking[0]) | {"replay": self.replay(self.ranking[0])},
            "jobs": [self._job_summary(job) for job in self.nodes],
        }

    def _job_summary(self, job: str) -> dict[str, Any]:
        slowdowns = [row.speed_lost(job) or 0.0 for row in self.rows if job in row.jobs_slowed]
        return {
            "nodes": job,
            "killed_by": sum(job in row.jobs_killed for row in self.rows),
            "slowed_by": len(slowdowns),
            "worst_slowdown": max(slowdowns, default=0.0),
        }


@guarded()
def study_failures(
    fabric: FabricSource,
    *,
    parts: Collection[PartKind] = PART_KINDS,
    at_once: int = 1,
    samples: int | None = None,
    nodes: Sequence[str] | str = (),
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    out: PathLike | None = None,
    progress: Progress = no_progress,
    **options: Unpack[Options],
) -> FailureStudy:
    """Fail each part in turn, or `samples` random sets of `at_once` parts, and let the manager heal.

    Each hostlist in `nodes` is a job, and each row says which jobs it kills and which it slows."""
    placement = Placement(jobs, scheduler, out, progress)
    options = configured(options)
    subject = prepare(fabric, options)
    engine = StudiedEngine(options.get("engine", "auto"))
    subject.require_valid(engine=engine.load())
    candidates = parts_of(subject.subnet, parts)
    if not 1 <= at_once <= len(candidates):
        raise UsageError(f"{at_once} parts cannot fail at once: the subnet has {len(candidates):,} of those kinds")
    if samples is not None and samples < 1:
        raise UsageError(f"samples is from 1, not {samples}")
    possible = math.comb(len(candidates), at_once)
    count = min(possible, samples or (possible if at_once == 1 else _DEFAULT_SAMPLES))
    require_few_enough(count)
    job_ports = _job_ports(subject, [nodes] if isinstance(nodes, str) else nodes)
    labels = _labels_of(subject.subnet, candidates)
    planned = [_planned(subject.subnet, labels, failed) for failed in _sets_of(candidates, at_once, count, seed)]
    kinds = [kind for kind in PART_KINDS if kind in parts]
    parameters = parameters_of(
        FailureStudy.KIND, subject, seed=seed, engine=engine.identity, parts=kinds, at_once=at_once, samples=count
    )
    parameters["bandwidth_figure"] = EVEN_SPREAD
    if job_ports:
        parameters["nodes"] = list(job_ports)
    intact = run(subject.fabric, seed=seed, history=False, progress=progress, **subject.begin_run(engine))
    study = FailureStudy(
        subject=subject,
        parameters=parameters,
        engine_flags={engine.name: engine.flag},
        baseline=_baseline(intact, job_ports, subject.warnings),
        intact=intact,
        possible=possible,
    )
    body = functools.partial(_measure, subject, engine, seed, job_ports)
    with contextlib.closing(Forks(body, subject.traits.can_fork)) as measure:
        return run_study(study, planned, measure, [engine], placement)


def parts_of(fabric: Fabric, kinds: Collection[PartKind]) -> list[Part]:
    """The parts that can fail: a switch as its port 0, and a cable as one of its ends, the host's if it has one.

    The cable of an aggregation node is left out, since that node is inside its switch.
    """
    if isinstance(kinds, str) or not set(kinds) <= set(PART_KINDS):
        raise UsageError(f"the parts are a list from {', '.join(PART_KINDS)}, not {kinds!r}")
    parts = [End(switch.guid, 0) for switch in fabric.switches]
    for cable in fabric.cables():
        end = cable.b if fabric.nodes[cable.a.guid].is_switch and not fabric.nodes[cable.b.guid].is_switch else cable.a
        if not fabric.nodes[end.guid].is_aggregation_node:
            parts.append(end)
    return [part for part in parts if _kind_of(fabric, part) in kinds]


def _kind_of(fabric: Fabric, part: Part) -> PartKind:
    if not part.port:
        return "switch"
    return "switch-cable" if fabric.nodes[part.guid].is_switch else "host-cable"


def _labels_of(fabric: Fabric, parts: Sequence[Part]) -> dict[Part, str]:
    labels = distinct_labels(fabric.nodes.values())

    def cable(near: End) -> str:
        return " <-> ".join(f"{labels[guid]}:{port}" for guid, port in (near, fabric.cable(near).b))

    return {part: cable(part) if part.port else labels[part.guid] for part in parts}


def _sets_of(parts: Sequence[Part], at_once: int, count: int, seed: int) -> list[tuple[Part, ...]]:
    """`count` different sets of `at_once` parts: all of them if there are no more, or else a uniform sample."""
    possible = math.comb(len(parts), at_once)
    stream = Stream(seed, "failure sets")
    places = range(len(parts))
    if possible <= 2 * count:
        chosen = stream.sample(list(itertools.combinations(places, at_once)), min(count, possible))
    else:
        drawn: dict[tuple[int, ...], None] = {}
        while len(drawn) < count:
            drawn[tuple(sorted(stream.sample(places, at_once)))] = None
        chosen = list(drawn)
    return [tuple(parts[at] for at in each) for each in sorted(chosen)]


def _job_ports(subject: StudyInputs, hostlists: Sequence[str]) -> _JobPorts:
    job_ports: dict[str, list[End]] = {}
    for hostlist in hostlists:
        if not isinstance(hostlist, str):
            raise UsageError(f"nodes is a list of hostlists, one for each job, and {hostlist!r} is none")
        if hostlist in job_ports:
            raise UsageError(f"the job {hostlist} is given twice")
        job_ports[hostlist], warnings = ports_of_machines(subject.fabric, subject.subnet, hostlist)
        subject.warnings.extend(warnings)
    return job_ports


def _planned(fabric: Fabric, labels: Mapping[Part, str], failed: tuple[Part, ...]) -> FailureRow:
    kinds = {_kind_of(fabric, part) for part in failed}
    return FailureRow(
        parts=" ".join(f"{guid:#018x}:{port}" for guid, port in failed),
        name=" + ".join(labels[part] for part in failed),
        kind=kinds.pop() if len(kinds) == 1 else "mixed",
    )


@attrs.frozen
class _Capacity:
    """What a subnet offers its hosts and the jobs on them."""

    hosts: int
    ports: int
    ports_mbps: int
    """The sum of those ports' rates."""
    bandwidth_gbps: float
    slowest_gbps: Mapping[str, float | None]
    """For each job's hostlist, the rate of its slowest pair, or None if the job cannot run."""

    @classmethod
    def of(cls, result: Result, job_ports: _JobPorts, before: "_Capacity | None" = None) -> "_Capacity":
        """Give `before` after a failure, which is then credited with no gain.

        A failure can seem to gain, as healing mends flaws of the starting tables, and as lost hosts leave their share
        of a crowded link to the others. So the start counts every pair, and the rest gain nothing on average.
        """
        wiring = wiring_of(result.verdict)
        guids = [guid for guid, _ in itertools.compress(wiring.hosts, wiring.compute.tolist())]
        capacities = Capacities(result.verdict, result.tables)
        of_jobs = capacities.slowest_pairs_gbps(list(job_ports.values())) if job_ports else []
        ports_mbps = int(wiring.host_rates[wiring.compute].sum())
        total_gbps = capacities.total_gbps(as_cabled=before is None)
        if before and before.ports_mbps:
            total_gbps = min(total_gbps, before.bandwidth_gbps * ports_mbps / before.ports_mbps)
        return cls(len(set(guids)), len(guids), ports_mbps, total_gbps, dict(zip(job_ports, of_jobs, strict=True)))

    @property
    def dead_jobs(self) -> tuple[str, ...]:
        return tuple(job for job, gbps in self.slowest_gbps.items() if gbps is None)


def _baseline(intact: Result, job_ports: _JobPorts, warnings: list[str]) -> Baseline:
    if error := intact.routing_error:
        raise RoutingError(f"the fabric cannot be routed even with nothing failed: {failure_text(error)}")
    capacity = _Capacity.of(intact, job_ports)
    if dead := capacity.dead_jobs:
        warnings.append(f"even with nothing failed, some hosts cannot reach each other in {first_few(dead)}")
    return Baseline(
        engine=intact.engine,
        sound=intact.sound,
        lanes=intact.lanes_needed,
        max_channel_routes=intact.verdict.max_channel_routes,
        bandwidth_gbps=round(capacity.bandwidth_gbps, 1),
    )


def _measure(
    subject: StudyInputs,
    engine: StudiedEngine,
    seed: int,
    job_ports: _JobPorts,
    next_failure: Callable[[], FailureRow],
    finish: Callable[[FailureRow], FailureRow],
) -> FailureRow:
    """Measure one failure, by the same steps as the row's replay command. This is the `forks.Body` of the study."""

    async def scenario(emulator: Emulator) -> FailureRow:
        async with emulator.run(subject.fabric, **subject.begin_run(engine)) as net:
            await net.settle()
            lowlevel.expect_faults(net, many=True)
            before = _Capacity.of(net.result(), job_ports)
            subnet = subject.subnet
            planned = next_failure()  # all that comes before this line is done only once
            standby = standby_port(subnet, subject.manager_at, planned.ends)
            await hand_over(net, standby)
            earlier = len(net.recoveries)
            await fail_and_heal(net, planned.ends)
            result = net.result()
            row = _filled(planned, result, net.recoveries[earlier:], before, _Capacity.of(result, job_ports, before))
            # The result's other warnings only repeat the failure.
            warnings = result.routing.warnings if result.routing else lowlevel.manager_warnings(net)
            return finish(
                attrs.evolve(row, standby=standby and subject.fabric.label(standby), warnings=tuple(warnings))
            )

    return Emulator(seed, time_limit_s=None, history=False).execute(scenario)


def _filled(
    planned: FailureRow, result: Result, recoveries: Sequence[Recovery], before: _Capacity, after: _Capacity
) -> FailureRow:
    losses = {
        job: _share_lost(before.slowest_gbps[job] or 0, gbps)
        for job, gbps in after.slowest_gbps.items()
        if gbps is not None
    }
    slowdowns = {job: loss for job, loss in losses.items() if loss >= _LEAST_SLOWDOWN}
    return attrs.evolve(
        planned,
        **figures_of(result),
        hosts_cut_off=before.hosts - after.hosts,
        host_ports_lost=before.ports - after.ports,
        bandwidth_lost=_share_lost(before.bandwidth_gbps, after.bandwidth_gbps),
        bandwidth_gbps=round(round(after.bandwidth_gbps, 6), 1),
        unreachable_pairs=result.verdict.unreachable_pairs,
        blocks_rewritten=sum(recovery.blocks_sent for recovery in recoveries),
        entries_changed=sum(recovery.entries_changed for recovery in recoveries),
        recovery_ns=sum(recovery.time_ns for recovery in recoveries),
        loop_while_healing=any(recovery.forwarding_loop or recovery.credit_loop for recovery in recoveries),
        jobs_killed=after.dead_jobs,
        jobs_slowed=tuple(slowdowns),
        job_slowdowns=tuple(slowdowns.values()),
    )


def _share_lost(before: float, after: float) -> float:
    """The share of `before` that is lost, to four places.

    Rounding to ten places first removes the floating-point error, which could make symmetric parts round differently.
    Adding 0.0 turns -0.0 into 0.0.
    """
    return round(round(1 - after / before, 10), 4) + 0.0 if before else 0.0
