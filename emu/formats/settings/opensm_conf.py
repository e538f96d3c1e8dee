"""OpenSM's opensm.conf: `key value` on each line."""

import re
from typing import NamedTuple

from emu.base.errors import InputError
from emu.base.files import PathLike
from emu.base.limits import MAX_GUID_FILE_BYTES
from emu.formats.text import c_integer, excerpt, numbered_lines, read_text, source_name

_LINE = re.compile(r"(\w++)(?:\s++(?!=)(.*)|)", re.ASCII | re.DOTALL)
_UNSET = "(null)"


class Setting(NamedTuple):
    key: str
    value: str
    """Empty if it is unset."""
    source: str
    line: int

    def error(self, cause: str) -> InputError:
        return InputError(cause, self.source, self.line)

    def number(self) -> int:
        if (number := c_integer(self.value)) is None:
            raise self.error(f'{self.key} is a whole number, not "{excerpt(self.value)}"')
        return number


def read_settings(path: PathLike) -> dict[str, Setting]:
    """By key. The last line for a key counts, as it does for OpenSM."""
    source, settings = source_name(path), {}
    for number, line in numbered_lines(read_text(path, MAX_GUID_FILE_BYTES)):
        if not (statement := line.partition("#")[0].strip()):
            continue
        if (match := _LINE.fullmatch(statement)) is None:
            cause = f"a line of opensm.conf is a key, a space and a value, not: {excerpt(statement)}"
            raise InputError(cause, source, number)
        value = match[2] or ""
        if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'":
            value = value[1:-1]
        settings[match[1]] = Setting(match[1], "" if value == _UNSET else value, source, number)
    return settings
