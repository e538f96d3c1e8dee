"""The switches that a tree seems to lack.

A dump shows an absent switch only as free ports on its neighbours, and a site may have left those for growth. So free
ports count as a loss only with a second sign, such as a number that the names skip.
"""

import collections
import itertools
import re
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from emu.base.text import first_few
from emu.fabric.names import with_numbers_in_order
from emu.routing.analysis.tree.tree import Tree

_NUMBER = re.compile(r"(?<![0-9])[0-9]{1,6}(?![0-9])")


class Vacancy(NamedTuple):
    level: int
    switches: int
    neighbours: list[int]
    """The switches that the absent ones would be cabled to."""
    sign: str | None
    """What shows a loss, in words. None if the free ports may as well be spare."""


class _Group(NamedTuple):
    """The children of a block with its parents as neighbours, or the other way round."""

    level: int
    members: list[int]
    neighbours: list[int]
    is_seen_from_above: bool


class _Ports(NamedTuple):
    """Of one neighbour of a group. The ports of cables that are known to be missing do not count as free."""

    to_members: int
    free: int
    passed_over: int
    """The free ones below the last that has a cable."""
    gaps: list[int]
    """The lengths of the runs of free ports between two cables to members."""


def vacancies(tree: Tree, missing_cables: Sequence[tuple[int, int]]) -> list[Vacancy]:
    unplugged = collections.Counter(itertools.chain(*missing_cables))
    groups = list(_groups(tree))
    skipped = _skipped_names(tree)
    found: list[Vacancy] = []
    for is_seen_from_above in (True, False):
        told = {vacancy.level for vacancy in found if vacancy.sign}  # a middle switch leaves free ports on both sides
        side = [group for group in groups if group.is_seen_from_above == is_seen_from_above and group.level not in told]
        for group in side:
            ports = [_ports(tree, group, neighbour, unplugged[neighbour]) for neighbour in group.neighbours]
            sizes = [len(other.members) for other in side if other.level == group.level]
            names = [name for name, beside in skipped.items() if not beside.isdisjoint(group.members)]
            switches, sign = _absent(tree, group, ports, sizes, names)
            if switches:
                found.append(Vacancy(group.level, switches, group.neighbours, sign))
    return found


def _groups(tree: Tree) -> Iterator[_Group]:
    holders = {host.switch for host in tree.topology.hosts if not host.node.is_aggregation_node}
    for children in tree.blocks:
        parents = sorted({up for child in children for up in tree.parents[child]}, key=tree.places.__getitem__)
        yield _Group(tree.levels[children[0]], children, parents, is_seen_from_above=True)
        # A parent that has lost many cables is read as a bare child of its own children.
        if all(tree.children[below] or below in holders for child in children for below in tree.children[child]):
            yield _Group(tree.levels[parents[0]], parents, children, is_seen_from_above=False)


def _ports(tree: Tree, group: _Group, neighbour: int, unplugged: int) -> _Ports:
    topology = tree.topology
    switch, members = topology.switches[neighbour], set(group.members)
    cabled = sorted(
        port for port, link in switch.links.items() if not topology.fabric.nodes[link[0]].is_aggregation_node
    )
    own = {port for peer, ports in topology.groups[neighbour].items() if peer in members for port in ports}
    bounds = own | {0} if group.is_seen_from_above else own  # the cables to children start at port 1
    runs = (high - low - 1 for low, high in itertools.pairwise([0, *cabled]) if {low, high} <= bounds)
    return _Ports(
        to_members=len(own) + unplugged,
        free=switch.port_count - len(switch.links) - unplugged,
        passed_over=cabled[-1] - len(cabled) - unplugged,
        gaps=list(filter(None, runs))[unplugged:],
    )


def _absent(
    tree: Tree, group: _Group, ports: list[_Ports], sizes: list[int], names: list[str]
) -> tuple[int, str | None]:
    """The count and the sign. `sizes` are those of the level's groups, and `names` are skipped beside this one."""
    present = len(group.members)
    cables_each = round(sum(each.to_members for each in ports) / present)
    room = sum(each.free for each in ports) // cables_each
    if room < 1:
        return 0, None
    if names and (room == len(names) or sum(each.passed_over for each in ports) >= cables_each):
        is_unbuilt = len(names) > max(1, present // 2)  # a site leaves whole ranges of numbers for growth
        return min(room, len(names)), None if is_unbuilt else f"the names skip {first_few(names)}"
    usual = statistics.mode(sizes)
    if 3 * sizes.count(usual) >= 2 * len(sizes) and 0 < usual - present <= min(room, max(1, usual // 4)):
        sign = f"the group has {present:,}, where like groups have {usual:,}"
        return usual - present, None if _is_last_built(tree, group) else sign
    width, uneven = divmod(cables_each, len(ports))
    if uneven or present < 2 or len(ports) < 2 or min(each.free for each in ports) < width:
        return 0, None
    gaps = min(len(each.gaps) for each in ports)
    if 0 < gaps <= max(1, present // 3) and all(set(each.gaps) == {width} for each in ports):
        return gaps, "the cables on each of those skip its ports"
    would_be_half = all(
        each.free == width and each.to_members + width == tree.topology.switches[neighbour].port_count // 2
        for neighbour, each in zip(group.neighbours, ports, strict=True)
    )
    if would_be_half and present > 2 and not group.is_seen_from_above:
        return 1, "it would fill their last free ports, and give them full bandwidth"
    return int(room == 1 and len(sizes) < 3), None


def _is_last_built(tree: Tree, group: _Group) -> bool:
    """The group with the last name of its level may be short because the site ends there."""
    switches = tree.topology.switches
    last = max(tree.at_level(group.level), key=lambda switch: with_numbers_in_order(switches[switch].label))
    return group.is_seen_from_above and last in group.members and not switches[last].shares_name


def _skipped_names(tree: Tree) -> dict[str, set[int]]:
    """The few names that a numbered series of one level leaves out, each with the switches before and after it."""
    labels = tree.topology.labels
    series: dict[tuple[int, str, str], dict[int, tuple[int, int]]] = collections.defaultdict(dict)
    for switch, label in enumerate(labels):
        for number in () if tree.topology.switches[switch].shares_name else _NUMBER.finditer(label):
            key = tree.levels[switch], label[: number.start()], label[number.end() :]
            series[key][int(number[0])] = switch, len(number[0])
    skipped: dict[str, set[int]] = {}
    for (_, before, after), members in series.items():
        numbers = sorted(members)
        if len(numbers) > 2 and numbers[-1] - numbers[0] + 1 - len(numbers) <= max(1, len(numbers) // 3):
            for low, high in itertools.pairwise(numbers):
                switch, digits = members[low]
                for absent in range(low + 1, high):
                    skipped.setdefault(f"{before}{absent:0{digits}}{after}", set()).update((switch, members[high][0]))
    return {name: skipped[name] for name in sorted(skipped.keys() - set(labels))}
