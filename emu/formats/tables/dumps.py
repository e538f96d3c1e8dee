"""The writers of the files that describe a routed subnet, in the layouts and under the names that OpenSM uses.

The text of one switch's table differs from the next only in a few columns, such as the port. So each large file is
written from one template of that text, a byte array in which numpy overwrites those columns for each switch.

Descriptions are cut to the 64 bytes of a NodeDescription, and control characters are written as escapes. In
`opensm-subnet.lst` braces become parentheses. In the comments on the port lines of `fabric.net`, `=` becomes `_`,
because ibsim would take it for a link option; the node's own record keeps the `=`.

A drain moves traffic off some switches or cables in steps, each of which is a whole set of LFTs. Those steps are
written here too, with OpenSM's settings and the operator's procedure for loading them.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from emu.base.enums import NodeKind
from emu.base.files import Chunks
from emu.base.limits import MAX_DATA_LANES, NO_ROUTE, SERVICE_LEVELS
from emu.base.text import printable
from emu.fabric.groups import MulticastTables
from emu.fabric.hops import all_hops
from emu.fabric.model import End, Fabric, Node, guid_order
from emu.fabric.tables import ByteArray, PortGroups, ServiceLevels, Tables, lanes_from_host, numbered_as
from emu.formats.fabrics import ibnetdiscover, subnet_list
from emu.formats.folder import GROUPS_FILE, PROCEDURE_FILE, SETTINGS_FILE, STEPS_FOLDER
from emu.formats.settings.lists import write_guids
from emu.formats.text import description

_Costs: TypeAlias = NDArray[np.int32]

_UNREACHABLE = 1 << 24
_NO_PATH = 255
"""What a dump prints for the cost _UNREACHABLE."""

_KIND_NAMES = {NodeKind.HOST: "Channel Adapter", NodeKind.SWITCH: "Switch", NodeKind.ROUTER: "Router"}
_DECIMAL = np.array([list(b"%03d" % value) for value in range(256)], np.uint8)
"""Row n holds the three decimal digits of n, in ASCII."""
_HEX_CELLS = np.array([list(b" %02x" % value) for value in range(256)], np.uint8)

_LFTS_FILE = "/etc/opensm/drain-step.dump"

_SETTINGS = f"""\
# These lines go after the site's own opensm.conf, since the last line for a key counts.
# OpenSM reads most of them only when it starts.

# Without no_fallback, a step that cannot be read would have minhop reroute everything.
routing_engine file,no_fallback
lfts_file {_LFTS_FILE}
lid_matrix_dump_file (null)

# With the cache on, OpenSM keeps its old tables after a SIGHUP, and still logs SUBNET UP.
use_ucast_cache FALSE

# The restart must move no LID.
reassign_lids FALSE
"""

_PROCEDURE = """\
Draining {parts}

00.dump holds the tables before the drain, and {last}.dump those after it. Work in this folder,
on the machine of the master OpenSM. Power nothing off until the last step has passed its check.

1. Check that the switches hold 00.dump. If they do not, make the steps again with --tables held.txt.

     (set -x; dump_fts -a) > held.txt 2>&1
     emu compare ../fabric.net --tables 00.dump --tables held.txt

   The row of held.txt must show 0 under "Entries differ".

2. Stop every standby OpenSM, which would take over with its own routes. Then stop the master, and start it
   with settings.conf. A SIGHUP is not enough for these settings. Data keeps flowing meanwhile.

     cat /etc/opensm/opensm.conf settings.conf > /etc/opensm/drain.conf
     cp 00.dump {loaded}
     opensm -B -F /etc/opensm/drain.conf

   Give it the flags that it usually has, but for -R, -U, -M, -A and -r, which would override the settings.

3. Load these in turn: {later}

     cp STEP.dump {loaded}.new
     mv {loaded}.new {loaded}
     kill -HUP PID_OF_OPENSM

   After each, wait for a new "file tables configured on all switches" in OpenSM's log, and repeat the
   check of point 1 with that step's file.

