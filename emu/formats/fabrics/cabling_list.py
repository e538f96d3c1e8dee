"""A cabling list as a spreadsheet saves it: a row for each cable, with the name and the port of either end.

There is no standard layout, so the delimiter and the columns are guessed from the row of titles, or else from the first
row that looks like a cable. The list has no GUIDs, so they are made up from the names. Whether a node is a switch
or a host is guessed from its ports and its name.
"""

import collections
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from emu.base.enums import DEFAULT_SPEED, DEFAULT_WIDTH, NodeKind
from emu.base.errors import InputError
from emu.base.limits import MAX_PORTS
from emu.fabric.blueprint import stable_guid
from emu.fabric.model import Fabric, Node
from emu.formats.fabrics.draft import Draft, Rate, rate_of
from emu.formats.text import Place, csv_cells, excerpt, numbered_lines, unended_line

SIGNATURE = re.compile(r"[,;\t]")

_HEADER_WITHIN_LINES = 50
_PORT_NUMBERS = range(1, MAX_PORTS + 1)
_PORT_TITLE = re.compile(r"port|interface")
_NODE_TITLE = re.compile(r"node|dev|name|switch|host|leaf|spine|from|source|src|dest|dst|start|end|peer|\b(?:to|a|b)\b")
_OTHER_TITLE = re.compile(r"rack|row\b|type|guid|\blid\b|cable|length|label|model|location|room|\bu\b|\bru\b|elevation")
_NUMBER = re.compile(r"(?:port|p)?\s*+0*([0-9]{1,3})(?:[.,]0+)?", re.IGNORECASE)
_IB_PORT = re.compile(r"IB[\s_-]*+Port\s*+0*([0-9]{1,3})", re.IGNORECASE)
_LABEL = re.compile(r"(?:port\s*+)?((?:[0-9]{1,3}/){1,3}[0-9]{1,3}|sw[0-9]{1,3}p[0-9](?:s[0-9])?)", re.IGNORECASE)
_BLADE = re.compile(r"blade ([0-9]{1,2})_port ([0-9])/([0-9]{1,3})", re.IGNORECASE)
_TWIN_PORT = re.compile(r"(?:1/|sw)?([0-9]+)[/p]([12])")
_ADAPTER = re.compile(r"(?:(\S+)\s+)?((?:HCA-|mlx[0-9]_|ib)\w+)(?:[:/]([12]))?", re.IGNORECASE)
_QUOTED_CELL = re.compile(r'(?<![^,;\t\n])"(?>(?:[^"]|""){1,256})"(?![^,;\t\n])')
_WIDTH = re.compile(r"\s*([0-9]{1,2})(?![0-9])")
_SPEED = re.compile(r"FDR10|[SDQFEHNX]DR", re.IGNORECASE)
_LIKE_A_SWITCH = re.compile(r"MF0;|spine|leaf|core|switch|\bsw", re.IGNORECASE)


class _CableEnd(NamedTuple):
    name: str
    port: int | str
    """A number, or a label."""
    is_ib_port: bool = False
    """Whether it is written `IB Port N`, as UFM counts a server's adapters."""


class _Row(NamedTuple):
    ends: list[_CableEnd]
    rate: Rate
    place: Place


class _Layout(NamedTuple):
    delimiter: str
    columns: list[tuple[int, int | None]]
    """The columns of each end's name and port. With no port column, a cell holds `NAME:PORT`."""
    titles: list[str]


