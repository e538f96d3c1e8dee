"""OpenSM's opensm.conf: `key value` on each line."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from emu.base.errors import InputError
from emu.base.files import PathLike
from emu.base.limits import MAX_GUID_FILE_BYTES
from emu.formats.settings.opensm_keys import KEYS_BY_SL, MACHINE_KEYS, SUBNET_KEYS, USUAL_FILES
from emu.formats.text import c_integer, excerpt, numbered_lines, read_text, source_name

_LINE = re.compile(r"(\w++)(?:\s++(?!=)(.*)|)", re.ASCII | re.DOTALL)
_PLAIN_VALUE = re.compile(r"[\w \t,:.+-]*+", re.ASCII)
_UNSET = "(null)"
_LINE_BYTES = 1021
"""OpenSM takes the rest of a longer line for a line of its own."""
_DEFAULTS = SUBNET_KEYS | MACHINE_KEYS | USUAL_FILES


class Setting(NamedTuple):
    """One line of opensm.conf, or one flag that stands for such a line."""

    key: str
    value: str
    """The text of the value, which is empty for `(null)`."""
    source: str
    line: int | None = None

    def error(self, cause: str) -> InputError:
        return InputError(cause, self.source, self.line)

    def number(self) -> int:
        if (number := c_integer(self.value)) is None:
            raise self.error(f'{self.key} is a whole number, not "{excerpt(self.value)}"')
        return number

    @property
    def is_on(self) -> bool:
        return self.value == "TRUE"  # to OpenSM, `true` and `1` are false

    @property
    def is_default(self) -> bool:
        usual = _DEFAULTS.get(self.key, "")
        if not self.value or not usual:
            return not self.value
        if usual in ("TRUE", "FALSE"):
            return self.is_on == (usual == "TRUE")
        if usual.endswith(".conf"):  # each distribution has its own folder for these
            return PurePosixPath(self.value).name == usual
        if (number := c_integer(usual)) is not None:
            return c_integer(re.sub("^0x0+(?=.)", "0x", self.value)) == number
        return self.value.split() == usual.split()

    def __str__(self) -> str:
        """The setting as messages show it, which is without the value of a secret such as `m_key`."""
        return self.key if self.key.endswith("key") else f"{self.key} {excerpt(self.value)}"


def read_settings(path: PathLike) -> dict[str, Setting]:
    """The settings by key, or by key and SL where a key has a line for each SL. As in OpenSM, the last line counts."""
    source = source_name(path)
    settings = {}
    for number, line in numbered_lines(read_text(path, MAX_GUID_FILE_BYTES)):
        if not (statement := line.partition("#")[0].strip()):
            continue
        if (match := _LINE.fullmatch(statement)) is None:
            cause = f"a line of opensm.conf is a key, a space and a value, not: {excerpt(statement)}"
            raise InputError(cause, source, number)
        key, value = match.groups("")
        if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'":
            value = value[1:-1]
        name = " ".join([key, *value.split()[:1]]) if key in KEYS_BY_SL else key
        settings[name] = Setting(key, "" if value == _UNSET else value, source, number)
    return settings


def subnet_lines(settings: Iterable[Setting]) -> list[str]:
    """The lines for OpenSM's copy of the settings in SUBNET_KEYS. A value that could hide another key is refused."""
    lines = []
    for setting in settings:
        if setting.key not in SUBNET_KEYS or not setting.value:
            continue
        lines.append(f"{setting.key} {setting.value}\n")
        if not _PLAIN_VALUE.fullmatch(setting.value):
            raise setting.error(f"the value of {setting.key} has a character that OpenSM has no use for")
        if len(lines[-1]) > _LINE_BYTES:
            raise setting.error(f"the line is longer than {_LINE_BYTES:,} bytes, where OpenSM cuts a line in two")
    return lines