4. No path between hosts now crosses the drained parts. Multicast trees still may, until OpenSM sees them go.

5. Keep these settings while the parts are away. OpenSM then routes around no other fault, and reaches no new
   host. When the parts are back, load the steps in reverse, restart OpenSM with the site's own opensm.conf,
   and start the standbys.
"""

_STATIC_ONLY = """\

The switches route adaptively, and the file engine cannot load port groups. So these steps move only the static ports,
and drain nothing while a switch still adapts. Turn adaptive routing off before point 1 (ar_mode 0), see in ibdiagnet's
AR_INFO that it is off, and expect the bandwidth of fixed paths until the parts are back.
"""


def dump_files(
    fabric: Fabric,
    tables: Tables,
    *,
    host_order: Sequence[int | None] = (),
    costs: _Costs | None = None,
    hop_weights: Mapping[End, int] | None = None,
    roots: Sequence[int] = (),
    compute_nodes: Sequence[int] = (),
) -> dict[str, Callable[[], Chunks] | None]:
    """Each file's name and its writer, for `write_run`. A file that does not apply has None.

    `costs` has the least cost from each switch to each other, indexed by their rows in `tables`. `hop_weights` are the
    ports' weights from which the engine computed those costs.
    """
    hops = _HopCounts(fabric, tables, costs, hop_weights or {})
    service = tables.service_levels if tables.service_levels and tables.service_levels.levels.any() else None
    uses_lanes = service is not None or any(lanes[:, :, 0].any() for lanes in tables.sl_to_vl.values())
    return {
        "fabric.net": lambda: ibnetdiscover.write(numbered_as(fabric, tables)),
        "guid2lid": partial(_write_guid2lid, tables),
        "opensm-subnet.lst": partial(subnet_list.write, fabric, tables.lids, tables.inactive),
        "opensm-lfts.dump": partial(write_lfts, fabric, tables),
        "opensm.fdbs": partial(_write_fdbs, fabric, tables, hops),
        "opensm.mcfdbs": partial(
            write_mcfdbs, tables.multicast or MulticastTables({})
        ),  # ibdmchk needs even an empty one
        "opensm-lid-matrix.dump": None if costs is None else partial(_write_lid_matrix, fabric, tables, hops),
        "opensm-ftree-ca-order.dump": partial(_write_ca_order, fabric, tables, host_order) if host_order else None,
        "path-sl.dump": partial(_write_path_sls, fabric, tables, service) if service else None,
        "opensm-sl2vl.dump": partial(_write_sl_to_vl, fabric, tables) if uses_lanes else None,
        GROUPS_FILE: partial(_write_far, fabric, tables, tables.groups) if tables.groups else None,
        "root-guids.txt": partial(write_guids, roots) if roots else None,
        "compute-node-guids.txt": partial(write_guids, compute_nodes) if compute_nodes else None,
    }


def step_files(
    fabric: Fabric, steps: Sequence[Tables], parts: Sequence[str], flaw: str | None
) -> dict[str, Callable[[], Chunks]]:
    """Each file of a drain, with its writer. With a `flaw`, the procedure says only not to load the steps, and why."""
    numbers = [f"{number:02}" for number in range(len(steps))]
    files: dict[str, Callable[[], Chunks]] = {
        f"{STEPS_FOLDER}/{number}.dump": partial(write_lfts, fabric, tables)
        for number, tables in zip(numbers, steps, strict=True)
    }
    if flaw is not None:
        return files | {PROCEDURE_FILE: lambda: [f"Do not load these steps into OpenSM: {flaw}.\n"]}
    later = ", ".join(f"{number}.dump" for number in numbers[1:]) or "none, as no route changes"
    procedure = _PROCEDURE.format(parts=printable(", ".join(parts)), last=numbers[-1], later=later, loaded=_LFTS_FILE)
    settings = _SETTINGS
    if any(step.groups for step in steps):
        procedure = procedure.replace("\n", "\n" + _STATIC_ONLY, 1)
        settings += "\n# The file engine loads no port groups, so the switches must keep to their static ports.\n"
        settings += "ar_mode 0\n"
    return files | {SETTINGS_FILE: lambda: [settings], PROCEDURE_FILE: lambda: [procedure]}


def write_lfts(fabric: Fabric, tables: Tables) -> Iterator[str | bytes]:
    """Write opensm-lfts.dump, which OpenSM's file engine can load."""
    top = tables.ports.shape[1] - 1
    owners = {
        lid: f"{_KIND_NAMES[node.kind]} portguid {guid:#018x}: '{description(node.name)}'"
        for lid, guid, node, _ in _destinations_by_lid(fabric, tables)
    }
    lids = np.flatnonzero(tables.ports.min(axis=0, initial=NO_ROUTE) != NO_ROUTE)
    lines = [f"{lid:#06x} 000 # {owners.get(lid, 'unknown node and type')}\n".encode() for lid in lids.tolist()]
    lengths = np.array([len(line) for line in lines], np.intp)
    text = np.frombuffer(bytearray().join(lines), np.uint8)
    # For each line, the offsets in `text` of the three digits of its port.
    digits = (lengths.cumsum() - lengths + len("0x0000 "))[:, None] + np.arange(3)
    for switch in _switches_of(fabric, tables):
        lid = tables.lids.get(switch.address(0).guid, 0)
        yield f"Unicast lids [0-{top}] of switch Lid {lid} guid {switch.guid:#018x} ('{description(switch.name)}'):\n"
        ports = tables.ports[tables.rows[switch.guid]].take(lids)
        text[digits] = _DECIMAL[ports]
        routed = ports != NO_ROUTE
        yield (text if routed.all() else text[routed.repeat(lengths)]).tobytes()
        yield f"{top} lids dumped\n"


