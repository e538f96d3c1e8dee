"""The cables and switches that a tree seems to lack, and the cables that seem to be plugged into the wrong switch.

Cables are judged by comparing each switch with the others of its *block*: the switches that shared parents hold
together, such as the leaves of a pod. A *model* is a set of uplinks that several of them have.

A dump shows an absent switch only as free
ports on its neighbours, and a site may have left those for growth. So free ports count as a loss only with a second
sign, such as a number that the names skip.
"""

import collections
import itertools
import re
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from emu.base.text import first_few
from emu.fabric.names import natural_sort_key
from emu.routing.shapes.tree import Tree, Uplinks

_Uplinks: TypeAlias = collections.Counter[int]
"""The cables to each parent."""
_Pairs: TypeAlias = list[tuple[int, int]]

_MOST_MOVED = 1
"""Up to this many of a switch's cables to unexpected parents are always taken for mistakes."""

_NUMBER = re.compile(r"(?<![0-9])[0-9]{1,6}(?![0-9])")


class Vacancy(NamedTuple):
    """Room for one or more switches at some level."""

    level: int
    switches: int
    neighbours: list[int]
    """The switches that the absent ones would be cabled to."""
    sign: str | None
    """What shows a loss, in words. None if the free ports may as well be spare."""


def miscabling(tree: Tree) -> tuple[_Pairs, _Pairs]:
    """Return the missing cables and the extra ones, each as a child and a parent."""
    missing: _Pairs = []
    extra: _Pairs = []
    for block in tree.blocks:
        differences = _differences(tree, block)
        vacated = sum((lacks for lacks, surplus in differences.values() if surplus), _Uplinks())
        for child, (lacks, surplus) in differences.items():
            # Many cables to other parents are taken for deliberate, unless they were swapped with another switch's.
            if surplus.total() <= _MOST_MOVED or (surplus <= vacated and not _is_even(tree, child)):
                missing += [(child, parent) for parent in lacks.elements()]
                extra += [(child, parent) for parent in surplus.elements()]
        missing += _of_thin_children(tree, block, differences.keys())
    return missing, extra


