"""The cables that are slower or narrower than their peers.

A host's cable is held against those of the other hosts on its switch. A cable between switches is held against the
others of its tier, both at each of its ends and in the whole fabric, so a tier that is slower by design is no fault.
"""

import collections
from collections.abc import Hashable
from typing import Any, NamedTuple, TypeAlias

from emu.base.enums import Speed
from emu.fabric.model import Cable, End, Fabric
from emu.verify.paths import end_json
from emu.verify.wiring import Wiring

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
    """The furthest behind their peers first."""
    if len({link[2:] for switch in wiring.fabric.switches for link in switch.links.values()}) < 2:
        return []
    circles = _circles(wiring)
    tallies: dict[Hashable, collections.Counter[_Rate]] = collections.defaultdict(collections.Counter)
    for cable, own in circles.items():
        for circle in own:
            tallies[circle][_rate(cable)] += 1
    usual = {circle: max((count, rate) for rate, count in tally.items())[1] for circle, tally in tallies.items()}
    found = []
    for cable, own in circles.items():
        if (best := max(usual[circle] for circle in own)) > _rate(cable):
            found.append((_rate(cable)[0] / best[0], cable.a, SlowLink(cable, *best[1:])))
    return [link for *_, link in sorted(found)]


def _circles(wiring: Wiring) -> dict[Cable, set[Hashable]]:
    """For each cable, the keys of the groups of peers that it belongs to."""
    nodes, heights = wiring.fabric.nodes, dict(zip(wiring.switch_guids, wiring.heights.tolist(), strict=True))
    hosts = {end for end, compute in zip(wiring.hosts, wiring.compute, strict=True) if compute}
    hosts_at = collections.Counter(nodes[guid].links[port].peer_guid for guid, port in hosts)
    circles: dict[Cable, set[Hashable]] = {}
    for guid, height in heights.items():
        for port, link in nodes[guid].links.items():
            here, there = End(guid, port), End(*link[:2])
            cable = Cable(there, here, *link[2:])
            if there in hosts:
                circles[cable] = {("hosts", guid if hosts_at[guid] > 1 else "alone")}
            elif there.guid in heights and (heights[there.guid], there) < (height, here):
                tier = heights[there.guid], height
                circles[cable] = {tier, (tier, guid), (tier, there.guid)}
    return circles


def _rate(cable: Cable) -> _Rate:
    return cable.width * cable.speed, cable.width, cable.speed
