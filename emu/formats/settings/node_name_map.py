"""The node name map of OpenSM and infiniband-diags: a node's GUID and a name on each line."""

import re

from emu.base.errors import InputError
from emu.base.files import PathLike
from emu.base.limits import MAX_GUID_FILE_BYTES
from emu.base.text import first_few
from emu.formats.settings.guid_list import guid_of
from emu.formats.text import excerpt, numbered_lines, read_text, source_name

_LINE = re.compile(r'([^\s,;"#]++)[\s,;]*+["\u201c]?+([^"\u201d#]*+)')


def read_node_names(path: PathLike) -> tuple[dict[int, str], list[str]]:
    """The names by GUID, and warnings. As for the tools, a name ends at a quote or `#`, and a GUID's first counts."""
    names: dict[int, str] = {}
    nameless = []
    for number, line in numbered_lines(read_text(path, MAX_GUID_FILE_BYTES)):
        if not (line := line.strip()) or line[0] == "#":
            continue
        match = _LINE.match(line)
        if match is None or (guid := guid_of(match[1])) is None:
            cause = f'a line is a GUID and a name, such as 0x0002c90200001234 "spine-1", not: {excerpt(line)}'
            raise InputError(cause, source_name(path), number)
        if name := match[2].strip():
            names.setdefault(guid, name)
        else:
            nameless.append(f"line {number}")
    warning = f"{source_name(path)}: a GUID without a name is passed over ({first_few(nameless)})"
    return names, [warning] if nameless else []