def write_mcfdbs(tables: MulticastTables) -> Iterator[str]:
    """The format has no place for a group's SL, so that goes in a comment."""
    for lid, members in sorted(tables.members.items()):
        if members.service_level:
            yield f"# 0x{lid:04X} uses SL {members.service_level}\n"
    for guid in sorted(tables.ports, key=guid_order):
        yield f"\nSwitch {guid:#018x}\nLID    : Out Port(s)\n"
        for lid, ports in sorted(tables.ports[guid].items()):
            yield f"0x{lid:04X} :{''.join(f' 0x{port:03X} ' for port in sorted(ports))}\n"


class _Destination(NamedTuple):
    lid: int
    guid: int
    node: Node
    port: int


def _destinations(fabric: Fabric, tables: Tables) -> list[_Destination]:
    """The ports that hold a LID, in the order of their base LIDs."""
    ports = ((node.address(port).guid, node, port) for node, port in fabric.end_ports())
    found = [_Destination(tables.lids[guid], guid, node, port) for guid, node, port in ports if guid in tables.lids]
    return sorted(found, key=lambda destination: destination.lid)


def _destinations_by_lid(fabric: Fabric, tables: Tables) -> list[_Destination]:
    """Each port that holds LIDs, once for each of them."""
    ends = _destinations(fabric, tables)
    if tables.lmcs:
        ends = [end._replace(lid=lid) for end in ends for lid in sorted(tables.lids_at(end.guid)) if lid]
    return ends


def _switches_of(fabric: Fabric, tables: Tables) -> list[Node]:
    """The switches that have a table, in OpenSM's order."""
    return [fabric.nodes[guid] for guid in sorted(tables.rows, key=guid_order) if guid in fabric.nodes]


