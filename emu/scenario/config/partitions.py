"""The partitions by which a run is judged, whether the `partitions` option or the manager's command names the file."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import attrs

from emu.base.errors import UsageError
from emu.base.files import PathLike
from emu.base.limits import DEFAULT_PARTITION, MAX_PARTITIONS_OF_A_PORT, PARTITION_BITS
from emu.base.text import counted, first_few
from emu.fabric.model import End, Fabric
from emu.fabric.partitions import Partitions
from emu.formats.settings.partitions import PartitionsLimitError, read_partitions
from emu.launch.launcher import Launcher
from emu.scenario.config.site import PARTITIONS_KEY, caveat_of, read_command


def resolve_partitions(
    given: PathLike | Sequence[str] | Partitions | None, fabric: Fabric, manager: End, warnings: list[str], qos: bool
) -> Partitions | None:
    """Read a partitions.conf or its lines, and check it against the fabric. Its SLs count only with OpenSM's `qos`."""
    if given is None:
        return None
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
            pkeys = partitions.keys_of(node.kind, guid, manager_guid)
            if len(pkeys) > MAX_PARTITIONS_OF_A_PORT:
                place = f"{fabric.label(End(node.guid, port))} is in {len(pkeys):,} partitions"
                cause = f"{place}, and a port holds {MAX_PARTITIONS_OF_A_PORT} P_Keys. OpenSM would drop some"
                line = partitions.first_lines.get(pkeys[MAX_PARTITIONS_OF_A_PORT] & PARTITION_BITS)
                raise PartitionsLimitError(cause, partitions.source, line)
            if guid == manager_guid and DEFAULT_PARTITION in pkeys:  # a P_Key without its top bit is limited
                warnings.append(
                    f"{partitions.source} makes the manager's port a limited member of the default partition, where"
                    " real hosts that are limited too could not query it; SELF=full, after ALL, would let them"
                )
    named = dict.fromkeys(grant.ports for grant in partitions.grants)
    if unknown := [guid for guid in named if isinstance(guid, int) and guid not in guids]:
        shown = [f"{guid:#018x}" + " (a node's GUID, not its port's)" * (guid in fabric.nodes) for guid in unknown]
        warnings.append(
            f"{partitions.source} names {counted(len(shown), 'port')} not in the fabric: {first_few(shown)}"
        )
    return partitions


class PreparedCommand(NamedTuple):
    launcher: Launcher
    partitions: Partitions | None
    caveat: str | None
    """The clause about files that the command names and that are missing, if they could change the verdict."""
    has_policy: bool = False


def prepare_command(
    command: Sequence[PathLike | int],
    given: PathLike | Sequence[str] | Partitions | None,
    fabric: Fabric,
    manager: End,
    warnings: list[str],
    cwd: PathLike | None = None,
) -> PreparedCommand:
    """Make the launcher of a program in lock step, and find the partitions that both it and the judge will use.

    `given` is the run's `partitions` option. It is an error if the command names a file with different partitions.
    """
    from emu.launch.program import ProgramLauncher  # noqa: PLC0415 - importing it takes 20 ms

    launcher = ProgramLauncher(command, cwd=cwd)
    with contextlib.nullcontext() if cwd is None else contextlib.chdir(cwd):
        site = read_command(launcher.words)
    qos = site is not None and site["qos"].is_on
    partitions = resolve_partitions(given, fabric, manager, warnings, qos)
    if site is None:
        if partitions is not None:
            warnings.append(f"emu only judges by {partitions.source}; the command must give it to {launcher.name}")
        return PreparedCommand(launcher, partitions, None)
    if named := site.files.get(PARTITIONS_KEY):
        own = resolve_partitions(Path(cwd or "", named), fabric, manager, warnings if partitions is None else [], qos)
        if partitions is not None and partitions != own:
            raise UsageError(f"OpenSM is given {named}, which differs from {partitions.source}; give only one of them")
        partitions = own
    absent = site.absent_files(site.engines, [PARTITIONS_KEY] if partitions else [])
    caveat = caveat_of(absent, has_policy=site.has_policy)
    return PreparedCommand(
        attrs.evolve(launcher, keeps_own_partitions=bool(named)), partitions, caveat, site.has_policy
    )


class ServedCommand(NamedTuple):
    words: Sequence[str]
    partitions: PathLike | Sequence[str] | None
    qos: bool = False


def share_partitions(command: Sequence[str], given: PathLike | Sequence[str] | None) -> ServedCommand:
    """Make an OpenSM under `emu serve` and the judge agree on the partitions.

    If only the command or only `given`, the run's option, names a partitions file, both get that file.
    """
    if (site := read_command(command, is_served=True)) is None:
        return ServedCommand(command, given)
    named = site.files.get(PARTITIONS_KEY)
    if named is None and isinstance(given, str | os.PathLike):
        command = [*command, "--Pconfig", os.fspath(Path(given).absolute())]
    return ServedCommand(command, named if given is None else given, site["qos"].is_on)
