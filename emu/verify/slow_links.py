"""The cables that are slower or narrower than their peers.

A host's cable is held against those of the other hosts on its switch, and against those of like hosts elsewhere. A
cable between switches is held against the others of its tier, both at each of its ends and in the whole fabric, so a
tier that is slower by design is no fault.
"""

import collections
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from emu.base.enums import Speed
from emu.fabric.model import Cable, End, Fabric
from emu.fabric.names import without_digits
from emu.verify.paths import end_json
from emu.verify.wiring import NOWHERE, Wiring

_Rate: TypeAlias = tuple[int, int, Speed]
"""Mbit/s, width and speed, so that the better compares as greater."""


class _HostCable(NamedTuple):
    end: tuple[int, int]
    rate: _Rate
    fastest_on_switch: _Rate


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
    """The furthest behind their peers first."""
    if wiring.has_one_rate:
        return []
    behind: dict[End, _Rate] = {}
    nodes = wiring.fabric.nodes
    for peers in _circles(wiring):
        tally = collections.Counter(nodes[guid].links[port][2:] for guid, port in peers)
        if len(tally) > 1:
            usual = max((count, _rate(*rate)) for rate, count in tally.items())[1]
            for guid, port in peers:
                if _rate(*nodes[guid].links[port][2:]) < usual:
                    behind[End(guid, port)] = max(usual, behind.get(End(guid, port), usual))
    found = [SlowLink(wiring.fabric.cable(end), *usual[1:]) for end, usual in sorted(behind.items())]
    return sorted(found, key=lambda link: link.cable.width * link.cable.speed / (link.usual_width * link.usual_speed))


def _circles(wiring: Wiring) -> Iterator[list[tuple[int, int]]]:
    """The groups of peers. A cable is given by the GUID and port of its end that is nearer the hosts."""
    hosts: dict[int, list[tuple[int, int]]] = collections.defaultdict(list)
    for end, home, compute in zip(wiring.hosts, wiring.home.tolist(), wiring.compute.tolist(), strict=True):
        if compute and home != NOWHERE:
            hosts[home].append(end)
    yield from hosts.values()
    yield [ends[0] for ends in hosts.values() if len(ends) == 1]
    yield from _like_hosts(wiring.fabric, hosts.values())
    trunks: dict[Hashable, list[tuple[int, int]]] = collections.defaultdict(list)
    heights = dict(zip(wiring.switch_guids, wiring.heights.tolist(), strict=True))
    for guid, height in heights.items():
        for port, (peer, _, _, _) in wiring.fabric.nodes[guid].links.items():
            if peer in heights and (height, guid) < (
                heights[peer],
                peer,
            ):  # no route takes a cable back into its switch
                tier = height, heights[peer]
                for circle in {tier, (tier, guid), (tier, peer)}:
                    trunks[circle].append((guid, port))
    yield from trunks.values()


def _like_hosts(fabric: Fabric, by_switch: Iterable[list[tuple[int, int]]]) -> Iterator[list[tuple[int, int]]]:
    """The cables of each family of hosts in which two thirds agree. These show a switch whose hosts are all slow.

    A family has one model of adapter, one model of switch, and machine names that differ only in their digits, which
    keeps storage apart. A switch without any cable at the usual rate is an older part of the fabric, and is left out.
    """
    families: dict[Hashable, list[_HostCable]] = collections.defaultdict(list)
    for ends in by_switch:
        first_guid, first_port = ends[0]
        switch = fabric.nodes[fabric.nodes[first_guid].links[first_port].peer_guid]
        fastest = max(_rate(*link[2:]) for link in switch.links.values())
        for guid, port in ends:
            host = fabric.nodes[guid]
            family = host.device_id, switch.device_id, without_digits(host.machine)
            families[family].append(_HostCable((guid, port), _rate(*host.links[port][2:]), fastest))
    for cables in families.values():
        [(usual, count)] = collections.Counter(cable.rate for cable in cables).most_common(1)
        if 3 * count >= 2 * len(cables):
            yield [cable.end for cable in cables if cable.fastest_on_switch >= usual]


def _rate(width: int, speed: Speed) -> _Rate:
    return width * speed, width, speed
