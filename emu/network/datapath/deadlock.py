"""Telling a deadlock from congestion.

The search starts at a lane whose queue has not moved. It collects the frames that hold that lane's credits, the queues
in which those wait, and so on. It then drops each lane that could send if only the lanes already dropped were to empty,
until there is none. What is left can never move, and each strongly connected part of it is reported by a short cycle.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import attrs

from emu.fabric.labels import distinct_labels
from emu.fabric.model import End
from emu.network.datapath.links import Channel, Frame, Lane
from emu.network.devices.hardware import DevicePort

_Holdings: TypeAlias = dict[Lane, dict[Frame, list[Lane]]]
"""For each lane, the frames that have its credits, each with the queues at the far end that it or its copies are in."""


class BlockedLink(NamedTuple):
    sender: End
    receiver: End
    lane: int
    label: str


@attrs.frozen
class Deadlock:
    """The buffer behind each link is full of packets that wait for the next link, and the last for the first."""

    time_ns: int
    links: tuple[BlockedLink, ...]

    def to_json(self) -> dict[str, Any]:
        return {"time_ns": self.time_ns, "links": [link.label for link in self.links]}


def new_deadlocks(start: Lane, channels: Mapping[DevicePort, Channel], now_ns: int) -> list[Deadlock]:
    """Return the cycles that keep a lane from ever sending. Lanes are marked, so that each cycle is found once."""
    stuck = _only_stuck(_holdings_from(start, channels))
    if all(lane.deadlocked for lane in stuck):
        return []
    import networkx  # noqa: PLC0415 - it takes 130 ms

    lanes = list(stuck)
    numbers = {lane: number for number, lane in enumerate(lanes)}
    waits = ((lane, on) for lane in lanes for queues in stuck[lane].values() for on in queues)
    graph = networkx.DiGraph([(numbers[lane], numbers[on]) for lane, on in waits if on in stuck])
    found = []
    for component in sorted(sorted(part) for part in networkx.strongly_connected_components(graph)):
        if len(component) > 1 and not all(lanes[number].deadlocked for number in component):
            ways_back = networkx.single_source_shortest_path(graph, component[0])
            cycle = min((ways_back[last] for last in graph.pred[component[0]] if last in ways_back), key=len)
            labels = distinct_labels(port.device.node for port in channels)
            found.append(Deadlock(now_ns, tuple(_describe(lanes[number], labels) for number in cycle)))
    for lane in lanes:
        lane.deadlocked = True
    return found


def _holdings_from(start: Lane, channels: Mapping[DevicePort, Channel]) -> _Holdings:
    holdings: _Holdings = {start: {}}
    reached = [start]
    for lane in reached:
        outputs = [channels[port] for port in lane.channel.peer.device.ports.values() if port in channels]
        for onward in (each for channel in outputs for each in channel.lanes.values()):
            for waiting in onward.queue:
                frame = waiting.fork.frame if waiting.fork else waiting
                if frame.held_in is lane:
                    holdings[lane].setdefault(frame, []).append(onward)
                    if onward not in holdings:
                        holdings[onward] = {}
                        reached.append(onward)
    return holdings


def _only_stuck(holdings: _Holdings) -> _Holdings:
    """Drop each lane that could send once the lanes that are dropped have emptied."""

    def stuck_credits(lane: Lane) -> int:
        return sum(frame.credits for frame, queues in holdings[lane].items() if any(on in holdings for on in queues))

    while movable := [lane for lane in holdings if lane.capacity - stuck_credits(lane) >= lane.queue[0].credits]:
        for lane in movable:
            del holdings[lane]
    return holdings


def _describe(lane: Lane, labels: Mapping[int, str]) -> BlockedLink:
    sender = lane.channel.port
    label = f"{link_label(sender, labels)} lane {lane.number}"
    return BlockedLink(sender.end, lane.channel.peer.end, lane.number, label)


def link_label(sender: DevicePort, labels: Mapping[int, str]) -> str:
    """Name the link that leaves by a port. `labels` are the names of nodes, by GUID."""
    ends = [sender] if sender.peer is None else [sender, sender.peer]
    return " -> ".join(f"{labels.get(port.end.guid, port.device.node.label)}:{port.number}" for port in ends)
