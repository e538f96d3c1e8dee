"""The jobs of a traffic run, and what is settled about them before anything is sent."""

import itertools
from collections.abc import Iterator, Sequence
from numbers import Integral

import attrs
import numpy as np

from emu.base.errors import UsageError
from emu.base.limits import SERVICE_LEVELS
from emu.base.text import counted
from emu.fabric.machines import hosts_in
from emu.fabric.model import End, EndRef, Fabric
from emu.fabric.tables import ServiceLevels
from emu.network.snapshot import working_fabric
from emu.scenario.emulation import Emulation
from emu.scenario.traffic.patterns import host_order
from emu.verify.job_paths import JobPaths, credit_loop_of, follow_job
from emu.verify.outcome import REFUSED_BY_A_PORT
from emu.verify.verdict import wiring_of


@attrs.frozen
class Job:
    order: Sequence[End | None] = ()
    """None is an empty place, which keeps the distances between the others. With no places, it takes every host."""
    sl: int | None = None
    """For its data and its ACKs. None leaves it to each path's record."""
    failure: str | None = None
    """Why it cannot run."""

    @property
    def hosts(self) -> list[End]:
        return list(filter(None, self.order))


def jobs_of(
    fabric: Fabric, hosts: Sequence[Sequence[EndRef] | str], sl: int | Sequence[int | None] | None
) -> list[Job]:
    """A job's hosts are a list or a hostlist. With none at all there is one job, of every host."""
    if isinstance(hosts, str):
        raise UsageError("jobs is a list, with a hostlist or a list of hosts for each job")
    orders = [list(map(fabric.end, hosts_in(fabric, own) if isinstance(own, str) else own)) for own in hosts]
    for order in orders:
        if len(order) < 2:
            raise UsageError(f"traffic needs at least 2 hosts in the manager's subnet, not {len(order)}")
        if len(set(order)) != len(order):
            raise UsageError("a host is listed twice")
    count = len(orders) or 1
    levels = ([*sl] or [None] * count) if isinstance(sl, Sequence) else [sl] * (count if sl is None else 1)
    if len(levels) != count:
        raise UsageError(f"give an SL for each job or for none, not {len(levels)} for {counted(count, 'job')}")
    for level in levels:
        if level is not None and not (isinstance(level, Integral) and 0 <= int(level) < SERVICE_LEVELS):
            raise UsageError(f"an SL is a whole number from 0 to {SERVICE_LEVELS - 1}, not {level!r}")
    return [Job(order, level) for order, level in zip(orders or [[]], levels, strict=True)]


def usual_host_order(emulation: Emulation) -> list[End | None]:
    main = emulation.managers.main
    routing = main.report().routing if main else None
    subnet = working_fabric(emulation.network).subnet(emulation.judge.manager_at)
    return host_order(subnet, routing.host_order if routing else ())


class JobCheck:
    """What the devices' tables do to the paths among each job's hosts."""

    def __init__(self, emulation: Emulation, jobs: Sequence[Job]) -> None:
        judged = emulation.judge.judge(insist=False)
        truth, verdict = judged.truth, judged.verdict
        has_own_levels = any(job.sl is not None for job in jobs)
        if has_own_levels and truth.tables.service_levels is None:  # it then lacks the lane maps of the other SLs
            truth = truth.with_levels(ServiceLevels({}, np.zeros((1, 1), np.uint8)), emulation.network)
        self.verdict = verdict
        self.tables = truth.tables
        self.wiring = wiring_of(verdict)
        self._fabric = emulation.network.fabric
        self._devices = emulation.network.devices
        self._jobs = jobs
        self._paths = [JobPaths()] * len(jobs)
        self.credit_loop = None
        if has_own_levels or not verdict.sound:  # else the verdict speaks for every job
            self._paths = [follow_job(self.wiring, self.tables, job.hosts, job.sl) for job in jobs]
            self.credit_loop = credit_loop_of(self.wiring, [paths for paths in self._paths if not paths.broken])

    def require_safe_levels(self) -> None:
        if self.credit_loop is None or all(job.sl is None for job in self._jobs):
            return
        as_told = [follow_job(self.wiring, self.tables, job.hosts, None) for job in self._jobs]
        if credit_loop_of(self.wiring, as_told) is None:
            raise UsageError(
                "these routes need the SL of each path record to be free of deadlock, and the jobs' own SLs close a"
                f" credit loop through {self.credit_loop}; give no SL, or use an engine that needs one lane"
            )

    def jobs(self, *, must_deliver: bool = False) -> list[Job]:
        """Each with its failure, if a port would drop its own SL. Its hosts would only try again for minutes.

        With `must_deliver`, any host or path that it lacks is a failure.
        """
        present = set(self.wiring.hosts)
        found = []
        for job, (broken, _, _) in zip(self._jobs, self._paths, strict=True):
            failure = None
            if broken and job.sl is not None and broken.outcome in REFUSED_BY_A_PORT:
                failure = f"its SL {job.sl} is dropped: {broken.problem}"
            elif must_deliver and broken:
                ends = " to ".join(map(self._fabric.label, (broken.source, broken.destination)))
                failure = f"no packet gets from {ends}: {broken.problem}"
            elif must_deliver and (absent := [end for end in job.hosts if end not in present]):
                failure = f"{self._fabric.label(absent[0])} is cut off from the manager's subnet"
            elif must_deliver and (hung := [end for end in job.hosts if not self._devices[end.guid].awake]):
                failure = f"{self._fabric.nodes[hung[0].guid].label} is hung"
            found.append(attrs.evolve(job, failure=failure))
        return found

    def warnings(self) -> list[str]:
        return list(dict.fromkeys(self._shared_lanes()))

    def _shared_lanes(self) -> Iterator[str]:
        for (one, paths), (other, other_paths) in itertools.combinations(zip(self._jobs, self._paths, strict=True), 2):
            if one.sl is None or other.sl is None or one.sl == other.sl or paths.broken or other_paths.broken:
                continue
            levels = f"SL {one.sl} and SL {other.sl}"
            if shared := paths.lanes & other_paths.lanes:
                yield f"{levels} both travel on VL{min(shared)}, so their jobs are not kept apart"
            for end in sorted({*one.hosts} & {*other.hosts})[:1]:
                lanes = self.tables.settings.host_sl_to_vl.get(end, bytes(SERVICE_LEVELS))
                if lanes[one.sl] == lanes[other.sl]:
                    yield f"{levels} both leave {self.wiring.fabric.label(end)} on VL{lanes[one.sl]}"
