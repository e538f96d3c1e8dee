"""Why two runs on one fabric differ: in their orders, their tables, their service levels and their lanes."""

import itertools
from typing import Any

import attrs
import numpy as np

from emu.base.errors import UsageError
from emu.base.text import counted
from emu.fabric.model import End, Fabric, Node
from emu.fabric.tables import Tables
from emu.routing.contract import Routing, TooManyLanesError
from emu.routing.lanes.blame import Blame, first_past
from emu.scenario.result import Result
from emu.verify.changes import GroupKeys, entries_differing, group_text, levels_differing

SCHEMA = 1
_ORDINALS = ("first", "second")


@attrs.frozen(eq=False, kw_only=True)
class Explanation:
    """How two runs differ. Each tuple has the first run's value and the second's. `str()` gives all in sentences."""

    fabric: Fabric = attrs.field(repr=False)
    parting_place: int | None
    """The first place in which the discovery orders differ, counted from 1."""
    parting_switches: tuple[int | None, int | None]
    """The GUIDs of the switches in that place."""
    entries_differing: int
    levels_differing: int
    """The ordered pairs of host ports whose SLs differ."""
    examples: list[str]
    """An entry and an SL that differ."""
    lanes: tuple[int, int]
    problems: tuple[list[str], list[str]]
    """Why a run is unsound."""
    blame: Blame | None
    """In the run that needs more lanes, the first pair of switches whose routes do not fit the other run's lanes."""

    @property
    def sentences(self) -> list[str]:
        names = ["nothing" if guid is None else self._name(guid) for guid in self.parting_switches]
        parting = (
            f"The orders part in place {self.parting_place}: the first run found {names[0]}, the second {names[1]}."
        )
        differing = counted(self.entries_differing, "table entry", "table entries")
        return [
            parting if self.parting_place else "The switches were found in the same order.",
            f"The routings differ in {differing}, and in the SLs of {counted(self.levels_differing, 'host pair')}.",
            *self.examples,
            *self._about_lanes(),
            *(f"The {nth} run is unsound: {own[0]}" for nth, own in zip(_ORDINALS, self.problems, strict=True) if own),
        ]

    def to_json(self) -> dict[str, Any]:
        blame = self.blame and {
            "switches": [f"{guid:#018x}" for guid in self.blame.switches],
            "cycles": [[f"{guid:#018x}" for guid in cycle] for cycle in self.blame.cycles],
        }
        return {
            "schema": SCHEMA,
            "parting_place": self.parting_place,
            "parting_switches": [guid and f"{guid:#018x}" for guid in self.parting_switches],
            "entries_differing": self.entries_differing,
            "levels_differing": self.levels_differing,
            "lanes": list(self.lanes),
            "blame": blame,
            "sentences": self.sentences,
        }

    def __str__(self) -> str:
        return "\n".join(self.sentences)

    def _about_lanes(self) -> list[str]:
        fewer, more = sorted(self.lanes)
        if fewer == more:
            return [f"Both need {counted(more, 'lane')}."]
        text = f"The {_ORDINALS[self.lanes.index(more)]} run needs {more} lanes, and the other {fewer}."
        if self.blame is None:
            return [f"{text} No pair forces that: taken in turn, its routes fit {counted(fewer, 'lane')}."]
        pair = " and ".join(map(self._name, self.blame.switches))
        lanes_by_loop: dict[str, list[str]] = {}
        for lane, cycle in enumerate(self.blame.cycles):
            lanes_by_loop.setdefault(" -> ".join(map(self._name, (*cycle, cycle[0]))), []).append(str(lane))
        return [
            f"{text} Taken in the order of its switch list, the first pair that fits no lane below {fewer} is {pair}.",
            *(f"On lane {' or '.join(own)} it would close the cycle {loop}." for loop, own in lanes_by_loop.items()),
        ]

    def _name(self, guid: int) -> str:
        return self.fabric.nodes[guid].label


