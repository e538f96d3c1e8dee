"""The verdict on a set of tables: what the checker found, as figures, as sentences and as JSON."""

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import attrs
import numpy as np
from numpy.typing import NDArray

from emu.base.display import DrawsItself
from emu.base.errors import UnsoundError
from emu.base.text import counted, first_few
from emu.fabric.model import End, Fabric, distinct_labels
from emu.verify.even_spread import Imbalance
from emu.verify.path_records import PathService
from emu.verify.paths import MAX_PATH_HOPS, Outcome, Path, end_json
from emu.verify.slow_links import SlowLink
from emu.verify.wiring import Wiring

if TYPE_CHECKING:
    from emu.verify.access import Access
    from emu.verify.multicast import MulticastVerdict

_BUSIEST_IN_JSON = 10
_CAUSES = {
    Outcome.NO_LID: "the destination has no LID",
    Outcome.NO_ENTRY: "a switch has no entry",
    Outcome.UNCABLED_PORT: "an entry names a port with no cable",
    Outcome.WRONG_PORT: "an entry delivers to the wrong port",
    Outcome.INACTIVE_CABLE: "a cable is not active",
    Outcome.DROPPED: "an SL is mapped to VL15",
    Outcome.TOO_LONG: f"more than {MAX_PATH_HOPS} hops",
    Outcome.LOOP: "a forwarding loop",
    Outcome.ABOVE_TOP: "a LinearFDBTop is too low",
    Outcome.LANE_OFF: "a lane is not operational",
    Outcome.TOO_LARGE: "an MTU is too small",
    Outcome.NO_WEIGHT: "a lane has no arbitration weight",
}


class Channel(NamedTuple):
    """One lane of one direction of a cable between switches."""

    sender: End
    receiver: End
    lane: int


@attrs.frozen
class Failure:
    """All the paths that fail in one way."""

    outcome: Outcome
    to_switches: bool
    """Whether these lead from a switch with hosts to a switch's own LID, and not from host port to host port."""
    count: int
    examples: list[Path]
    is_way_back: bool = attrs.field(default=False, kw_only=True)
    """With `to_switches`: whether it is the switch's answer that fails, on its way to a host."""


