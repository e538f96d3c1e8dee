"""What the judge must know of a manager's command: the partitions that it is given, and the files that it lacks."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import attrs

from emu.base.errors import UsageError
from emu.base.files import PathLike
from emu.fabric.model import End, Fabric
from emu.fabric.partitions import Partitions
from emu.launch.program import ProgramLauncher
from emu.scenario.config.site import caveat_of, read_command
from emu.scenario.partitions import resolve_partitions


class PreparedCommand(NamedTuple):
    launcher: ProgramLauncher
    partitions: Partitions | None
    caveat: str | None


def prepare_command(
    command: Sequence[PathLike | int],
    given: PathLike | Sequence[str] | Partitions | None,
    fabric: Fabric,
    manager: End,
    warnings: list[str],
    cwd: PathLike | None = None,
) -> PreparedCommand:
    """`given` are the partitions of the run's own option."""
    launcher = ProgramLauncher(command, cwd=cwd)
    with contextlib.nullcontext() if cwd is None else contextlib.chdir(cwd):
        site = read_command(list(map(str, launcher.command)))
    qos = site is not None and site["qos"].is_on
    partitions = None if given is None else resolve_partitions(given, fabric, manager, warnings, qos)
    if site is None:
        if partitions is not None:
            warnings.append(f"emu only judges by {partitions.source}; the command must give it to {launcher.name}")
        return PreparedCommand(launcher, partitions, None)
    if named := site.files.get("partition_config_file"):
        own = resolve_partitions(Path(cwd or "", named), fabric, manager, warnings if partitions is None else [], qos)
        if partitions is not None and partitions != own:
            raise UsageError(f"OpenSM is given {named}, which differs from {partitions.source}; give only one of them")
        partitions = own
    absent = site.absent_files(site.engines, ["partition_config_file"] if partitions else [])
    return PreparedCommand(attrs.evolve(launcher, keeps_own_partitions=bool(named)), partitions, caveat_of(absent))


class ServedCommand(NamedTuple):
    words: Sequence[str]
    partitions: PathLike | Sequence[str] | None
    qos: bool = False


def share_partitions(command: Sequence[str], given: PathLike | Sequence[str] | None) -> ServedCommand:
    """For a command on the wall clock: a partitions file that it or the run names is given to both."""
    if (site := read_command(command, is_served=True)) is None:
        return ServedCommand(command, given)
    named = site.files.get("partition_config_file")
    if named is None and isinstance(given, str | os.PathLike):
        command = [*command, "--Pconfig", os.fspath(Path(given).absolute())]
    return ServedCommand(command, named if given is None else given, site["qos"].is_on)