class _HopCounts:
    """The least costs between switches: the engine's own, or else hop counts, which are computed when first needed."""

    def __init__(self, fabric: Fabric, tables: Tables, costs: _Costs | None, weights: Mapping[End, int]) -> None:
        self._fabric = fabric
        self._rows = tables.rows
        self._weights = {} if costs is None else weights
        if costs is not None:
            costs = np.where(costs < 0, _UNREACHABLE, np.minimum(costs, _UNREACHABLE)).astype(np.int32)
        self._costs = costs

    def by_port(self, switch: Node) -> _Costs:
        """A switch's costs by [output port, destination switch's row]. Port 0 holds the least cost."""
        if self._costs is None:
            self._costs = self._count_cables()
        costs = np.full((switch.port_count + 1, len(self._costs)), _UNREACHABLE, np.int32)
        costs[0] = self._costs[self._rows[switch.guid]]
        for port, link in switch.links.items():
            if link.peer_guid in self._rows:
                costs[port] = self._costs[self._rows[link.peer_guid]] + self._weights.get(End(switch.guid, port), 1)
        return costs

    def _count_cables(self) -> _Costs:
        rows = self._rows
        switches = [switch for switch in self._fabric.switches if switch.guid in rows]
        neighbours = np.tile(np.arange(len(rows)), (max(switch.port_count for switch in switches), 1))
        for switch in switches:
            peers = [rows[link.peer_guid] for link in switch.links.values() if link.peer_guid in rows]
            neighbours[: len(peers), rows[switch.guid]] = peers
        return all_hops(neighbours, np.int32(_UNREACHABLE))


def _template(line: bytes, numbers: Iterable[int]) -> ByteArray:
    """A row of `line % number` for each number, in an array whose columns can be overwritten."""
    return np.frombuffer(bytearray().join(line % number for number in numbers), np.uint8).reshape(-1, len(line % 0))


def _write_guid2lid(tables: Tables) -> Iterator[str]:
    for guid in sorted(tables.lids, key=guid_order):
        yield f"{guid:#018x} {tables.lids[guid]:#06x} {max(tables.lids_at(guid)):#06x}\n\n"


def _write_ca_order(fabric: Fabric, tables: Tables, order: Sequence[int | None]) -> Iterator[str]:
    """The hosts in ftree's order for shift traffic. None in `order` is a dummy host, which fills up a leaf."""
    ends = _destinations(fabric, tables)
    lines: dict[int | None, str] = {end.guid: f"{end.lid:#06x}\t{description(end.node.name)}\n" for end in ends}
    return (lines.get(guid, "0xFFFF\tDUMMY\n") for guid in order)


def _write_fdbs(fabric: Fabric, tables: Tables, hops: _HopCounts) -> Iterator[str | bytes]:
    """Each entry has the fewest hops that its port allows, and says whether another port allows fewer."""
    ends = [end for end in _destinations_by_lid(fabric, tables) if end.lid < tables.ports.shape[1]]
    # For each LID from 1: the row of the switch that it is on, and 1 if a host's cable follows.
    home_rows, last_hops = np.full((2, tables.ports.shape[1] - 1), -1, np.intp)
    for lid, _, node, port in ends:
        home = node.guid if node.is_switch else node.links[port].peer_guid
        home_rows[lid - 1] = tables.rows.get(home, -1)
        last_hops[lid - 1] = not node.is_switch
    text = _template(b"0x%04X : 000  : 00   : yes\n", range(1, tables.ports.shape[1]))
    for switch in _switches_of(fabric, tables):
        yield f"dump_ucast_routes: Switch {switch.guid:#018x}\nLID    : Port : Hops : Optimal\n"
        ports = tables.ports[tables.rows[switch.guid], 1:]
        by_port = hops.by_port(switch)
        best = by_port[0].take(home_rows) + last_hops
        taken = by_port[np.minimum(ports, switch.port_count), home_rows] + last_hops
        taken = np.where(home_rows == tables.rows[switch.guid], best, taken)
        text[:, 9:12] = _DECIMAL[ports]
        text[:, 16:18] = _DECIMAL[np.clip(taken, 0, 99), 1:]
        lost = (ports == NO_ROUTE) | (home_rows < 0)
        irregular = np.flatnonzero(lost | (taken != best) | (taken > 99))
        best_ports = by_port[1:, home_rows[irregular]].argmin(axis=0) + 1
        facts = (irregular, lost[irregular], ports[irregular], taken[irregular], best[irregular], best_ports)
        yield _with_irregular_lines(text, zip(*(column.tolist() for column in facts), strict=True))


