"""OpenSM's GUID files, such as those of roots and of compute nodes: one GUID on a line."""

import re
from collections.abc import Iterable, Iterator

from emu.base.errors import InputError
from emu.base.files import PathLike
from emu.base.limits import MAX_GUID_FILE_BYTES
from emu.formats.text import c_integer, excerpt, read_text, source_name, statements

_BARE_HEX = re.compile(r"[0-9a-fA-F]{16}")


def guid_of(word: str) -> int | None:
    """A GUID as a C literal, or as the 16 hex digits that tools print; None for anything else."""
    # Sixteen digits that do not start with 0 are a decimal literal to OpenSM.
    bare = _BARE_HEX.fullmatch(word) and (word[0] == "0" or not word.isdecimal())
    return (int(word, 16) if bare else c_integer(word)) or None


def read_guids(path: PathLike) -> tuple[int, ...]:
    """Each GUID once, in the file's order. What follows a GUID on its line is a remark, as it is to OpenSM."""
    guids: dict[int, None] = {}
    for number, words in statements(read_text(path, MAX_GUID_FILE_BYTES)):
        guid = guid_of(words[0])
        if guid is None:
            cause = f'"{excerpt(words[0])}" is not a GUID such as 0x0002c90300001234'
            raise InputError(cause, source_name(path), number)
        if len(words) > 1 and words[1].lower().startswith("0x"):
            raise InputError("a line holds one GUID", source_name(path), number)
        guids[guid] = None
    if not guids:
        raise InputError("no GUID was found", source_name(path))
    return tuple(guids)


def write(guids: Iterable[int]) -> Iterator[str]:
    return (f"{guid:#018x}\n" for guid in guids)
