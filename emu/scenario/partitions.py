"""What the `partitions` option comes to for one fabric."""

from collections.abc import Sequence

from emu.base.files import PathLike
from emu.base.limits import DEFAULT_PARTITION, MAX_PARTITIONS_OF_A_PORT
from emu.base.text import counted, first_few
from emu.fabric.model import End, Fabric
from emu.fabric.partitions import Partitions
from emu.formats.settings.partitions import PartitionsLimitError, read_partitions


def resolve_partitions(
    given: PathLike | Sequence[str] | Partitions, fabric: Fabric, manager: End, warnings: list[str], qos: bool
) -> Partitions:
    if isinstance(given, Partitions):
        partitions = given
    else:
        host_ports = sum(len(host.links) for host in fabric.subnet(manager).hosts)
        partitions = read_partitions(given, host_ports * (host_ports - 1), qos)
    warnings += partitions.warnings
    manager_guid = fabric.nodes[manager.guid].address(manager.port).guid
    guids = set()
    for node in fabric.nodes.values():
        for port in [0] if node.is_switch else range(1, node.port_count + 1):
            guids.add(guid := node.address(port).guid)
            keys = partitions.keys_of(node.kind, guid, manager_guid)
            if len(keys) > MAX_PARTITIONS_OF_A_PORT:
                place = f"{fabric.label(End(node.guid, port))} is in {len(keys):,} partitions"
                cause = f"{place}, and a port holds {MAX_PARTITIONS_OF_A_PORT} P_Keys. OpenSM would drop some"
                line = partitions.first_lines.get(keys[MAX_PARTITIONS_OF_A_PORT] & DEFAULT_PARTITION)
                raise PartitionsLimitError(cause, partitions.source, line)
            if guid == manager_guid and DEFAULT_PARTITION in keys:
                warnings.append(
                    f"{partitions.source} makes the manager's port a limited member of the default partition, where"
                    " real hosts that are limited too could not query it; SELF=full, after ALL, would let them"
                )
    named = dict.fromkeys(grant.ports for grant in partitions.grants)
    if strangers := [guid for guid in named if isinstance(guid, int) and guid not in guids]:
        shown = [f"{guid:#018x}" + " (a node's GUID, not its port's)" * (guid in fabric.nodes) for guid in strangers]
        warnings.append(
            f"{partitions.source} names {counted(len(shown), 'port')} not in the fabric: {first_few(shown)}"
        )
    return partitions