def _with_irregular_lines(text: ByteArray, irregular: Iterator[tuple[int, ...]]) -> bytes:
    """Replace the lines that do not fit the template: those with no route, a detour, or over 99 hops."""
    usual = text.tobytes()
    width = text.shape[1]
    pieces = []
    done = 0
    for at, lost, port, taken, best, best_port in irregular:
        if lost:
            line = b"0x%04X : UNREACHABLE\n" % (at + 1)
        else:
            verdict = b"yes" if taken == best else b"No %d hop path possible via port %03d!" % (best, best_port)
            line = b"0x%04X : %03d  : %02d   : %s\n" % (at + 1, port, min(taken, _NO_PATH - 1), verdict)
        pieces += [usual[done * width : at * width], line]
        done = at + 1
    return b"".join([*pieces, usual[done * width :]])


def _write_lid_matrix(fabric: Fabric, tables: Tables, hops: _HopCounts) -> Iterator[str | bytes]:
    """The cost from each switch to each switch: first the least, and then the cost through each port."""
    ends = [end for end in _destinations(fabric, tables) if end.node.guid in tables.rows]
    rows = np.array([tables.rows[end.node.guid] for end in ends], np.intp)
    starts = _template(b"0x%04x:", (end.lid for end in ends))
    stops = _template(b" # portguid 0x%016x\n", (end.guid for end in ends))
    for switch in _switches_of(fabric, tables):
        yield f"Switch: guid {switch.guid:#018x}\n"
        if ends:
            costs = hops.by_port(switch)[:, rows].T
            cells = _HEX_CELLS[np.where(costs >= _UNREACHABLE, _NO_PATH, np.minimum(costs, _NO_PATH - 1))]
            yield np.hstack([starts, cells.reshape(len(ends), -1), stops])[costs[:, 0] < _UNREACHABLE].tobytes()


def _write_path_sls(fabric: Fabric, tables: Tables, service: ServiceLevels) -> Iterator[bytes]:
    """A line for each path, with the source's node GUID, the destination LID and the SL.

    If a host's ports use different SLs, the node's GUID has the SLs of the lowest port, and each port that differs has
    more lines under its port GUID. ibdmchk stops at any GUID that is not a channel adapter's node GUID, but it skips
    a line in which a tab follows the GUID. So the lines of ports and of routers have a tab there.
    """
    ends = _destinations_by_lid(fabric, tables)
    lids = np.array([end.lid for end in ends if end.lid < service.levels.shape[1]], np.intp)
    endings = np.array([[b"%d %d\n" % (lid, sl) for sl in range(SERVICE_LEVELS)] for lid in lids.tolist()], object)
    ports_of: dict[int, list[_Destination]] = {}
    for end in sorted(_destinations(fabric, tables), key=lambda end: (guid_order(end.node.guid), end.port)):
        if not end.node.is_switch:
            ports_of.setdefault(end.node.guid, []).append(end)

    def levels_of(port: _Destination) -> ByteArray:
        row = service.rows.get(port.guid)
        return np.zeros(len(lids), np.uint8) if row is None else service.levels[row].take(lids)

    def lines(guid: int, levels: ByteArray) -> bytes:
        gap = b" " if guid in fabric.nodes and fabric.nodes[guid].kind is NodeKind.HOST else b"\t"
        return (b"0x%016x" % guid + gap).join([b"", *endings[np.arange(len(lids)), levels].tolist()])

    for guid, ports in ports_of.items() if len(lids) else ():
        # A port that shares the node's GUID cannot be named apart from it, so the node's lines are that port's.
        main_port = next((port for port in ports if port.guid == guid), ports[0])
        yield lines(guid, levels_of(main_port))
        for port in ports:
            needs_own_lines = main_port.guid == guid or not np.array_equal(levels_of(port), levels_of(main_port))
            if port is not main_port and needs_own_lines:
                yield lines(port.guid, levels_of(port))