def parse(text: str, source: str) -> Fabric:
    """Read a cabling list. Any other text gives an empty fabric."""
    draft = Draft()
    rows = _with_adapters(list(_rows(draft, text, source)))
    adapters = {end.name for ends, _, _ in rows for end in ends if end.is_ib_port}
    ports: dict[str, dict[int | str, Place]] = collections.defaultdict(dict)
    for ends, _, place in rows:
        for name, port, _ in ends:
            ports[name].setdefault(port, place)
    nodes = {name: _node(draft, name, own, is_adapter=name in adapters) for name, own in ports.items()}
    for ends, rate, place in rows:
        near, far = ((nodes[name], _number(nodes[name], port)) for name, port, _ in ends)
        draft.cable(*near, *far, Rate(rate.width or DEFAULT_WIDTH, rate.speed or DEFAULT_SPEED), place)
    fabric = draft.finish()
    fabric.states_rates = all(rate.speed for _, rate, _ in rows)
    fabric.states_guids = False
    return fabric


def _with_adapters(rows: list[_Row]) -> list[_Row]:
    """Turn each `IB Port N` of a server into an adapter of its own.

    If any cable has an `IB Port N` at both ends, the list names switch ports that way too, so all stay plain ports.
    """
    if any(all(end.is_ib_port for end in row.ends) for row in rows):
        return [row._replace(ends=[_CableEnd(name, port) for name, port, _ in row.ends]) for row in rows]
    counts = collections.Counter(name for name, _, _ in {end for row in rows for end in row.ends if end.is_ib_port})

    def adapter(end: _CableEnd) -> _CableEnd:
        name = end.name if counts[end.name] == 1 else f"{end.name} HCA-{end.port}"
        return _CableEnd(name, 1, is_ib_port=True) if end.is_ib_port else end

    return [row._replace(ends=list(map(adapter, row.ends))) for row in rows]


def _rows(draft: Draft, text: str, source: str) -> Iterator[_Row]:
    layout = None
    last_number = text.count("\n") + 1 if unended_line(text) else None
    earlier: list[list[str]] = []
    for number, line in _records(text):
        if layout is None:
            if number > _HEADER_WITHIN_LINES:
                return
            if (layout := _layout(line)) is None or layout.titles:
                continue
        cells = _cells(line, layout.delimiter)
        if not any(cells) or cells[0].startswith("#") or _titles(cells) == layout.titles:
            continue
        if number == last_number and _seems_cut(line, cells, earlier, layout):
            draft.warnings.append(f"the file may be cut short, as its last row stops midway: {excerpt(line)}")
        ends = [_cable_end(cells, *columns) for columns in layout.columns]
        if ends[0] is None or ends[1] is None:
            is_heading = sum(map(bool, cells)) == 1
            if is_heading or _is_spare_port(cells, layout):
                continue
            cause = f"a cable has a name and a port at each end, and this row has: {excerpt(line)}"
            raise InputError(cause, source, number)
        earlier.append(cells)
        yield _Row([ends[0], ends[1]], _rate(cells, layout), (source, number))


def _records(text: str) -> Iterator[tuple[int, str]]:
    """The lines, each joined with those that follow a line break within one of its quoted cells."""
    text = unicodedata.normalize("NFC", text).replace("\0", "")
    joined = _QUOTED_CELL.sub(lambda cell: cell[0].replace("\n", "\r"), text)
    breaks = 0
    for number, line in numbered_lines(joined):
        yield number + breaks, line
        breaks += line.count("\r")


def _rate(cells: list[str], layout: _Layout) -> Rate:
    named = dict(zip(layout.titles, cells, strict=False))
    stated = " ".join(named.get(title, "") for title in ("width", "speed", "rate"))
    width, speed = _WIDTH.match(stated), _SPEED.search(stated)
    return rate_of(width[1] if width else "", speed[0] if speed else "")


def _seems_cut(line: str, cells: list[str], earlier: list[list[str]], layout: _Layout) -> bool:
    """Whether a last row that no newline ends has an open quote, or lacks a cell or speed that all others have."""
    if line.count('"') % 2 or len(cells) < min(map(len, earlier), default=len(layout.titles)):
        return True
    return bool(earlier) and not _rate(cells, layout).speed and all(_rate(row, layout).speed for row in earlier)


