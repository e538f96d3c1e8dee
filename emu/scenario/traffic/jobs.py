"""The traffic patterns, and the jobs of a run: who sends how much to whom, which is settled before anything is sent."""

import itertools
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Literal, NamedTuple, TypeAlias, get_args

import attrs
import numpy as np

from emu.base.enums import NodeKind
from emu.base.errors import LimitError, UsageError
from emu.base.limits import SERVICE_LEVELS
from emu.base.randomness import Stream
from emu.base.text import counted
from emu.fabric.machines import hosts_in
from emu.fabric.model import End, EndRef, Fabric
from emu.fabric.tables import ServiceLevels
from emu.judge.judge import Judged
from emu.network.devices.hardware import HOP_LATENCY_NS
from emu.network.snapshot import working_fabric
from emu.scenario.emulation import Emulation
from emu.verify.checker import Checker, credit_loop
from emu.verify.lanes import on_one_level
from emu.verify.paths import REFUSED_BY_A_PORT, Path, trace_path
from emu.verify.verdict import wiring_of
from emu.verify.wiring import NOWHERE, Indices

Pattern: TypeAlias = Literal["shift", "permutation", "all-to-all", "incast", "ring"]
Model: TypeAlias = Literal["packet", "flow"]
Stage: TypeAlias = list[tuple[End, End]]
"""Pairs of source and destination that are active together."""

DEFAULT_MESSAGE_BYTES = 65_536
MAX_MESSAGE_BYTES = 64 << 20
MAX_BYTES_AT_ONCE = 1 << 30
MAX_MESSAGES = 10_000_000
MAX_PAIRS = 300_000
MAX_LISTED_FLOWS = 3_000_000
"""The flow model's limit on pairs. All-to-all is exempt, since its pairs are pooled and never listed."""

_MOST_PLACES_FOR_ALL_SHIFTS = 64
_SHIFTS_AMONG_MANY = 8
"""By default `shift` takes every distance in an order of up to 64 places, and this many in a longer order."""
_OR_FLOWS = ". The flow model (--model flow) takes a job of this size"
_DEFAULT_MESSAGES = 4
_STAGE_NS_PER_CABLE = 14 * 2 * HOP_LATENCY_NS
"""A stage ends with an idle round trip.

A stage that lasts for 14 round trips keeps a link over 90% busy with payload.
"""