@attrs.frozen(eq=False, repr=False)
class ChannelLoad:
    """The routes between compute ports over each direction of each active cable between switches."""

    switch_guids: NDArray[np.uint64]
    ports: NDArray[np.intp]
    routes: NDArray[np.intp]

    def busiest(self, count: int | None = None) -> list[tuple[End, int]]:
        """Sending ports with their routes, most first."""
        order = np.argsort(-self.routes, kind="stable")[:count]
        ends = map(End, self.switch_guids[order].tolist(), self.ports[order].tolist())
        return list(zip(ends, self.routes[order].tolist(), strict=True))


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Verdict(DrawsItself):
    """The checker's judgement of a set of tables.

    Pairs are ordered pairs of cabled host ports. Hops are cables between switches.
    """

    fabric: Fabric
    host_ports: int
    failures: list[Failure]
    failed_aggregation_pairs: int = 0
    """The unreachable or unknown pairs that have an aggregation node at an end."""
    credit_loop: list[Channel] | None
    """Each channel waits for the next, and the last for the first."""
    lanes: int
    mean_hops: float
    max_hops: int
    detours: int
    """Pairs of compute ports whose path is longer than the shortest."""
    detour_examples: list[tuple[Path, int]]
    """Some detours, each with the hops of a shortest path."""
    load: ChannelLoad
    ports_without_lid: list[End]
    shared_lids: dict[int, list[End]]
    stray_entries: int
    """Entries that name an uncabled port or the wrong end port, whether or not a host's path meets them."""
    looping_entries: int
    """Entries from which a packet never stops, whether or not a host's path meets them."""
    entry_examples: list[Path]
    """Paths from some of the stray and looping entries."""
    adaptive_switches: int = 0
    """If any switch adapts, a pair fails if any of its paths does, hops are the longest's, and loads split evenly."""
    slow_links: list[SlowLink] = attrs.Factory(list)
    imbalance: Imbalance | None = None
    access: "Access | None" = None
    """Who may talk to whom. The other fields ignore P_Keys. None if there are no partitions."""
    multicast: "MulticastVerdict | None" = None
    path_service: PathService | None = None
    """What a manager answers when hosts ask for paths. None for tables that are judged without a running fabric."""
    causes: list[str] = attrs.Factory(list)
    """Lines that name the device field behind the first problem, and the last writes to it, if those were recorded."""
    _wiring: Wiring | None = None

    @property
    def pairs(self) -> int:
        return self.host_ports * (self.host_ports - 1)

    @property
    def unreachable_pairs(self) -> int:
        return sum(f.count for f in self.failures if not f.to_switches and f.outcome is not Outcome.UNKNOWN)

    @property
    def unknown_pairs(self) -> int:
        """The pairs whose path meets a damaged or missing table."""
        return self._count(Outcome.UNKNOWN, to_switches=False)

    @property
    def looping_pairs(self) -> int:
        """The unreachable pairs whose packets go round in a forwarding loop."""
        return self._count(Outcome.LOOP, to_switches=False)

    @property
    def unreachable_switches(self) -> int:
        """The failed routes from a switch with hosts to a switch's own LID.

        If no route from a host fails, it counts the failed routes from a switch back to a host port instead."""
        return sum(f.count for f in self.failures if f.to_switches and f.outcome is not Outcome.UNKNOWN)

    @property
    def unknown_switches(self) -> int:
        return self._count(Outcome.UNKNOWN, to_switches=True)

    @property
    def max_channel_routes(self) -> int:
        return int(self.load.routes.max(initial=0))

    @functools.cached_property
    def channel_routes(self) -> dict[End, int]:
        """The routes that leave by each switch port that leads to a switch, most first."""
        return dict(self.load.busiest())

    @property
    def sound(self) -> bool:
        """Whether every host port is known to be routed to every other and every switch, with nothing else wrong."""
        return not self.failures and self.credit_loop is None and not self.service_problems

    @property
    def caveat(self) -> str | None:
        """A clause for the conclusion, if a sound result rests on an assumption."""
        return self.path_service.caveat if self.path_service and self.sound else None

    @property
    def compute_unharmed(self) -> bool:
        """Whether it is sound, or would be but for the paths of aggregation nodes and of switches' own LIDs."""
        if self.credit_loop is not None or self.service_problems:
            return False
        origin = self.fabric.origin
        if self.failures and self.path_service and origin and self.fabric.nodes[origin.guid].is_switch:
            return False  # hosts need the LID of the manager's switch to look up paths
        return self.unreachable_pairs + self.unknown_pairs == self.failed_aggregation_pairs

    @property
    def reassurance(self) -> str | None:
        """A clause for the conclusion on tables that are not sound, if compute traffic is unharmed."""
        if self.sound or not self.compute_unharmed:
            return None
        kinds = sorted({"switches" if failure.to_switches else "aggregation nodes" for failure in self.failures})
        state = "unreachable" if self.unreachable_pairs or self.unreachable_switches else "in doubt"
        return f"only {' and '.join(kinds)} are {state}, so compute traffic is unharmed"

    @property
    def problems(self) -> list[str]:
        """Why the result is not sound, in sentences. Empty if it is."""
        if self.credit_loop is None:
            return self.path_problems + self.service_problems
        links = (f"{self._label(channel.sender)} (VL{channel.lane})" for channel in self.credit_loop)
        cause = ", which multicast closes," * bool(self.multicast and self.multicast.closes_credit_loop)
        return [*self.path_problems, *self.service_problems, f"a credit loop{cause} runs through {' -> '.join(links)}"]

    @property
    def service_problems(self) -> list[str]:
        """The problems of partitions, of multicast delivery and of the path service."""
        parts = self.access, self.path_service, self.multicast
        return [problem for part in parts if part for problem in part.problems]

    @property
    def path_problems(self) -> list[str]:
        """The problems of the unicast paths."""
        return [*map(self._describe, self.failures), *self._lid_remarks()] if self.failures else []

    @property
    def warnings(self) -> list[str]:
        """What is amiss, though it makes no result unsound."""
        of_services = [warning for part in (self.access, self.multicast) if part for warning in part.warnings]
        return [*self._entry_remarks(), *self.rate_warnings, *self._load_remarks(), *of_services]

    def _entry_remarks(self) -> list[str]:
        if self.failures:
            return []
        counts = (self.stray_entries, "an uncabled or wrong port"), (self.looping_entries, "a forwarding loop")
        flaws = [f"{counted(count, 'entry', 'entries')} to {what}" for count, what in counts if count]
        if not flaws:
            return self._lid_remarks()
        unused = f"the tables hold {' and '.join(flaws)}, which no host's path meets: {self.entry_examples[0].problem}"
        return [unused, *self._lid_remarks()]

    @property
    def rate_warnings(self) -> list[str]:
        """The warnings that are about the cables, and so hold under any tables."""
        if not self.slow_links:
            return []
        subject = counted(len(self.slow_links), "cable is slower than its", "cables are slower than their")
        named = [
            f"{self._label(link.cable.a)} to {self._label(link.cable.b)} ({link.rate} among {link.usual_rate})"
            for link in self.slow_links
        ]
        return [f"{subject} peers: {first_few(named, 2)}"]

    def _load_remarks(self) -> list[str]:
        if (found := self.imbalance) is None:
            return []
        rate = "".join(f" at {link.rate}" for link in self.slow_links if found.sender in (link.cable.a, link.cable.b))
        idle = f", and {found.idle_cables:,} of the {found.cables:,} cables between switches lie idle"
        return [
            f"the busiest link, from {self._label(found.sender)}, carries {counted(found.routes, 'route')}{rate},"
            f" which is {found.factor:,.1f} times the load that the cabling calls for{idle * bool(found.idle_cables)};"
            " try the engine dfsssp, or ftree on a fat-tree"
        ]

    def assert_sound(self) -> None:
        if not self.sound:
            raise UnsoundError("\n".join(["the routes are not sound:", *self.problems, *self.causes]))

    def to_json(self) -> dict[str, Any]:
        fabric = self.fabric
        return {
            "sound": self.sound,
            "compute_unharmed": self.compute_unharmed,
            "host_ports": self.host_ports,
            "unreachable_pairs": self.unreachable_pairs,
            "unknown_pairs": self.unknown_pairs,
            "looping_pairs": self.looping_pairs,
            "unreachable_switches": self.unreachable_switches,
            "unknown_switches": self.unknown_switches,
            "credit_loop": self.credit_loop
            and [self._link_json(c.sender, c.receiver, lane=c.lane) for c in self.credit_loop],
            "lanes": self.lanes,
            "adaptive_switches": self.adaptive_switches,
            "mean_hops": round(self.mean_hops, 4),
            "max_hops": self.max_hops,
            "detours": self.detours,
            "detour_examples": [
                {**path.to_json(fabric), "fewest_hops": fewest} for path, fewest in self.detour_examples
            ],
            "max_channel_routes": self.max_channel_routes,
            "busiest_channels": [
                self._link_json(end, fabric.cable(end).b, routes=routes)
                for end, routes in self.load.busiest(_BUSIEST_IN_JSON)
            ],
            "slow_links": [link.to_json(fabric) for link in self.slow_links],
            "stray_entries": self.stray_entries,
            "looping_entries": self.looping_entries,
            "failed_paths": [
                {
                    "outcome": failure.outcome.key,
                    "to": "switches" if failure.to_switches else "hosts",
                    "way_back": failure.is_way_back,
                    "count": failure.count,
                    "examples": [path.to_json(fabric) for path in failure.examples],
                }
                for failure in self.failures
            ],
            "partitions": self.access and self.access.to_json(),
            "multicast": self.multicast and self.multicast.to_json(),
            "path_service": self.path_service and self.path_service.to_json(),
            "problems": self.problems,
            "causes": self.causes,
        }

    @functools.cached_property
    def _labels(self) -> dict[int, str]:
        return distinct_labels(self.fabric.nodes.values())

    def _label(self, end: End) -> str:
        return f"{self._labels[end.guid]}:{end.port}"

    def _link_json(self, sender: End, receiver: End, **figures: int) -> dict[str, Any]:
        return {"from": end_json(self.fabric, sender), "to": end_json(self.fabric, receiver), **figures}

    def _count(self, outcome: Outcome, *, to_switches: bool) -> int:
        return sum(f.count for f in self.failures if f.outcome is outcome and f.to_switches == to_switches)

    def _describe(self, failure: Failure) -> str:
        nouns = ("route to a switch", "routes to switches") if failure.to_switches else ("host pair", "host pairs")
        if failure.is_way_back:
            nouns = ("route from a switch back to a host", "routes from switches back to hosts")
        state = "unknown" if failure.outcome is Outcome.UNKNOWN else f"unreachable ({_CAUSES[failure.outcome]})"
        path = failure.examples[0]
        ends = f"{self._label(path.source)} to {self._label(path.destination)}"
        return f"{counted(failure.count, *nouns)} {state}, such as {ends}: {path.problem}"

    def _lid_remarks(self) -> list[str]:
        remarks = []
        if self.ports_without_lid:
            first = self._label(self.ports_without_lid[0])
            remarks.append(f"{counted(len(self.ports_without_lid), 'port')} with no LID, such as {first}")
        if self.shared_lids:
            lid, ends = next(iter(self.shared_lids.items()))
            holders = " and ".join(map(self._label, ends[:2]))
            remarks.append(f"{counted(len(self.shared_lids), 'LID')} shared, such as LID {lid} by {holders}")
        return remarks

    def __repr__(self) -> str:
        return f"<Verdict: {'; '.join(self.problems) or 'sound'}>"


def wiring_of(verdict: Verdict) -> Wiring:
    """The cabling that a verdict was reached on, so that other measures of the same fabric need not number it again."""
    return verdict._wiring or Wiring(verdict.fabric)
