"""The one numbering of a fabric's cabling, on which every engine works with numpy.

- The *switches* count from 0.
- A *channel* is one direction of a cable between two switches. The channels count from 0, by switch and then by port.
- A *slot* is a channel's index among the channels that leave its switch. Slots are like port numbers, without the gaps.
- A *turn* is a channel and the one that a packet takes next. The turns that routes take are the edges of the channel
  dependency graph (CDG), and a cycle in that graph is a credit loop.
- A *tree* is the channel that each switch takes towards one destination. (`shapes.tree.Tree` is a fat-tree.)
- A destination's *home* is the switch that it is cabled to, or the switch itself.
- A *trunk* is a cable between two switches.

"By [switch, port]" describes an array by its indices.
"""

import contextlib
import contextvars
import copy
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from emu.base.limits import NO_ROUTE
from emu.fabric.hops import all_hops
from emu.fabric.lids import lids_of, lmcs_of
from emu.fabric.model import End, Fabric, Link, Node, distinct_labels, guid_order
from emu.fabric.parts import lost_ports
from emu.fabric.tables import ByteArray, ServiceLevels, Tables, lid_count

Counts: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.intp]
IntArray: TypeAlias = NDArray[np.int32]
T = TypeVar("T")

PORT_VALUES = 256
"""An array by [switch, port] has this many columns, so that any LFT entry can index it."""
UNREACHABLE = 0x3FFF
"""The hop count between switches that no path joins. Twice this still fits an int16."""

_OF_CHANNELS = ("peers", "neighbours", "hops", "labels", "capacities")
"""The cached properties that a copy of a Topology must work out again after any loss."""
_OF_HOSTS = ("host_lids", "homes", "has_hosts", "is_compute_host", "compute_counts", "delivers")
"""The cached properties that a copy must work out again when its list of hosts differs."""
_SHARED = contextvars.ContextVar[dict[Hashable, tuple[object, Any]] | None]("shared", default=None)


class HostPort(NamedTuple):
    switch: int
    switch_port: int
    guid: int
    lid: int
    node: Node