def explain(first: Result, second: Result) -> Explanation:
    """Say where two runs' discovery orders part, and how their routings differ.

    A run that exceeded the lanes is taken with the routes that it would have installed.
    """
    one, other = routings = [_routing_of(result, nth) for result, nth in zip((first, second), _ORDINALS, strict=True)]
    if one.fabric.nodes.keys() != other.fabric.nodes.keys():
        raise UsageError("the two runs did not find the same nodes; `diff` compares fabrics")
    orders = enumerate(itertools.zip_longest(first.discovery_order, second.discovery_order), 1)
    place, switches = next(((at, pair) for at, pair in orders if pair[0] != pair[1]), (None, (None, None)))
    fabric = one.fabric
    lanes = (first.lanes_needed, second.lanes_needed)
    entries = entries_differing(fabric, one.tables, other.tables)
    levels = levels_differing(fabric, one.tables, other.tables)
    examples = [_entry_example(fabric, one.tables, other.tables)] if entries else []
    examples += [_level_example(fabric, one.tables, other.tables)] if levels else []
    return Explanation(
        fabric=fabric,
        parting_place=place,
        parting_switches=switches,
        entries_differing=entries,
        levels_differing=levels,
        examples=list(filter(None, examples)),
        lanes=lanes,
        problems=(_problems_of(first), _problems_of(second)),
        blame=first_past(routings[lanes.index(max(lanes))], min(lanes)) if lanes[0] != lanes[1] else None,
    )


def _routing_of(result: Result, nth: str) -> Routing:
    if not isinstance(result, Result):
        raise UsageError(f"two results of runs are explained, and the {nth} is a {type(result).__name__}")
    if (routing := intended_routing(result)) is None:
        raise UsageError(f"the {nth} run has no routing: {result.routing_error}")
    return routing


def intended_routing(result: Result) -> Routing | None:
    """The routing that was installed, or would have been if there were enough lanes. None if the engine gave none."""
    if isinstance(result.routing_error, TooManyLanesError):
        return result.routing_error.routing
    return None if result.routing_error else Routing(result.fabric, result.tables, engine=result.engine)


def _problems_of(result: Result) -> list[str]:
    return [str(result.routing_error)] if result.routing_error else list(result.verdict.problems)


def _host_ports(fabric: Fabric, first: Tables, second: Tables) -> list[tuple[Node, int, int]]:
    """The node, the number and the GUID of each host port that has a LID in both routings."""
    ports = ((node, port, node.address(port).guid) for node, port in fabric.end_ports() if not node.is_switch)
    return [each for each in ports if each[2] in first.lids and each[2] in second.lids]


def _entry_example(fabric: Fabric, first: Tables, second: Tables) -> str:
    hosts = _host_ports(fabric, first, second)
    lids = [np.array([tables.lids[guid] for _, _, guid in hosts], np.intp) for tables in (first, second)]
    keys = GroupKeys(first, second)
    for switch in (each for each in fabric.switches if each.guid in first.rows and each.guid in second.rows):
        regrouped = keys.of_switch(0, switch.guid, lids[0]) != keys.of_switch(1, switch.guid, lids[1])
        for at in np.flatnonzero(regrouped)[:1]:
            host = fabric.label(End(hosts[at][0].guid, hosts[at][1]))
            one, other = (group_text(t, switch.guid, own[at]) for t, own in zip((first, second), lids, strict=True))
            return f"For example, {switch.label} has {one} for {host} in the first, and {other} in the second."
        a, b = (t.ports[t.rows[switch.guid]].take(own) for t, own in zip((first, second), lids, strict=True))
        for at in np.flatnonzero(a != b)[:1]:
            host = fabric.label(End(hosts[at][0].guid, hosts[at][1]))
            return (
                f"For example, {switch.label} sends to {host} by port {a[at]} in the first, and {b[at]} in the second."
            )
    return ""


def _level_example(fabric: Fabric, first: Tables, second: Tables) -> str:
    for (source, _, guid), (host, _, goal) in itertools.permutations(_host_ports(fabric, first, second), 2):
        if (a := first.level(guid, first.lids[goal])) != (b := second.level(guid, second.lids[goal])):
            return f"For example, {source.label} reaches {host.label} on SL {a} in the first, and SL {b} in the second."
    return ""
