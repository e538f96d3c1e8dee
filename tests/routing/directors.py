"""Fabrics of chassis switches, whose inner chips show as switches, cabled as sites do it.

`python -m tests.routing.directors FOLDER` writes those that the manual measures.
"""

import itertools
import sys
from pathlib import Path

from emu.base.enums import NodeKind
from emu.base.randomness import Stream
from emu.fabric.model import Fabric, Node
from emu.formats.fabrics import ibnetdiscover
from tests.routing.subnets import ready


class Site:
    """GUIDs are drawn at random, and cables take the lowest free ports."""

    def __init__(self, radix, seed=0):
        self.radix, self.stream, self.fabric = radix, Stream(seed, "site"), Fabric()
        self.trunks = []

    def switch(self, name):
        return self.fabric.add(Node(self.stream.bits(40) << 8, NodeKind.SWITCH, name, 2 * self.radix))

    def join(self, one, other, cables=1):
        for _ in range(cables):
            ends = [(node.guid, len(node.links) + 1) for node in (one, other)]
            self.fabric.connect(*ends)
            if one.is_switch and other.is_switch:
                self.trunks.append(ends[0])

    def hosts(self, switch, count):
        for _ in range(count):
            name = f"host-{len(self.fabric.nodes)}"
            self.join(self.fabric.add(Node(self.stream.bits(40) << 8, NodeKind.HOST, name, 1)), switch)

    def chassis(self, name, lines, spines, width=1):
        """Two levels of chips. Gives the line chips."""
        outer = [self.switch(f"{name}-line{at}") for at in range(lines)]
        for spine in [self.switch(f"{name}-spine{at}") for at in range(spines)]:
            for line in outer:
                self.join(line, spine, width)
        return outer

    def director(self, name, cards, width=1):
        """Three levels of chips: each line card is a small chassis. Gives the outer chips."""
        side = self.radix // 2 // width
        planes = [[self.switch(f"{name}-top{plane}.{at}") for at in range(side)] for plane in range(side)]
        outer = []
        for card in range(cards):
            chips = [self.switch(f"{name}-card{card}-out{at}") for at in range(side)]
            for plane, tops in enumerate(planes):
                inner = self.switch(f"{name}-card{card}-in{plane}")
                for peer in chips + tops:
                    self.join(inner, peer, width)
            outer += chips
        return outer

    def leaves(self, count, directors, *, hosts, uplinks, bundle=1, scattered=False):
        """Each leaf's bundles go to the directors in turn, each to the next line chip that has room, or to any."""
        leaves = [self.switch(f"leaf{at}") for at in range(count)]
        sockets = []
        for chips in directors:
            free = [chip for _ in range(self.radix // 2 // bundle) for chip in chips]
            if uplinks // bundle <= 2 * len(directors):
                free.sort(
                    key=lambda chip, chips=chips: chips.index(chip) // max(1, uplinks // bundle // len(directors))
                )
            used = free[: count * uplinks // bundle // len(directors) + 1]
            sockets.append(iter(self.stream.shuffled(used) if scattered else used))
        turns = itertools.cycle(sockets)
        for leaf in leaves:
            self.hosts(leaf, hosts)
            for _ in range(uplinks // bundle):
                self.join(leaf, next(next(turns)), bundle)
        return leaves

    def built(self, cut=0):
        for end in self.stream.sample(self.trunks, cut):
            self.fabric.disconnect(end)
        self.fabric.origin = self.fabric.end(self.fabric.hosts[0].guid)
        return ready(self.fabric)


def deep_directors(radix, cards, leaves, *, width=1, bundle=3, strays=(), cut=0, scattered=False, seed=0):
    """Leaves under two directors of three levels. `strays` counts the hosts on spare line chips of each in turn."""
    site = Site(radix, seed)
    directors = [site.director(f"d{at}", cards, width) for at in range(2)]
    site.leaves(leaves, directors, hosts=radix // 2, uplinks=radix // 2, bundle=bundle, scattered=scattered)
    for at, count in enumerate(strays):
        site.hosts(directors[at % 2][-1 - at // 2], count)
    return site.built(cut)


def flat_directors(radix, count, leaves, *, uplinks, strays=(), siblings=0, cut=0, scattered=False, seed=0):
    """Leaves under directors of two levels, with `siblings` cables between leaves."""
    site = Site(radix, seed)
    lines = -(-leaves * uplinks // count // (radix // 2)) + 1
    directors = [site.chassis(f"d{at}", lines + -(-len(strays) // count), radix // 2) for at in range(count)]
    edge = site.leaves(
        leaves, [chips[:lines] for chips in directors], hosts=radix - uplinks, uplinks=uplinks, scattered=scattered
    )
    for at, hosts in enumerate(strays):
        site.hosts(directors[at % count][lines + at // count], hosts)
    for at in range(siblings):
        site.join(edge[2 * at], edge[2 * at + 1])
    return site.built(cut)


def edge_chassis(radix, edges, lines, cores, *, spines, cut=0, seed=0):
    """Hosts on the line chips of small chassis, which have spines of their own and uplinks to core chassis."""
    site = Site(radix, seed)
    core = [site.chassis(f"core{at}", edges, lines) for at in range(cores)]
    for at in range(edges):
        for line in site.chassis(f"edge{at}", lines, spines):
            site.hosts(line, radix // 2)
            for chips in core:
                site.join(line, chips[at])
    return site.built(cut)


def chained_chassis(radix, count, lines, *, between, cut=0, seed=0):
    """Chassis in a row with hosts on their line chips, and `between` cables from each to the next."""
    site = Site(radix, seed)
    row = [site.chassis(f"c{at}", lines, radix // 2) for at in range(count)]
    for (one, other), at in itertools.product(itertools.pairwise(row), range(between)):
        site.join(one[at % lines], other[-1 - at % lines])
    for line in itertools.chain(*row):
        site.hosts(line, radix - len(line.links))
    return site.built(cut)


MEASURED = {
    "two-level directors": lambda: flat_directors(36, 2, 48, uplinks=16, strays=(12, 6), cut=8),
    "three-level directors": lambda: deep_directors(12, 6, 60, strays=(3, 2), cut=6),
    "edge chassis under core chassis": lambda: edge_chassis(24, 8, 8, 4, spines=4, cut=6),
    "chassis in a row": lambda: chained_chassis(24, 3, 16, between=32, cut=4),
}


if __name__ == "__main__":
    for name, build in MEASURED.items():
        Path(sys.argv[1], f"{name}.net").write_text("".join(ibnetdiscover.write(build())))
