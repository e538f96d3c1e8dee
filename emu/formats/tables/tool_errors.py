"""What dump_fts and ibroute write to standard error, where a dump has kept it."""

import re
from collections.abc import Iterable, Iterator

import attrs

_MESSAGES = re.compile(r"(?:(?:ibwarn: \[\d++\] |SubnGet\(\w*+\) failed).*+\n)+")
_FAILED_READ = re.compile(r"SubnGet\(LFT\) failed .*Node GUID 0x([0-9a-f]{1,16}) .* AM 0x([0-9a-f]{1,3})")
_FAILED_IN_DISCOVERY = re.compile(r" Attr 0x([0-9a-f]{1,4}):\d++\) bad status")
_SWITCH_INFO = "12"
_COMMAND_THAT_KEEPS_THEM = re.compile(r"^\++ .*\bdump_l?fts\b|\bdump_l?fts\b.*2>&1", re.MULTILINE)
"""A shell writes its trace of a command, which starts with +, to standard error too."""


@attrs.define
class ToolErrors:
    """Those of one file."""

    are_kept: bool = False
    """Whether the file shows that it took in standard error, so that a read without a message did not fail."""
    switch_info_failed: bool = False
    failed_blocks: dict[int, set[int]] = attrs.Factory(dict)
    """The blocks of 64 LIDs that dump_fts says it could not read, by the switch's GUID."""

    def take_from(self, pieces: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
        """The text with a blank line for each message.

        Output to a file is buffered and errors are not, so a message usually stands in the middle of an entry. The
        entry's halves are joined again.
        """
        half_line = ""
        for number, piece in pieces:
            self._note(piece)
            text = half_line + piece
            half_line = ""
            if "ibwarn: " in text or "SubnGet(" in text:
                text, half_line = _without_messages(text)
            yield number, text

    def _note(self, piece: str) -> None:
        for guid, block in _FAILED_READ.findall(piece):
            self.failed_blocks.setdefault(int(guid, 16), set()).add(int(block, 16))
        failed_attributes = _FAILED_IN_DISCOVERY.findall(piece)
        self.switch_info_failed |= _SWITCH_INFO in failed_attributes
        has_command = "dump_" in piece and _COMMAND_THAT_KEEPS_THEM.search(piece)
        if failed_attributes or has_command or self.failed_blocks or "ibwarn: [" in piece:
            self.are_kept = True


def _without_messages(text: str) -> tuple[str, str]:
    """The text, and the first half of a line that goes on in the next piece."""
    parts = []
    half_line = ""
    start = 0
    for messages in _MESSAGES.finditer(text):
        lines, newline, half_line = (half_line + text[start : messages.start()]).rpartition("\n")
        parts += [lines, newline, "\n" * messages[0].count("\n")]
        start = messages.end()
    if start == len(text):
        return "".join(parts), half_line
    return "".join([*parts, half_line, text[start:]]), ""
