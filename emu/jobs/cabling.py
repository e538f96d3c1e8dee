"""An audit of the cabling alone, against the shape that most of it follows. No tables are read or made.

The switches are tried as a mesh or torus, as a dragonfly+ and as a fat-tree. The shape that fits says which cables and
switches are missing or extra. Slow cables, swapped rails and single points of failure are found whatever the shape.
"""

import collections
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import attrs
import networkx

from emu.base.text import counted, first_few
from emu.fabric.machines import as_hostlists
from emu.fabric.model import EndRef, Fabric, Node
from emu.fabric.names import natural_sort_key
from emu.fabric.rails import miscabled_machines, missing_adapters
from emu.jobs.offline import SCHEMA, subnet_of
from emu.routing.departures import Departure, departures_of
from emu.routing.shapes.embedding import cells_around
from emu.routing.shapes.levels import has_neighbouring_leaves, read_tree, tree_in_words
from emu.routing.shapes.mesh import Mesh, find_mesh
from emu.routing.shapes.miscabling import Vacancy, miscabling, short_of_uplinks, vacancies
from emu.routing.shapes.tree import Tree
from emu.routing.topology import Topology, rate_of
from emu.verify.slow_links import SlowLink, slow_links
from emu.verify.wiring import Wiring

_FEW_SWITCHES = 16
"""With fewer switches, many an irregular fabric fits some damaged grid. So there a mesh must be nearly whole."""


class Finding(NamedTuple):
    """A fault other than a missing, extra or slow cable."""

    kind: str
    text: str
    nodes: list[Node]

    def to_json(self) -> dict[str, Any]:
        nodes = [{"node": node.label, "guid": f"{node.guid:#018x}"} for node in self.nodes]
        return {"kind": self.kind, "text": self.text, "nodes": nodes}


class Tier(NamedTuple):
    """One level of a tree, counted from 1 at the leaves. Only switches with uplinks have a ratio of down to up."""

    tier: int
    switches: int
    down_gbps: float
    up_gbps: float
    oversubscription: float | None
    worst_switch: str | None
    worst_oversubscription: float | None


@attrs.define(eq=False, repr=False, kw_only=True)
class CablingAudit:
    fabric: Fabric
    """The subnet that was audited."""
    shape: str = "irregular"
    """`tree`, `mesh`, `dragonfly+` or `irregular`."""
    description: str = "neither a fat-tree nor a mesh"
    missing_cables: list[Departure] = attrs.Factory(list)
    extra_cables: list[Departure] = attrs.Factory(list)
    slow_links: list[SlowLink] = attrs.Factory(list)
    findings: list[Finding] = attrs.Factory(list)
    tiers: list[Tier] = attrs.Factory(list)
    notes: list[str] = attrs.Factory(list)
    """What is worth knowing, and may well be by design."""

    @property
    def faults(self) -> dict[str, int]:
        """The number of faults of each kind that was found."""
        counts = {
            "missing_cable": sum(each.cables for each in self.missing_cables),
            "extra_cable": sum(each.cables for each in self.extra_cables),
            "slow_cable": len(self.slow_links),
            **collections.Counter(finding.kind for finding in self.findings),
        }
        return {kind: count for kind, count in counts.items() if count}

    def to_json(self) -> dict[str, Any]:
        fabric = self.fabric
        return {
            "schema": SCHEMA,
            "switches": len(fabric.switches),
            "hosts": len(fabric.hosts),
            "links": fabric.cable_count,
            "shape": self.shape,
            "description": self.description,
            "faults": self.faults,
            "missing_cables": [each.to_json() for each in self.missing_cables],
            "extra_cables": [each.to_json() for each in self.extra_cables],
            "slow_links": [link.to_json(fabric) for link in self.slow_links],
            "findings": [finding.to_json() for finding in self.findings],
            "tiers": [tier._asdict() for tier in self.tiers],
            "notes": self.notes,
            "warnings": fabric.warnings,
        }


def audit_cabling(whole: Fabric, manager_at: EndRef | None = None) -> CablingAudit:
    subnet = subnet_of(whole, manager_at, None)
    audit = CablingAudit(fabric=subnet, slow_links=slow_links(Wiring(subnet)))
    if subnet.switches:
        _audit_switches(audit, Topology.in_guid_order(subnet))
    else:
        audit.description = "no switches"
    audit.findings += [*_rail_findings(subnet), *_inactive_cables(subnet), *_detached_nodes(whole, subnet)]
    if looped := [subnet.label(cable.a) for cable in subnet.cables() if cable.a.guid == cable.b.guid]:
        audit.notes.append(f"A cable leads back into the same node from {first_few(looped)}.")
    return audit


