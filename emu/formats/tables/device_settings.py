"""The device settings that can stop a packet, as dumps show them: port states, MTUs, VLs and LinearFDBTop."""

import collections
import os
from collections.abc import Mapping, Sequence

from emu.base.errors import InputError
from emu.base.limits import FULL_MTU_BYTES, MAX_DATA_LANES
from emu.fabric.model import End, Fabric, Readings
from emu.fabric.tables import DeviceSettings
from emu.formats.fabrics import subnet_list
from emu.formats.fabrics.db_csv import adaptive_sl_masks
from emu.formats.fabrics.load import parse_fabric
from emu.formats.folder import Folder
from emu.formats.tables.scan import DumpedTable, Tool
from emu.formats.text import read_text


def readings_for(fabric: Fabric, folder: Folder) -> tuple[Readings, list[str]]:
    """The fabric's `Readings`, and warnings. Values that the fabric's file lacks come from the files in `folder`."""
    readings = fabric.readings
    warnings = []
    files = folder.find("ibdiagnet*.db_csv", "ibdiagnet*.net_dump"), folder.find(*subnet_list.FILE_NAMES)
    for file in filter(None, files):
        if os.path.realpath(file) in fabric.read_from:
            continue
        text = ""
        try:
            text = read_text(file)
            if file.name.startswith(subnet_list.FILE_NAMES) and "LOG=INI" not in text and "LOG=ARM" not in text:
                continue  # a subnet.lst can add only states other than Active, and a large one is slow to parse
            found = parse_fabric(text, str(file)).readings.of_cabled_ports(fabric.nodes)
        except InputError as error:
            warnings.append(f"{error}; the ports' settings in that file were not judged")
            found = Readings(adaptive_sl_masks=adaptive_sl_masks(text, fabric.switches))
        if found.states and not readings.states:
            warnings.append(f"{file} shows cables that are up but not Active")
        sl_masks = readings.adaptive_sl_masks
        if found.adaptive_sl_masks is not None:
            sl_masks = {**found.adaptive_sl_masks, **(sl_masks or {})}
        readings = Readings(
            readings.states or found.states,
            readings.mtu_bytes or found.mtu_bytes,
            readings.data_lanes or found.data_lanes,
            readings.linear_tops or found.linear_tops,
            sl_masks,
        )
    return readings, warnings


def linear_tops(readings: Readings, dumped: Sequence[DumpedTable]) -> dict[int, int]:
    """By switch GUID, the LinearFDBTop where it is known.

    The range in a heading of dump_fts or ibroute ends at the top, unless the user gave the tool a lower limit. One run
    of dump_fts has one limit for all switches, so a range that is shorter than another in the same file ends at the
    real top. OpenSM's headings are not used, as they show only what OpenSM meant to set.
    """
    longest: collections.Counter[str] = collections.Counter()
    at_least: collections.Counter[int] = collections.Counter()
    for table in dumped:
        guid, _, _, last_lid, tool = table.heading
        if tool is not Tool.MANAGER:
            at_least[guid] = max(at_least[guid], last_lid or 0)
        if tool is Tool.DUMP_FTS:
            longest[table.source] = max(longest[table.source], last_lid or 0)
    tops = dict(readings.linear_tops)
    for table in dumped:
        guid, _, _, last_lid, tool = table.heading
        if tool is Tool.DUMP_FTS and last_lid and last_lid < longest[table.source]:
            tops[guid] = last_lid
    # If a table goes beyond its switch's top, the top was read at another time. The table is what counts.
    return {guid: top for guid, top in tops.items() if top >= at_least[guid]}


def port_settings(fabric: Fabric, readings: Readings) -> DeviceSettings:
    """The settings to judge by. A port of which the dump says nothing is taken to stop no packet."""
    mtus = {end: size for end, size in readings.mtu_bytes.items() if end not in readings.states}
    packet_bytes = _usual_mtu_of_hosts(fabric, mtus)
    return DeviceSettings(
        data_lanes={end: lanes for end, lanes in readings.data_lanes.items() if lanes < MAX_DATA_LANES},
        packet_bytes=packet_bytes,
        small_mtus={end: size for end, size in mtus.items() if size < packet_bytes},
        states=readings.states,
    )


def _usual_mtu_of_hosts(fabric: Fabric, mtus: Mapping[End, int]) -> int:
    """The commonest MTU of the host ports, or of the switch ports that face them. A tie goes to the larger."""
    hosts = [host for host in fabric.hosts if not host.is_aggregation_node] if mtus else []
    ends = ((End(host.guid, port), End(*link[:2])) for host in hosts for port, link in host.links.items())
    counts = collections.Counter(filter(None, (mtus.get(own) or mtus.get(far) for own, far in ends)))
    return max(counts, key=lambda size: (counts[size], size), default=max(mtus.values(), default=FULL_MTU_BYTES))
