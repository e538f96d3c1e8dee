"""The cables that are slower or narrower than their peers.

A host's cable is compared with those of the other hosts on its switch, and with those of similar hosts elsewhere. A
cable between switches is compared with the others of its tier (the cables between the same two heights), both at each
of its ends and in the whole fabric, so a tier that is slower by design is no fault.
"""

import collections
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from emu.base.enums import Speed
from emu.fabric.model import Cable, End, Fabric
from emu.fabric.names import without_digits
from emu.verify.paths import end_json
from emu.verify.wiring import NOWHERE, Wiring

_Rate: TypeAlias = tuple[int, int, Speed]
"""Mbit/s, width and speed, so that the better compares as greater."""


class SlowLink(NamedTuple):
    cable: Cable
    """Its first end is the one nearer the hosts."""
    usual_width: int
    usual_speed: Speed

    @property
    def rate(self) -> str:
        return f"{self.cable.width}x {self.cable.speed.name}"

    @property
    def usual_rate(self) -> str:
        return f"{self.usual_width}x {self.usual_speed.name}"

    def to_json(self, fabric: Fabric) -> dict[str, Any]:
        return {
            "from": end_json(fabric, self.cable.a),
            "to": end_json(fabric, self.cable.b),
            "width": self.cable.width,
            "speed": self.cable.speed.name,
            "usual_width": self.usual_width,
            "usual_speed": self.usual_speed.name,
        }


def slow_links(wiring: Wiring) -> list[SlowLink]:
    """The slow cables, starting with those that are furthest behind their peers."""
    if wiring.has_one_rate:
        return []
    behind: dict[End, _Rate] = {}
    for peers in _peer_groups(wiring):
        rates = [_rate(wiring.fabric, end) for end in peers]
        tally = collections.Counter(rates)
        if len(tally) < 2:
            continue
        _, usual = max((count, rate) for rate, count in tally.items())
        for end, rate in zip(peers, rates, strict=True):
            if rate < usual:
                behind[end] = max(usual, behind.get(end, usual))
    found = [SlowLink(wiring.fabric.cable(end), *usual[1:]) for end, usual in sorted(behind.items())]
    return sorted(found, key=lambda link: link.cable.width * link.cable.speed / (link.usual_width * link.usual_speed))


def _peer_groups(wiring: Wiring) -> Iterator[list[End]]:
    """The groups of cables that should have one rate. A cable is given by its end that is nearer the hosts."""
    hosts: dict[int, list[End]] = collections.defaultdict(list)
    for end, home, compute in zip(wiring.hosts, wiring.home.tolist(), wiring.compute.tolist(), strict=True):
        if compute and home != NOWHERE:
            hosts[wiring.switch_guids[home]].append(end)
    yield from hosts.values()
    yield [ends[0] for ends in hosts.values() if len(ends) == 1]
    yield from _host_families(wiring.fabric, hosts)
    trunks: dict[Hashable, list[End]] = collections.defaultdict(list)
    heights = dict(zip(wiring.switch_guids, wiring.heights.tolist(), strict=True))
    for guid, height in heights.items():
        for port, (peer, _, _, _) in wiring.fabric.nodes[guid].links.items():
            # This leaves out a cable back into its own switch, which no route takes.
            if peer in heights and (height, guid) < (heights[peer], peer):
                end = End(guid, port)
                tier = height, heights[peer]
                for group in (tier, (tier, guid), (tier, peer)):
                    trunks[group].append(end)
    yield from trunks.values()


def _host_families(fabric: Fabric, by_switch: Mapping[int, list[End]]) -> Iterator[list[End]]:
    """The cables of each family of hosts of which two thirds have one rate. This finds a switch of only slow hosts.

    A family has one model of adapter, one model of switch, and machine names that differ only in their digits, which
    keeps storage apart. A switch without any cable at the usual rate is an older part of the fabric, and is left out.
    """
    families: dict[Hashable, dict[End, _Rate]] = collections.defaultdict(dict)
    """Each host of a family comes with the rate of its switch's fastest cable."""
    for guid, ends in by_switch.items():
        switch = fabric.nodes[guid]
        fastest = max(_rate(fabric, (guid, port)) for port in switch.links)
        for end in ends:
            host = fabric.nodes[end.guid]
            families[host.device_id, switch.device_id, without_digits(host.machine)][end] = fastest
    for family in families.values():
        [(usual, count)] = collections.Counter(_rate(fabric, end) for end in family).most_common(1)
        if 3 * count >= 2 * len(family):
            yield [end for end, fastest in family.items() if fastest >= usual]


def _rate(fabric: Fabric, end: tuple[int, int]) -> _Rate:
    _, _, width, speed = fabric.nodes[end[0]].links[end[1]]
    return width * speed, width, speed
