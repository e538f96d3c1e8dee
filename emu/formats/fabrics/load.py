"""A fabric from a spec, from a file of any format, or from a folder of dumps."""

import contextlib
import gc
import importlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from emu.base.errors import InputError, LimitError
from emu.base.files import PathLike, guarded, inputs_so_far, note_inputs
from emu.base.limits import MAX_FABRIC_FILE_BYTES
from emu.fabric.model import Fabric
from emu.fabric.spec import SPEC_EXAMPLES, from_spec, is_spec
from emu.formats.folder import Folder, is_folder
from emu.formats.settings.lists import read_node_names
from emu.formats.text import read_text, source_name, without_colours

_MAX_LINES = MAX_FABRIC_FILE_BYTES // 32  # bounds the time for a file of very short lines
_READERS = ("ibnetdiscover", "port_list", "subnet_list", "db_csv", "net_dump", "iblinkinfo")
"""Modules that have a SIGNATURE and a `parse`. Each is imported only in its turn, as compiling patterns takes time."""
_IN_A_FOLDER = ("fabric.net", "*.db_csv", "*.ibnetdiscover", "opensm-subnet.lst", "*.lst", "*.net_dump", "*.iblinkinfo")
"""The files to look for in a folder of dumps, the most detailed first."""
_NOT_READ = {
    r"Ty\s*:\s*#\s*:\s*#IB": "ibdiagnet's net_dump_ext; give the ibdiagnet2.db_csv or ibdiagnet2.net_dump beside it",
    r"(?i:SwitchName|BlockName)=": "Slurm's topology.conf, which has no cables; give the output of ibnetdiscover",
    r"[\w/]++[^\S\n]++-[\w.-]*>[^\S\n]++\S++[^\S\n]++\S++[^\S\n]++[\w/]++": (
        "an ibdm topology file, whose boxes only ibdm can take apart; give the output of ibnetdiscover, "
        "or the plan as a CSV cabling list"
    ),
    r"Unicast lids \[|\w*dump_ucast_routes:": "a dump of forwarding tables; give it as --tables, beside a fabric",
    r"(?:Switch|Ca)\s*:\s*0x\w+ ports \d": "a list of nodes, which has no cables; give the output of ibnetdiscover",
}
"""The signatures of files that are easily mistaken for a fabric, each with what the error says of it."""
_LIKE_A_SPEC = re.compile(r"[\w+-]{2,}:[^/\\]*")


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause the garbage collector. Loading makes many small objects and no cycles, and collecting doubles its time."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()


@_collector_paused()
@guarded()
def load_fabric(source: PathLike, *, node_name_map: PathLike | Mapping[int, str] | None = None) -> Fabric:
    """Read a file or a folder of dumps, or generate a spec.

    `-` is standard input. A file whose name is also a spec is read as a file.

    `node_name_map` is a file, or names by node GUID.
    """
    fabric = _load(source)
    if node_name_map is not None:
        apply_node_names(fabric, node_name_map)
    fabric.read_from = inputs_so_far()
    return fabric


def apply_node_names(fabric: Fabric, names: PathLike | Mapping[int, str]) -> Mapping[int, str]:
    """Rename the fabric's nodes in place, and return the names. A map may well name nodes of other fabrics too."""
    if not isinstance(names, Mapping):
        names, warnings = read_node_names(names)
        fabric.warnings += warnings
    if fabric.nodes.keys().isdisjoint(names):
        fabric.warnings.append("the node name map names no node of the fabric; it takes node GUIDs, not those of ports")
    fabric.rename(names)
    return names


def parse_fabric(text: str, source: str = "text") -> Fabric:
    """Read the text of a fabric file. Its content tells the format."""
    if len(text) > _MAX_LINES and text.count("\n") > _MAX_LINES:
        raise LimitError(f"holds more than the limit of {_MAX_LINES:,} lines", source)
    text = without_colours(text)
    for name in _READERS:
        if (fabric := _parse_as(name, text, source)) is not None:
            return fabric
    for signature, what in _NOT_READ.items():
        if re.search(rf"(?m)^[^\S\n]*+(?:{signature})", text[: 1 << 20]):
            raise InputError(f"this is {what}", source)
    if (fabric := _parse_as("cabling_list", text, source)) is not None:
        return fabric
    raise InputError(
        "no node was found; emu reads the output of ibnetdiscover and iblinkinfo, ibdiagnet's db_csv, net_dump and "
        "lst, OpenSM's subnet.lst, ibsim net files, and CSV cabling lists",
        source,
    )


def _parse_as(name: str, text: str, source: str) -> Fabric | None:
    reader = importlib.import_module(f"emu.formats.fabrics.{name}")
    fabric: Fabric | None = reader.parse(text, source) if reader.SIGNATURE.search(text) else None
    return fabric if fabric is not None and fabric.nodes else None


def _load(source: PathLike) -> Fabric:
    if isinstance(source, str) and not os.path.isfile(source):  # noqa: PTH113 (Path raises on a name that is too long)
        if is_spec(source) and (":" in source or not is_folder(source)):
            plan = from_spec(source)
            plan.states_guids = False
            return plan
        if _LIKE_A_SPEC.fullmatch(source) and not is_folder(source):
            raise InputError(f"neither a file nor a spec such as {SPEC_EXAMPLES}", source)
    if is_folder(source):
        return _load_folder(Path(source))
    return parse_fabric(read_text(source), source_name(source))


def _load_folder(path: Path) -> Fabric:
    note_inputs([path])
    folder = Folder(path)
    if (file := folder.find(*_IN_A_FOLDER)) is None:
        raise InputError(f"the folder holds no file that describes a fabric ({', '.join(_IN_A_FOLDER)})", str(path))
    fabric = _load(file)
    if (labelled := folder.find("*.net_dump")) and labelled != file:
        with contextlib.suppress(InputError):  # the labels are only a convenience
            for switch in _load(labelled).switches:
                if switch.guid in fabric.nodes:
                    fabric.nodes[switch.guid].port_labels = switch.port_labels
    return fabric