def _audit_switches(audit: CablingAudit, topology: Topology) -> None:
    hosts = topology.compute_counts.tolist()
    tree, why_no_tree = read_tree(topology, hosts)
    may_be_mesh = why_no_tree or (len(topology) > 2 and has_neighbouring_leaves(topology))
    mesh = find_mesh(topology.fabric) if may_be_mesh else None
    graph: networkx.Graph[int] = networkx.from_dict_of_lists(dict(enumerate(topology.ports_to)))
    if mesh and (len(topology) >= _FEW_SWITCHES or _is_nearly_whole(mesh, graph.number_of_edges())):
        _audit_mesh(audit, topology, mesh)
    elif groups := _as_dragonfly(topology, hosts):
        _audit_dragonfly(audit, groups)
    elif not why_no_tree and (min(hosts) < max(hosts) or networkx.is_tree(graph)):  # leaves stand out by their hosts
        _audit_tree(audit, tree, hosts)
    else:
        audit.notes.append("Without a regular shape, only `emu diff` against a plan can show missing cables.")
        audit.notes.append(_cables_by_switch(topology))
    if audit.shape != "tree":
        audit.notes.append(f"The farthest switches are {counted(int(topology.hops.max()), 'hop')} apart.")
    audit.notes += _single_points_of_failure(topology, graph, hosts)