class Topology:
    """The switches, channels and hosts of a fabric, as arrays.

    The switches are numbered in the order given, and nothing else here depends on the order of discovery.

    Two special channel numbers follow the real ones: a tree has `arrived` at the destination's own switch, and
    `missing` where an LFT entry leads to no other switch. Arrays by channel have room for both, and `[:-2]` leaves them
    out. A cable from a switch to itself has no channel.
    """

    def __init__(self, fabric: Fabric, switches: Sequence[Node]) -> None:
        self.fabric = fabric
        self.switches = list(switches)
        self.index = index = {switch.guid: at for at, switch in enumerate(self.switches)}
        """Each switch's number, by GUID."""
        self.switch_lids = np.array([switch.address(0).lid for switch in self.switches], np.int32)
        self.ports_to: list[dict[int, list[int]]] = []
        """By [switch][neighbour], the ports that lead there, lowest first."""
        self.hosts: list[HostPort] = []
        """The ports of hosts, in the order of their switches and then of the switches' ports."""
        self.lmcs: dict[int, int] = {}
        """The LMC by port GUID. It is empty except in the result of `with_every_lid`."""
        channels: list[int] = []
        for at, switch in enumerate(self.switches):
            ports_to: dict[int, list[int]] = {}
            for port, (peer_guid, peer_port, _, _) in sorted(switch.links.items()):
                if (peer := index.get(peer_guid)) is None:
                    if not (node := fabric.nodes[peer_guid]).is_switch:
                        guid, lid, _ = node.address(peer_port)
                        self.hosts.append(HostPort(at, port, guid, lid, node))
                elif peer != at:
                    ports_to.setdefault(peer, []).append(port)
                    channels += at, port, peer, peer_port
            self.ports_to.append(ports_to)
        self._number_channels(np.array(channels, np.intp).reshape(-1, 4))

    @classmethod
    def in_list_order(cls, fabric: Fabric) -> "Topology":
        """Number the switches as the manager lists them, for engines whose result follows the order of discovery."""
        return cls(fabric, fabric.switches)

    @classmethod
    def in_guid_order(cls, fabric: Fabric, earlier: "Topology | None" = None) -> "Topology":
        """Number the switches by GUID. If the fabric has only lost cables since `earlier`, `earlier` is reused."""

        def topology() -> Topology:
            left = earlier and earlier._after_loss(fabric)
            return left or cls(fabric, sorted(fabric.switches, key=lambda switch: guid_order(switch.guid)))

        return shared(fabric, "in GUID order", topology)

    @classmethod
    def in_row_order(cls, fabric: Fabric, tables: Tables, earlier: "Topology | None" = None) -> "Topology":
        """Number the switches as the rows of these tables. `earlier` is reused as in `in_guid_order`."""
        left = earlier._after_loss(fabric) if earlier and earlier.index == tables.rows else None
        return left or cls(fabric, [fabric.nodes[guid] for guid in sorted(tables.rows, key=tables.rows.__getitem__)])

    def with_every_lid(self) -> "Topology":
        """The same topology, in which `hosts` lists a port once for each of its LIDs."""
        if not (lmcs := lmcs_of(self.fabric)):
            return self
        every = self._copy(forgetting=_OF_HOSTS)
        every.lmcs = lmcs
        # XOR gives the LIDs that a port answers to, even if its base LID is not aligned.
        every.hosts = [
            host._replace(lid=host.lid ^ offset) for host in self.hosts for offset in range(1 << lmcs.get(host.guid, 0))
        ]
        return every

    def __len__(self) -> int:
        return len(self.switches)

    def _number_channels(self, channels: Indices) -> None:
        """Each row of `channels` holds a switch, its port, the switch behind that, and the port there."""
        self._channels = channels
        senders, ports, receivers, entry_ports = channels.T
        self.channel_count = self.arrived = len(channels)
        self.missing = self.channel_count + 1
        self.senders: Indices = np.append(senders, [0, 0])
        """By channel, the switch that it leaves."""
        self.receivers: Indices = np.append(receivers, [0, 0])
        """By channel, the switch that it enters."""
        self.ports: ByteArray = np.append(ports, [NO_ROUTE, NO_ROUTE]).astype(np.uint8)
        """By channel, the port by which it leaves."""
        self.channel_at: Indices = np.full((len(self), PORT_VALUES), self.missing)
        """By [switch, port], the channel that leaves there, or `missing`."""
        self.channel_at[senders, ports] = np.arange(self.channel_count)
        self.reverse: Indices = np.append(self.channel_at[receivers, entry_ports], [self.arrived, self.missing])
        """By channel, the other direction of its cable."""
        self.exit_slots: Indices = np.append(np.arange(len(senders)) - senders.searchsorted(senders), [0, 0])
        """By channel, its slot at the switch that it leaves."""
        self.entry_slots: Indices = self.exit_slots[self.reverse]
        """By channel, the slot of its cable at the switch that it enters."""
        self.width = int(self.exit_slots.max()) + 1
        """The most slots that any switch has."""
        self.leaving: Indices = np.full((len(self), self.width), self.missing)
        """By [switch, slot], the channel that leaves the switch, or `missing` in an empty slot."""
        self.leaving[senders, self.exit_slots[:-2]] = np.arange(self.channel_count)
        self.entering: Indices = self.reverse[self.leaving]
        """By [switch, slot], the channel that enters the switch over the same cable."""
        self.turn_count = (self.missing + 1) * self.width
        """The length of an array by turn. See `turn`."""

    def _copy(self, forgetting: Sequence[str]) -> "Topology":
        other = copy.copy(self)
        for name in forgetting:
            vars(other).pop(name, None)
        return other

    def _after_loss(self, fabric: Fabric) -> "Topology | None":
        """This topology without the cables and hosts that are gone, or None if anything else has changed.

        What the loss does not touch (`index`, `hosts`, rows of `ports_to`) stays the same object, so that healing can
        find the changes by comparing with `is`.
        """
        lost = ports_lost(self.fabric, fabric)
        if lost is None or self.lmcs or not self.index.keys() <= fabric.nodes.keys():
            return None
        ends = {(self.index[guid], port) for guid, port in lost if guid in self.index}
        trunks = [end for end in ends if self.channel_at[end] != self.missing]
        unplugged = [end for end in lost if end.guid not in self.index]
        left = self._copy(forgetting=(*_OF_CHANNELS, *(_OF_HOSTS if unplugged else ())))
        left.fabric = fabric
        left.switches = [fabric.nodes[guid] for guid in self.index]
        if trunks:
            left._number_channels(np.delete(self._channels, [self.channel_at[end] for end in trunks], axis=0))
            left.ports_to = self.ports_to.copy()
            for at, _ in trunks:
                left.ports_to[at] = {}
                for channel in left.leaving[at][left.leaving[at] != left.missing]:
                    left.ports_to[at].setdefault(int(left.receivers[channel]), []).append(int(left.ports[channel]))
        if unplugged:
            losers = {end.guid for end in unplugged}
            left.hosts = [
                host._replace(node=fabric.nodes[host.node.guid]) if host.node.guid in losers else host
                for host in self.hosts
                if (host.switch, host.switch_port) not in ends
            ]
            left.lids = self.lids.copy()
            for guid, port in unplugged:
                left.lids.pop(self.fabric.nodes[guid].address(port).guid, None)
        return left

    @functools.cached_property
    def peers(self) -> IntArray:
        """The switch behind [switch, port], or -1."""
        peers = np.full(self.channel_at.shape, -1, np.int32)
        peers[self.senders[:-2], self.ports[:-2]] = self.receivers[:-2]
        return peers

    @functools.cached_property
    def neighbours(self) -> Indices:
        """The switch behind [slot, switch]. An empty slot leads back to its own switch."""
        behind = np.where(self.leaving == self.missing, np.arange(len(self))[:, None], self.receivers[self.leaving])
        return np.ascontiguousarray(behind.T)

    @functools.cached_property
    def hops(self) -> NDArray[np.int16]:
        """The fewest cables between each two switches."""
        return all_hops(self.neighbours, np.int16(UNREACHABLE))

    @functools.cached_property
    def labels(self) -> list[str]:
        """Names that tell the switches apart."""
        return list(distinct_labels(self.switches).values())

    @functools.cached_property
    def capacities(self) -> NDArray[np.float64] | None:
        """By channel, how many flows it carries at full speed. It is None if all channels have one rate.

        Full speed is the rate of the median host, or of the fastest channel if that is less.
        """
        if len(rates := trunk_rates(self.fabric)) < 2:
            return None
        full_speed = max(rates)
        if host_rates := sorted(rate_of(self.switches[host.switch].links[host.switch_port]) for host in self.hosts):
            full_speed = min(full_speed, host_rates[len(host_rates) // 2])
        return np.array([*(rate_of(self.link_of(channel)) / full_speed for channel in range(self.channel_count)), 1, 1])

    @functools.cached_property
    def lids(self) -> dict[int, int]:
        """The base LID by port GUID."""
        return lids_of(self.fabric)

    @functools.cached_property
    def host_lids(self) -> Indices:
        return np.array([host.lid for host in self.hosts], np.intp)

    @functools.cached_property
    def homes(self) -> Indices:
        """The switch of each host."""
        return np.array([host.switch for host in self.hosts], np.intp)

    @functools.cached_property
    def has_hosts(self) -> Flags:
        return np.bincount(self.homes, minlength=len(self)) > 0

    @functools.cached_property
    def is_compute_host(self) -> Flags:
        """For each host, whether its routes count as load. All do except those of SHARP aggregation nodes."""
        return np.array([not host.node.is_aggregation_node for host in self.hosts], np.bool_)

    @functools.cached_property
    def compute_counts(self) -> Counts:
        """The number of compute hosts on each switch."""
        return np.bincount(self.homes[self.is_compute_host], minlength=len(self)).astype(np.int64)

    @functools.cached_property
    def delivers(self) -> Flags:
        """By [switch, port], whether the port leads to a host or to the switch itself."""
        delivers = np.zeros(self.channel_at.shape, np.bool_)
        delivers[:, 0] = delivers[self.homes, np.array([host.switch_port for host in self.hosts], np.intp)] = True
        return delivers

    @property
    def channel_ends(self) -> tuple[Indices, Indices]:
        """The senders and the receivers of the real channels."""
        return self.senders[:-2], self.receivers[:-2]

    def channels_without(self, pairs: Iterable[tuple[int, int]]) -> Flags:
        """By channel, whether it is a real one that joins none of these pairs of switches."""
        is_left = np.arange(self.missing + 1) < self.channel_count
        for one, other in pairs:
            channels = self.channel_at[one, self.ports_to[one][other]]
            is_left[channels] = is_left[self.reverse[channels]] = False
        return is_left

    def link_of(self, channel: int) -> Link:
        return self.switches[int(self.senders[channel])].links[int(self.ports[channel])]

    def end_of(self, channel: int) -> End:
        """The port by which a channel leaves."""
        return End(self.switches[self.senders[channel]].guid, int(self.ports[channel]))

    def turn(self, first: Indices, second: Indices) -> Indices:
        """The numbers of the turns from `first` to `second`: flat indices by [second channel, entry slot of first]."""
        turns: Indices = second * self.width + self.entry_slots.take(first)
        return turns

    def turn_ends(self, turns: Indices) -> tuple[Indices, Indices]:
        """The first and the second channel of each turn."""
        second, slot = np.divmod(turns, self.width)
        return self.entering.take(self.senders.take(second) * self.width + slot), second

    def zeros_by_turn(self) -> Counts:
        return np.zeros(self.turn_count, np.int64)

    def trees(self, ports: ByteArray, homes: Indices) -> IntArray:
        """Convert LFT entries by [switch, destination] into channels by [destination, switch]."""
        trees = self.channel_at.astype(np.int32)[np.arange(len(self)), np.ascontiguousarray(ports.T)]
        trees[np.arange(len(trees)), homes] = self.arrived
        return trees

    def trees_to_hosts(self, ports: ByteArray) -> IntArray:
        """The tree to each host, from entries by [switch, LID]."""
        return self.trees(ports[:, self.host_lids], self.homes)

    def trees_to_switches(self, ports: ByteArray) -> IntArray:
        return self.trees(ports[:, self.switch_lids], np.arange(len(self)))

    def write_trees(self, trees: IntArray, ports: ByteArray) -> None:
        """Write the tree to each host into entries by [switch, LID]. The entry at a host's own switch stays."""
        ports[:, self.host_lids] = np.where(trees == self.arrived, ports[:, self.host_lids].T, self.ports.take(trees)).T

    def rows_in(self, tables: Tables) -> Indices:
        """The row that each switch has in these tables."""
        return np.array([tables.rows[guid] for guid in self.index], np.intp)

    def local_tables(self) -> Tables:
        """New tables in which each switch has entries only for itself and its own hosts."""
        ports = np.full((len(self), lid_count(self.lids, self.lmcs)), NO_ROUTE, np.uint8)
        ports[np.arange(len(self)), self.switch_lids] = 0
        ports[self.homes, self.host_lids] = [host.switch_port for host in self.hosts]
        tables = Tables(dict(self.index), ports, self.lids.copy(), lmcs=dict(self.lmcs))
        for at, switch in enumerate(self.switches) if self.lmcs else ():
            ports[at, tables.lids_at(switch.address(0).guid)] = 0
        return tables

    def service_levels(self, levels: ByteArray) -> ServiceLevels:
        """Make ServiceLevels from the SLs by [source switch, destination LID]. All ports of a switch share its row."""
        rows = {switch.address(0).guid: at for at, switch in enumerate(self.switches)}
        return ServiceLevels(rows | {host.guid: host.switch for host in self.hosts}, levels)

    def levels_to_hosts(self, levels: ByteArray, lid_count: int) -> ServiceLevels:
        """Like `service_levels`, from the SLs by [destination host, source switch]."""
        by_lid = np.zeros((len(self), lid_count), np.uint8)
        by_lid[:, self.host_lids] = levels.T
        return self.service_levels(by_lid)


def rate_of(link: Link) -> int:
    """The data rate in Mbit/s."""
    return link.width * link.speed


def trunk_rates(fabric: Fabric) -> set[int]:
    """The rates, in Mbit/s, that occur among the trunks, which are the cables between switches."""

    def rates() -> set[int]:
        switches = {switch.guid: switch.links.values() for switch in fabric.switches}
        return {
            width * speed
            for guid, links in switches.items()
            for peer, _, width, speed in links
            if peer in switches and peer != guid
        }

    return shared(fabric, "trunk rates", rates)


def ports_lost(before: Fabric, after: Fabric) -> list[End] | None:
    """The ports whose cables are gone, or None if anything else has changed."""
    # The result holds `before`, to keep its id from being reused.
    return shared(after, ("ports lost since", id(before)), lambda: (before, lost_ports(before, after)))[1]


@contextlib.contextmanager
def sharing() -> Iterator[None]:
    """Let the engines that route one fabric share their analyses. No fabric may change inside this block."""
    token = _SHARED.set({})
    try:
        yield
    finally:
        _SHARED.reset(token)


def shared(subject: object, question: Hashable, answer: Callable[[], T]) -> T:
    """Call `answer`, but within `sharing` only once for each subject and question.

    Callers must not change the result.
    """
    if (results := _SHARED.get()) is None:
        return answer()
    key = (id(subject), question)
    if key not in results:
        results[key] = (subject, answer())  # Holding the subject keeps its id from being reused.
    result: T = results[key][1]
    return result