def short_of_uplinks(tree: Tree) -> Iterator[tuple[int, int, int]]:
    """Give each switch that has a few uplinks less than most of its block, with its count and the usual count.

    This shows a missing cable where its parent cannot be told, as under a director.
    """
    for block in tree.blocks:
        counts = [sum(width for _, width in tree.uplinks[child]) for child in block]
        [(usual, holders)] = collections.Counter(counts).most_common(1)
        if 3 * holders >= 2 * len(block):
            short = zip(block, counts, strict=True)
            yield from ((child, count, usual) for child, count in short if usual - max(1, usual // 4) <= count < usual)


def vacancies(tree: Tree, missing_cables: Sequence[tuple[int, int]]) -> list[Vacancy]:
    unplugged = collections.Counter(itertools.chain(*missing_cables))
    groups = list(_sides(tree))
    skipped = _skipped_names(tree)
    found: list[Vacancy] = []
    for is_seen_from_above in (True, False):
        told = {vacancy.level for vacancy in found if vacancy.sign}  # A lost middle switch shows on both sides.
        side = [group for group in groups if group.is_seen_from_above == is_seen_from_above and group.level not in told]
        for group in side:
            ports = [_port_usage(tree, group, neighbour, unplugged[neighbour]) for neighbour in group.neighbours]
            sizes = [len(other.members) for other in side if other.level == group.level]
            names = [name for name, beside in skipped.items() if not beside.isdisjoint(group.members)]
            switches, sign = _absent(tree, group, ports, sizes, names)
            if switches:
                found.append(Vacancy(group.level, switches, group.neighbours, sign))
    return found


def _is_even(tree: Tree, child: int) -> bool:
    """Whether a child has equally many parallel cables to each of many parents, which no mistake would cause."""
    widths = [width for _, width in tree.uplinks[child]]
    return len(widths) > 2 and min(widths) == max(widths) > 1


def _of_thin_children(tree: Tree, block: list[int], known: Container[int]) -> _Pairs:
    """The cables missing from children with under half the usual uplinks, if they have as much below them as others."""
    [(usual, count)] = collections.Counter(tree.uplinks[child] for child in block).most_common(1)
    if count == len(block) or count < 2 or 2 * count < len(block):
        return []
    model = _Uplinks(dict(usual))
    switches = tree.topology.switches
    others = (child for child in block if tree.uplinks[child] != usual and child not in known)
    cables = sorted(len(switches[at].links) for at in block if tree.uplinks[at] == usual)
    below = cables[(count - 1) // 2] - model.total()
    missing: _Pairs = []
    for child in others:
        own = _Uplinks(dict(tree.uplinks[child]))
        if own < model and len(switches[child].links) - own.total() >= below:
            missing += [(child, parent) for parent in (model - own).elements()]
    return missing


def _differences(tree: Tree, block: list[int]) -> dict[int, tuple[_Uplinks, _Uplinks]]:
    """For each child that is not cabled as it should be, the uplinks that it lacks and those that it has too many."""
    holders = collections.Counter(tree.uplinks[child] for child in block)
    if len(holders) == 1:
        return {}
    fullest = max(sum(width for _, width in uplinks) for uplinks in holders)
    common = [(_Uplinks(dict(uplinks)), count) for uplinks, count in holders.most_common() if count > 1]
    has_pods = _has_pods([model for model, _ in common], holders)
    kinds = [_Uplinks(dict(uplinks)) for uplinks in holders]
    even = _even_model(kinds)
    differences = {}
    for uplinks, child in {tree.uplinks[child]: child for child in block}.items():
        own = _Uplinks(dict(uplinks))
        designed = _Uplinks(tree.designed[child])
        model = _nearest(own, [model for model, count in common if count >= 2 * holders[uplinks]])
        if even and _falls_short_of(even, own, tree, child):
            designed = even
        elif model and model.total() == own.total() and not any(own | model <= kind for kind in kinds):
            # It has as many cables as its fellows, but elsewhere, and no fuller child shows that both lack one.
            designed = model if has_pods else own
        elif 2 * designed.total() >= 3 * fullest:  # a stray cable has run two blocks together
            designed = model or own
        elif model and designed == own < model:
            designed = model
        differences[uplinks] = designed - own, own - designed
    return {child: found for child in block if any(found := differences[tree.uplinks[child]])}


def _even_model(kinds: list[_Uplinks]) -> _Uplinks | None:
    """The uplinks of a child that has equally many cables to every parent, and all that any other child has.

    One such child shows the design even if most lack a cable, as they do under a spine with a bad line card.
    """
    fullest = max(kinds, key=_Uplinks.total)
    return fullest if len(set(fullest.values())) == 1 and all(kind <= fullest for kind in kinds) else None


def _falls_short_of(model: _Uplinks, own: _Uplinks, tree: Tree, child: int) -> bool:
    """Whether a child lacks up to a quarter of the model's cables, and both ends have the free ports for them."""
    lacks = model - own
    switches = tree.topology.switches
    needed = lacks + _Uplinks({child: lacks.total()})
    has_room = all(switches[at].port_count - len(switches[at].links) >= ports for at, ports in needed.items())
    return 4 * lacks.total() <= model.total() and has_room and max(own.values()) == max(model.values())


def _has_pods(models: list[_Uplinks], holders: collections.Counter[Uplinks]) -> bool:
    """Whether most children keep to sets of parents that do not overlap. Under a director, any line chip will do."""
    sets = {frozenset(model) for model in models}
    pods = [parents for parents in sets if not any(parents < other for other in sets)]
    within = sum(count for uplinks, count in holders.items() if any(dict(uplinks).keys() <= pod for pod in pods))
    return sum(map(len, pods)) == len(frozenset().union(*pods)) and 2 * within >= holders.total()


def _nearest(own: _Uplinks, models: list[_Uplinks]) -> _Uplinks | None:
    """The model that has most in common with `own`, if that is at least half."""
    near = [model for model in models if 2 * (model & own).total() >= max(model.total(), own.total())]
    return max(near, key=lambda model: (model & own).total(), default=None)


class _Group(NamedTuple):
    """The children of a block (`is_seen_from_above`) with its parents as neighbours, or the other way round."""

    level: int
    members: list[int]
    neighbours: list[int]
    is_seen_from_above: bool


class _PortUsage(NamedTuple):
    """How one neighbour of a group uses its ports. A port whose cable is known to be missing is not free."""

    to_members: int
    free: int
    passed_over: int
    """The free ports below the last that has a cable."""
    gaps: list[int]
    """The lengths of the runs of free ports between two cables to members."""


def _sides(tree: Tree) -> Iterator[_Group]:
    hosts = tree.topology.compute_counts
    for children in tree.blocks:
        parents = sorted({up for child in children for up in tree.parents[child]}, key=tree.places.__getitem__)
        yield _Group(tree.levels[children[0]], children, parents, is_seen_from_above=True)
        # A parent that has lost many cables is read as a bare child of its own children.
        if all(tree.children[below] or hosts[below] for child in children for below in tree.children[child]):
            yield _Group(tree.levels[parents[0]], parents, children, is_seen_from_above=False)


def _port_usage(tree: Tree, group: _Group, neighbour: int, unplugged: int) -> _PortUsage:
    topology = tree.topology
    switch = topology.switches[neighbour]
    members = set(group.members)
    cabled = sorted(
        port for port, link in switch.links.items() if not topology.fabric.nodes[link[0]].is_aggregation_node
    )
    own = {port for peer, ports in topology.ports_to[neighbour].items() if peer in members for port in ports}
    bounds = own | {0} if group.is_seen_from_above else own  # the cables to children start at port 1
    runs = (high - low - 1 for low, high in itertools.pairwise([0, *cabled]) if {low, high} <= bounds)
    return _PortUsage(
        to_members=len(own) + unplugged,
        free=switch.port_count - len(switch.links) - unplugged,
        passed_over=cabled[-1] - len(cabled) - unplugged,
        gaps=list(filter(None, runs))[unplugged:],
    )


def _absent(
    tree: Tree, group: _Group, ports: list[_PortUsage], sizes: list[int], names: list[str]
) -> tuple[int, str | None]:
    """Count the switches that a group seems to lack, and say what shows it.

    `sizes` are the sizes of all groups of its level, and `names` are the names that are skipped beside its members.
    """
    present = len(group.members)
    cables_each = round(sum(each.to_members for each in ports) / present)
    room = sum(each.free for each in ports) // cables_each
    if room < 1:
        return 0, None
    if names and (room == len(names) or sum(each.passed_over for each in ports) >= cables_each):
        is_unbuilt = len(names) > max(1, present // 2)  # a site leaves whole ranges of numbers for growth
        return min(room, len(names)), None if is_unbuilt else f"the names skip {first_few(names)}"
    [(usual, _)] = collections.Counter(sizes).most_common(1)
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
    """Whether the group has the last name of its level, and so may be short because the site ends there."""
    switches = tree.topology.switches
    last = max(tree.at_level(group.level), key=lambda switch: natural_sort_key(switches[switch].label))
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