def _audit_tree(audit: CablingAudit, tree: Tree, hosts: Sequence[int]) -> None:
    topology = tree.topology
    audit.shape = "tree"
    audit.description = tree_in_words(tree, hosts) if len(topology) > 1 else "a single switch"
    # A few cables within a tier that carry no route are mistakes, and many are a design.
    are_strays = len(tree.unused) <= max(1, len(tree.at_level(0)) // 4)
    if not are_strays:
        audit.notes.append(f"{counted(len(tree.unused), 'pair')} of switches are cabled within one tier.")
    _audit_tiers(audit, tree, tree.unused if are_strays else [])


def _as_dragonfly(topology: Topology, hosts: Sequence[int]) -> Tree | None:
    """The two levels of a dragonfly+, whose groups are joined only at their spines."""
    tree = Tree(topology, [0 if count else 1 for count in hosts])
    is_layered = all(tree.parents[switch] or tree.children[switch] for switch in tree.order)
    return tree if is_layered and len(tree.blocks) > 1 and not has_neighbouring_leaves(topology) else None


def _audit_dragonfly(audit: CablingAudit, tree: Tree) -> None:
    audit.shape = "dragonfly+"
    audit.description = f"{len(tree.blocks):,} trees of 2 levels, joined at their spines"
    cables = sum(len(tree.topology.ports_to[one][other]) for one, other in tree.sideways)
    audit.notes.append(f"The spines are joined by {counted(cables, 'cable')}; only a plan can show if that is all.")
    _audit_tiers(audit, tree, [])


def _audit_tiers(audit: CablingAudit, tree: Tree, strays: Sequence[tuple[int, int]]) -> None:
    """`strays` are pairs of switches within one tier whose cables count as extra."""
    topology = tree.topology
    missing, extra = miscabling(tree)
    extra += [(one, other) for one, other in strays for _ in topology.ports_to[one][other]]
    audit.missing_cables = _departures(topology, missing)
    audit.extra_cables = _departures(topology, extra)
    audit.tiers = [_tier(tree, level) for level in range(tree.height)]
    _audit_vacancies(audit, topology, vacancies(tree, missing))
    explained = {switch for pair in (*missing, *extra) for switch in pair}
    for switch, uplinks, usual in short_of_uplinks(tree):
        if switch not in explained:
            text = f"{topology.labels[switch]} has {counted(uplinks, 'uplink')}, where like switches have {usual:,}"
            audit.findings.append(Finding("missing_uplink", text, [topology.switches[switch]]))


def _audit_vacancies(audit: CablingAudit, topology: Topology, found: Sequence[Vacancy]) -> None:
    """Report free ports with room for a switch: as a fault if a switch seems to be lost, or else as a note."""

    def neighbours(vacancies: Iterable[Vacancy]) -> list[Node]:
        switches = (topology.switches[at] for vacancy in vacancies for at in vacancy.neighbours)
        return sorted(switches, key=lambda switch: natural_sort_key(switch.label))

    def in_words(count: int, level: int) -> str:
        return f"{counted(count, 'switch')} of tier {level + 1}" if level else counted(count, "leaf", "leaves")

    for level in sorted({vacancy.level for vacancy in found}):
        for lost in (vacancy for vacancy in found if vacancy.level == level and vacancy.sign):
            nodes = neighbours([lost])
            names = first_few([node.label for node in nodes])
            text = f"{in_words(lost.switches, level)} missing from {names}: {lost.sign}"
            audit.findings.append(Finding("absent_switch", text, nodes))
        if spare := [vacancy for vacancy in found if vacancy.level == level and not vacancy.sign]:
            names = first_few([node.label for node in neighbours(spare)])
            room = in_words(sum(vacancy.switches for vacancy in spare), level)
            audit.notes.append(f"The free ports of {names} would take {room}, absent or not yet built.")


def _tier(tree: Tree, level: int) -> Tier:
    """Sum up the rates of one tier. `level` counts from 0 at the leaves."""
    topology = tree.topology
    down: collections.Counter[int] = collections.Counter()
    up: collections.Counter[int] = collections.Counter()
    switches = tree.at_level(level)
    for switch in switches:
        for link in topology.switches[switch].links.values():
            peer = topology.index.get(link.peer_guid)
            if peer is None:
                down[switch] += rate_of(link) * (not topology.fabric.nodes[link.peer_guid].is_aggregation_node)
            elif tree.levels[peer] != level:
                (up if tree.levels[peer] > level else down)[switch] += rate_of(link)
    totals = level + 1, len(switches), down.total() / 1000, up.total() / 1000
    if not up:
        return Tier(*totals, None, None, None)
    worst = max(sorted(up, key=topology.labels.__getitem__), key=lambda switch: down[switch] / up[switch])
    ratio = sum(down[switch] for switch in up) / up.total()
    return Tier(*totals, round(ratio, 3), topology.labels[worst], round(down[worst] / up[worst], 3))


def _is_nearly_whole(mesh: Mesh, cables: int) -> bool:
    """Whether there is at most one flaw for every six cables. A missing switch counts as two flaws."""
    flaws = len(mesh.missing_cables) + len(mesh.stray_cables) + 2 * len(mesh.missing_switches)
    return flaws <= max(1, cables // 6)


def _audit_mesh(audit: CablingAudit, topology: Topology, mesh: Mesh) -> None:
    audit.shape = "mesh"
    audit.description = f"a {mesh.shape}"
    occupants = {cell: topology.index[guid] for guid, cell in mesh.coordinates.items()}
    periods = tuple(size * wrapped for size, wrapped in zip(mesh.dims, mesh.wrapped, strict=True))
    missing: list[tuple[int, int]] = []
    for axis in range(len(mesh.dims)):
        widths = {  # the number of parallel cables between each pair of neighbours
            (switch, occupants[beside]): len(topology.ports_to[switch].get(occupants[beside], ()))
            for cell, switch in occupants.items()
            for beside in cells_around(cell, periods)
            if beside[axis] > cell[axis] and beside in occupants
        }
        cabled = [width for width in widths.values() if width]
        usual = statistics.median_high(cabled or [1])
        if 3 * cabled.count(usual) < 2 * len(cabled):  # widths that vary so much are by design
            usual = min(cabled)
        missing += [pair for pair, width in widths.items() for _ in range(usual - width)]
    strays = [(topology.index[one], topology.index[other]) for one, other in mesh.stray_cables]
    audit.missing_cables = _departures(topology, missing)
    audit.extra_cables = _departures(topology, [(a, b) for a, b in strays for _ in topology.ports_to[a][b]])
    for hole in mesh.missing_switches:
        around = [topology.switches[occupants[cell]] for cell in cells_around(hole, periods) if cell in occupants]
        beside = f", beside {first_few([switch.label for switch in around], 6)}" * bool(around)
        audit.findings.append(Finding("absent_switch", f"the {mesh.shape} has a hole{beside}", around))
    audit.notes += _bisection(topology, mesh)


def _bisection(topology: Topology, mesh: Mesh) -> Iterator[str]:
    """Describe the oversubscription of the worst cut through the middle of one dimension."""
    nodes = topology.fabric.nodes
    cuts = []
    for axis, size in enumerate(mesh.dims):
        is_low = {guid: cell[axis] < size // 2 for guid, cell in mesh.coordinates.items()}
        of_hosts = {True: 0, False: 0}
        across = []
        for guid, low in is_low.items():
            for link in nodes[guid].links.values():
                if link.peer_guid not in is_low:
                    of_hosts[low] += rate_of(link) * (not nodes[link.peer_guid].is_aggregation_node)
                elif low and not is_low[link.peer_guid]:
                    across.append(rate_of(link))
        cuts.append((min(of_hosts.values()) / sum(across), len(across), sum(across)))
    ratio, cables, rate_mbps = max(cuts)
    yield (
        f"The worst cut through the middle has {counted(cables, 'cable')} with {rate_mbps / 1000:,.0f} Gbit/s:"
        f" an oversubscription of {ratio:.2f}:1 for the hosts of one half."
    )


def _cables_by_switch(topology: Topology) -> str:
    cables = [sum(map(len, groups.values())) for groups in topology.ports_to]
    fewest, most = min(cables), max(cables)
    if fewest == most:
        return f"Every switch has {counted(most, 'cable')} to other switches."
    names = sorted(label for label, count in zip(topology.labels, cables, strict=True) if count == fewest)
    return f"A switch has {fewest} to {most} cables to other switches; the fewest are on {first_few(names)}."


def _single_points_of_failure(topology: Topology, graph: "networkx.Graph[int]", hosts: Sequence[int]) -> Iterator[str]:
    """Describe the bridges and articulation points. Branches without hosts are no loss, and are pruned from `graph`."""
    while bare := [switch for switch in graph if not hosts[switch] and len(graph[switch]) < 2]:
        graph.remove_nodes_from(bare)
    labels = topology.labels
    bridges = [(a, b) for a, b in networkx.bridges(graph) if len(topology.ports_to[a][b]) == 1]
    if cables := sorted(" to ".join(sorted((labels[a], labels[b]))) for a, b in bridges):
        yield f"The loss of one cable would split the fabric: {first_few(cables)}."
    if switches := sorted(labels[switch] for switch in networkx.articulation_points(graph)):
        yield f"The loss of one switch would split the rest: {first_few(switches)}."


def _departures(topology: Topology, pairs: Iterable[tuple[int, int]]) -> list[Departure]:
    switches = topology.switches
    return departures_of(topology.fabric, [(switches[one].guid, switches[other].guid) for one, other in pairs])


def _rail_findings(fabric: Fabric) -> Iterator[Finding]:
    for astray in miscabled_machines(fabric):
        yield Finding("swapped_rail", astray.text, astray.adapters)
    for absent in missing_adapters(fabric):
        machines = first_few(as_hostlists(absent.machines))
        adapters = " and ".join(absent.adapters)
        leaves = [fabric.nodes[guid] for guid in absent.leaves]
        if absent.is_whole_rail:
            labels = first_few([leaf.label for leaf in leaves])
            text = f"no machine on {labels} has {adapters}, so a leaf seems absent: {machines}"
            yield Finding("absent_rail", text, leaves)
        else:
            yield Finding("absent_adapter", f"{machines} lacks {adapters}, which machines like it have", leaves)


def _inactive_cables(fabric: Fabric) -> Iterator[Finding]:
    """Report the cables that are up but not Active. If no cable is Active, that only means that no manager has run."""
    idle = [cable for cable in fabric.cables() if not fabric.inactive.isdisjoint((cable.a, cable.b))]
    for cable in idle if len(idle) < fabric.cable_count else ():
        text = f"{fabric.label(cable.a)} to {fabric.label(cable.b)} is up but not Active"
        yield Finding("inactive_cable", text, [fabric.nodes[end.guid] for end in (cable.a, cable.b)])


def _detached_nodes(whole: Fabric, subnet: Fabric) -> Iterator[Finding]:
    """Report the nodes outside the subnet, unless they serve some of its machines, which makes them another plane."""
    outside = [node for guid, node in whole.nodes.items() if guid not in subnet.nodes]
    machines = {host.machine for host in subnet.hosts if not host.shares_name} - {""}
    shares_machines = any(node.machine in machines for node in outside)
    shares_adapters = any(link.peer_guid in subnet.nodes for node in outside for link in node.links.values())
    if outside and not shares_machines and not shares_adapters:
        text = f"no cable leads to {counted(len(outside), 'node')}: {first_few([node.label for node in outside])}"
        yield Finding("detached_piece", text, outside)