def _write_sl_to_vl(fabric: Fabric, tables: Tables) -> Iterator[str]:
    titles = "#in out : 0  1  2  3  4  5  6  7  8  9  10 11 12 13 14 15\n"
    rule = "#" + "-" * 56 + "\n"
    for lid, guid, node, port in sorted(_destinations(fabric, tables), key=lambda end: guid_order(end.guid)):
        heading = f'{_KIND_NAMES[node.kind]} {guid:#018x}, base LID {lid}, "{description(node.name)}"\n'
        rows = _switch_lanes(node, tables) if node.is_switch else [(0, 0, _host_lanes(node, port, tables))]
        lines = (f"{in_port:<3} {out_port:<3} :{_lane_cells(lanes)}\n" for in_port, out_port, lanes in rows)
        yield "".join([heading, titles, rule, *lines, rule, "\n"])


def _host_lanes(host: Node, port: int, tables: Tables) -> bytes:
    lanes = tables.settings.host_sl_to_vl.get(End(host.guid, port))
    if lanes is None and port in host.links:
        lanes = lanes_from_host(tables, *host.links[port][:2])
    # A host of which nothing is known must not seem to drop SL 15, as it would on VL15.
    return bytes(sl % MAX_DATA_LANES for sl in range(SERVICE_LEVELS)) if lanes is None else lanes


def _switch_lanes(switch: Node, tables: Tables) -> Iterator[tuple[int, int, bytes]]:
    """Each input port and output port, with their VL for each SL."""
    lanes = tables.sl_to_vl.get(switch.guid)
    cabled = sorted(switch.links)
    for out_port in (0, *cabled) if switch.enhanced_port0 else cabled:
        for in_port in (0, *cabled):
            if lanes is not None and in_port < lanes.shape[0] and out_port < lanes.shape[1]:
                yield in_port, out_port, lanes[in_port, out_port].tobytes()
            else:
                yield in_port, out_port, bytes(range(SERVICE_LEVELS))


@lru_cache(maxsize=256)
def _lane_cells(lanes: bytes) -> str:
    return "".join(f" {lane:<2}" for lane in lanes)


def _write_far(fabric: Fabric, tables: Tables, groups: PortGroups) -> Iterator[str | bytes]:
    """The port groups. Like emu's manager, it numbers a switch's groups in the order of the first LID to use each."""
    yield "# The port groups of adaptive routing, written by emu.\nFile version: 1\n"
    top = tables.ports.shape[1] - 1
    text = _template(b"0x%04x  000          Static     00000\n", range(1, top + 1))
    rule = "-" * 40
    for switch in _switches_of(fabric, tables):
        if switch.guid in groups.unknown:
            continue
        row = tables.rows[switch.guid]
        adapts = switch.guid in groups.sl_masks
        places = groups.numbers[row, 1:] if adapts else np.zeros(top, np.uint8)
        in_use = list(dict.fromkeys(places[places > 0].tolist()))
        yield f"\nSwitch {switch.guid:#018x}\n"
        if adapts:
            yield f"SL mask: {groups.sl_masks[switch.guid]:#06x}\n"
        yield f"\nGroups Definition:\nGroup  Sub Group  WHBF  Ports\n{rule}\n"
        for number, place in enumerate(in_use):
            yield f"{number:<6} 0          0     {''.join(f'{port},' for port in groups.members[place])}\n"
        yield f"\nLFT Definition:\nPLFT_NUM: 0, top: {top:#06x}\nLID     Static Port  Lid State  Group\n{rule}\n"
        number_of = np.zeros(len(groups.members), np.intp)
        number_of[in_use] = np.arange(1, len(in_use) + 1)
        text[:, 8:11] = _DECIMAL[tables.ports[row, 1:]]
        states = np.vstack([_template(b"Static     %05d", [0]), _template(b"Free       %05d", range(len(in_use)))])
        text[:, 21:-1] = states[number_of[places]]
        yield text.tobytes()