def _layout(line: str) -> _Layout | None:
    """The layout that a line shows, if it is a row of titles or a first cable."""
    delimiter = max(",;\t", key=line.replace("MF0;", "").count)
    cells = _cells(line, delimiter)
    for ends in ([(0, 1), (2, 3)], [(0, None), (1, None)]):
        if not line.lstrip().startswith("#") and all(_cable_end(cells, *columns) for columns in ends):
            return _Layout(delimiter, list(ends), [])
    titles = _titles(cells)
    useful = [(at, title) for at, title in enumerate(titles) if len(title) < 40 and not _OTHER_TITLE.search(title)]
    ports = [at for at, title in useful if _PORT_TITLE.search(title)]
    names = [at for at, title in useful if at not in ports and _NODE_TITLE.search(title)]
    if len(names) == len(ports) == 2:
        return _Layout(delimiter, list(zip(names, ports, strict=True)), titles)
    return None


def _cells(line: str, delimiter: str) -> list[str]:
    return [" ".join(cell.split()) for cell in csv_cells(line, delimiter)]


def _titles(cells: list[str]) -> list[str]:
    return [cell.lstrip("# ").lower().replace("_", " ") for cell in cells]


def _is_spare_port(cells: list[str], layout: _Layout) -> bool:
    """Whether the cells of one end are all empty."""
    return any(not any(cells[at] for at in end if at is not None and at < len(cells)) for end in layout.columns)


def _cable_end(cells: list[str], name_at: int, port_at: int | None) -> _CableEnd | None:
    if max(name_at, port_at or 0) >= len(cells):
        return None
    name, port = cells[name_at].rpartition(":")[::2] if port_at is None else (cells[name_at], cells[port_at])
    if not name:
        return None
    if number := _NUMBER.fullmatch(port):
        return _CableEnd(name, int(number[1]))
    if number := _IB_PORT.fullmatch(port):
        return _CableEnd(name, int(number[1]), is_ib_port=True)
    if label := _LABEL.fullmatch(port):
        return _CableEnd(name, label[1])
    if blade := _BLADE.fullmatch(port):  # UFM's way to name a chip on a director's line card, and its port
        return _CableEnd(f"{name}/L{blade[1]:0>2}/U{blade[2]}", int(blade[3]))
    if adapter := _ADAPTER.fullmatch(port):  # a machine's "port" is an adapter, which is a node of its own
        return _CableEnd(f"{adapter[1] or name} {adapter[2]}", int(adapter[3] or 1))
    return None


def _node(draft: Draft, name: str, ports: dict[int | str, Place], *, is_adapter: bool) -> Node:
    """Add a node, and number the ports that have labels.

    A twin-port cage holds two ports, so `1/3/2` (cage 3, second port) is port 6. Any other label, and a label whose
    number is taken or out of range, gets the lowest free number.
    """
    labels: dict[str, int] = {}
    taken = {port for port in ports if isinstance(port, int)}
    for label in (port for port in ports if isinstance(port, str)):
        twin = _TWIN_PORT.fullmatch(label)
        twin_port = 2 * (int(twin[1]) - 1) + int(twin[2]) if twin else 0
        wanted = [twin_port] if twin_port in _PORT_NUMBERS else []
        labels[label] = next((port for port in (*wanted, *_PORT_NUMBERS) if port not in taken), 0)
        taken.add(labels[label])
    is_adapter |= _ADAPTER.fullmatch(name) is not None
    has_switch_ports = bool(labels) or max(taken) > 2  # an adapter has at most two ports
    is_switch = has_switch_ports or (not is_adapter and _LIKE_A_SWITCH.search(name) is not None)
    kind = NodeKind.SWITCH if is_switch else NodeKind.HOST
    guid = stable_guid(kind, name, draft.nodes)
    node = Node(guid, kind, name, max(1, *taken), guid, port_labels=labels or None)
    return draft.add(node, next(iter(ports.values())))


def _number(node: Node, port: int | str) -> int:
    return port if isinstance(port, int) else (node.port_labels or {})[port]