@attrs.frozen
class TrafficPlan:
    """What every job of a traffic run does."""

    pattern: Pattern = "shift"
    message_bytes: int = DEFAULT_MESSAGE_BYTES
    messages: int | None = None
    """The number of messages for each pair. None leaves it to `messages_on`."""
    shifts: int | None = None
    model: Model = "packet"

    def __attrs_post_init__(self) -> None:
        if self.pattern not in get_args(Pattern):
            raise UsageError(f"a pattern is one of {', '.join(get_args(Pattern))}, not {self.pattern!r}")
        if self.model not in get_args(Model):
            raise UsageError(f"a model is one of {', '.join(get_args(Model))}, not {self.model!r}")
        given = [count for count in (self.messages, self.shifts) if count is not None]
        if not all(isinstance(count, Integral) for count in (self.message_bytes, *given)):
            raise UsageError("message_bytes, messages and shifts are whole numbers")
        if self.message_bytes < 0 or (self.messages is not None and self.messages < 1):
            raise UsageError("traffic needs at least 1 message for each pair, of at least 0 bytes")
        if self.message_bytes > MAX_MESSAGE_BYTES:
            raise LimitError(f"a message of a pattern has at most {MAX_MESSAGE_BYTES:,} bytes")
        if self.shifts is not None and (self.shifts < 1 or self.pattern != "shift"):
            raise UsageError("shifts is a count from 1, for the shift pattern only")

    def require_fit(self, orders: Sequence[Sequence[End | None]]) -> None:
        """Refuse jobs, given as host orders, if one has under 2 hosts, or together they exceed the model's limits."""
        hosts = pairs = 0
        for order in orders:
            if (own := len(order) - order.count(None)) < 2:
                raise UsageError(f"traffic needs at least 2 hosts in the manager's subnet, not {own}")
            hosts += own
            pairs += own * {"shift": self._shift_count(len(order)), "all-to-all": own - 1}.get(self.pattern, 1)
        size = f"{self.pattern} between {hosts:,} hosts makes {pairs:,} pairs"
        if self.model == "flow":
            if pairs > MAX_LISTED_FLOWS and self.pattern != "all-to-all":
                raise LimitError(f"{size}; the flow model's limit is {MAX_LISTED_FLOWS:,}")
            return
        if hosts * self.message_bytes > MAX_BYTES_AT_ONCE:
            most_bytes = MAX_BYTES_AT_ONCE // hosts
            raise LimitError(
                f"between {hosts:,} hosts a message has at most {most_bytes:,} bytes, to fit in memory{_OR_FLOWS}"
            )
        if pairs > MAX_PAIRS:
            raise LimitError(f"{size}; the limit is {MAX_PAIRS:,}{_OR_FLOWS}")
        if (messages := pairs * (self.messages or _DEFAULT_MESSAGES)) > MAX_MESSAGES:
            raise LimitError(f"{messages:,} messages are too many; the limit is {MAX_MESSAGES:,}{_OR_FLOWS}")

    def messages_on(self, fabric: Fabric, hosts: Sequence[End], pairs: int) -> int:
        """The messages for each pair. A shift or a ring needs more to show what fast links or long paths can carry."""
        if self.messages is not None or self.pattern not in ("shift", "ring"):
            return self.messages or _DEFAULT_MESSAGES
        links = (link for end in hosts if (link := fabric.nodes[end.guid].links.get(end.port)))
        slowest_mbps = min((link.width * link.speed for link in links), default=0)
        hops = fabric.hops_from(hosts[0])
        stage_bytes = max(hops.get(end.guid, 0) for end in hosts) * _STAGE_NS_PER_CABLE * slowest_mbps // 8000
        wanted = -(-stage_bytes // max(self.message_bytes, DEFAULT_MESSAGE_BYTES))
        return max(min(wanted, MAX_MESSAGES // pairs), _DEFAULT_MESSAGES)

    def stages(self, order: Sequence[End | None], rails: Sequence[list[End]], seed: int) -> list[Stage]:
        """The stages of a job. Each starts when the one before has ended. None in `order` is an empty place."""
        hosts = [end for end in order if end is not None]
        self.require_fit([order])
        if self.pattern == "shift":
            count = self._shift_count(len(order))
            distances = [-(-step * (len(order) - 1) // count) for step in range(1, count + 1)]
            stages = [stage for distance in distances if (stage := _shifted(order, distance))]
            return stages or self.stages(hosts, rails, seed)  # each distance led from every host to an empty place
        if self.pattern == "permutation":
            return [_shifted(Stream(seed, "traffic pattern").shuffled(hosts), 1)]
        if self.pattern == "ring":
            alone = {rail[0] for rail in rails if len(rail) == 1}
            loners = [host for host in hosts if host in alone]
            return [[pair for ring in (*rails, loners) if len(ring) > 1 for pair in _shifted(ring, 1)]]
        if self.pattern == "incast":
            return [[(host, hosts[0]) for host in hosts[1:]]]
        return [[pair for distance in range(1, len(hosts)) for pair in _shifted(hosts, distance)]]

    def _shift_count(self, places: int) -> int:
        return min(self.shifts or (places if places <= _MOST_PLACES_FOR_ALL_SHIFTS else _SHIFTS_AMONG_MANY), places - 1)


@attrs.frozen
class Job:
    """Hosts that run a pattern among themselves."""

    order: Sequence[End | None] = ()
    """The hosts. None is an empty place, which keeps the distances between the others. Empty stands for every host."""
    sl: int | None = None
    """The SL of its data and its ACKs. None leaves that to each path's PathRecord."""
    failure: str | None = None
    """Why it cannot run."""

    @property
    def hosts(self) -> list[End]:
        return list(filter(None, self.order))


def host_order(subnet: Fabric, preferred: Sequence[int | None] = ()) -> list[End | None]:
    """The first port of each compute host: those with the `preferred` port GUIDs, and then the others."""
    hosts = [
        host for host in subnet.hosts if host.kind is NodeKind.HOST and host.links and not host.is_aggregation_node
    ]
    ports = {host.address(min(host.links)).guid: End(host.guid, min(host.links)) for host in hosts}
    order = [None if guid is None else ports.pop(guid, None) for guid in preferred]
    return [*order, *ports.values()] if any(order) else list(ports.values())


def jobs_of(
    fabric: Fabric, hosts: Sequence[Sequence[EndRef] | str], sl: int | Sequence[int | None] | None
) -> list[Job]:
    """Make jobs from a list of hosts or a hostlist for each. With none at all there is one job, of every host."""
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


def usual_host_order(emulation: Emulation, subnet: Fabric | None = None) -> list[End | None]:
    """Every host of the manager's subnet, in the routing engine's order if it has one."""
    if subnet is None:
        subnet = working_fabric(emulation.network).subnet(emulation.judge.manager_at)
    main = emulation.managers.main
    routing = main.report().routing if main else None
    return host_order(subnet, routing.host_order if routing else ())


def with_hosts(emulation: Emulation, jobs: Sequence[Job], subnet: Fabric | None = None) -> list[Job]:
    """The jobs, where each that names no hosts is given all the hosts of the subnet."""
    return [job if job.order else attrs.evolve(job, order=usual_host_order(emulation, subnet)) for job in jobs]


class _JobPaths(NamedTuple):
    """What the checker finds on the paths among one job's hosts."""

    broken: Path | None = None
    """A path that does not deliver."""
    lanes: frozenset[int] = frozenset()
    """The VLs that the paths take between switches."""
    turns: Indices = np.zeros((2, 0), np.intp)
    """The edges of their channel dependency graph."""


class JobCheck:
    """What the devices' tables do to the paths among each job's hosts."""

    def __init__(self, emulation: Emulation, judged: Judged, jobs: Sequence[Job]) -> None:
        """Raise `UsageError` if the jobs' own SLs close a credit loop that the PathRecords' SLs avoid."""
        truth = judged.truth
        has_own_levels = any(job.sl is not None for job in jobs)
        if has_own_levels and truth.tables.service_levels is None:  # the snapshot then has the VLs of SL 0 only
            truth = truth.with_levels(ServiceLevels({}, np.zeros((1, 1), np.uint8)), emulation.network)
        self.tables = truth.tables
        self.wiring = wiring_of(judged.verdict)
        self._network = emulation.network
        self._jobs = jobs
        self._paths = [_JobPaths()] * len(jobs)
        self.credit_loop = None
        if has_own_levels or not judged.verdict.sound:  # otherwise the sound verdict covers every job
            self._paths = [self._follow(job.hosts, job.sl) for job in jobs]
            self.credit_loop = self._loop_among([paths for paths in self._paths if not paths.broken])
        if self.credit_loop and has_own_levels and not self._loop_among([self._follow(j.hosts, None) for j in jobs]):
            raise UsageError(
                "these routes need the SL of each path record to be free of deadlock, and the jobs' own SLs close a"
                f" credit loop through {self.credit_loop}; give no SL, or use an engine that needs one lane"
            )

    def jobs(self, *, must_deliver: bool = False) -> list[Job]:
        """The jobs, with `failure` set in each whose own SL a port would drop. Its hosts would only retry for minutes.

        With `must_deliver`, a job also fails if a path among its hosts does, or if a host is cut off or hung.
        """
        fabric = self._network.fabric
        devices = self._network.devices
        found = []
        for job, (broken, _, _) in zip(self._jobs, self._paths, strict=True):
            failure = None
            if broken and job.sl is not None and broken.outcome in REFUSED_BY_A_PORT:
                failure = f"its SL {job.sl} is dropped: {broken.problem}"
            elif must_deliver and broken:
                ends = " to ".join(map(fabric.label, (broken.source, broken.destination)))
                failure = f"no packet gets from {ends}: {broken.problem}"
            elif must_deliver and (absent := [end for end in job.hosts if end not in self.wiring.host_numbers]):
                failure = f"{fabric.label(absent[0])} is cut off from the manager's subnet"
            elif must_deliver and (hung := [end for end in job.hosts if not devices[end.guid].awake]):
                failure = f"{fabric.nodes[hung[0].guid].label} is hung"
            found.append(attrs.evolve(job, failure=failure))
        return found

    def warnings(self) -> list[str]:
        """A sentence for each place where two jobs' different SLs share a VL."""
        return list(dict.fromkeys(self._shared_lanes()))

    def _follow(self, ends: Sequence[End], sl: int | None) -> _JobPaths:
        wiring = self.wiring
        tables = on_one_level(self.tables, sl)
        in_job = np.zeros(len(wiring.hosts), bool)
        in_job[[wiring.host_numbers[end] for end in ends if end in wiring.host_numbers]] = True
        checker = Checker(wiring, tables, in_job)
        lanes = checker.lanes
        off_the_switches = np.flatnonzero(in_job & (wiring.home == NOWHERE))
        suspects = [(host, other) for host in off_the_switches[:1] for other in np.flatnonzero(in_job) if other != host]
        for hosts, fails in checker.failing_paths(np.flatnonzero(lanes.group_of != NOWHERE)):
            for group, column in np.argwhere(fails & (lanes.senders_to(hosts) > 0))[:1]:
                suspects.append((lanes.member(group, besides=hosts[column]), hosts[column]))
        pairs = ((wiring.hosts[source], wiring.hosts[destination]) for source, destination in suspects)
        paths = (trace_path(wiring.fabric, tables, *pair, inactive=wiring.inactive) for pair in pairs)
        broken = next((path for path in paths if not path.delivered), None)
        lanes_used = frozenset(np.flatnonzero(checker.flows.lanes_used).tolist())
        return _JobPaths(broken, lanes_used, checker.flows.dependencies.edges())

    def _loop_among(self, jobs: Sequence[_JobPaths]) -> str | None:
        """The links of a credit loop that the paths of these jobs close together."""
        loop = credit_loop(self.wiring, *(paths.turns for paths in jobs))
        if not loop:
            return None
        return " -> ".join(f"{self.wiring.fabric.label(each.sender)} (VL{each.lane})" for each in loop)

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


def _shifted(order: Sequence[End | None], distance: int) -> Stage:
    """Each host sends to the one `distance` places further on, around the end. Empty places make no pair."""
    pairs = zip(order, [*order[distance:], *order[:distance]], strict=True)
    return [(source, destination) for source, destination in pairs if source and destination]
