"""Tokens as Open MPI's reader finds them, with their true lines.

That reader does not split at white space. Where it wants a number it takes the next digits, wherever they stand, and
leaves what follows them for the next field.
"""

import re
from typing import NamedTuple

_GAP = re.compile(r"(?:\s+|#[^\n]*)*+", re.ASCII)
_GAP_BEFORE_MARK = re.compile(r"(?:[ \t\n]+|#[^\n]*)*+")  # a carriage return hides the mark
_WORD = re.compile(r"\S{1,32}", re.ASCII)
_C_NUMBER = re.compile(r"[+-]?(?:0[xX][0-9a-fA-F]*|0[0-7]*|[1-9][0-9]*)")
_DECIMAL = re.compile(r"[+-]?[0-9]+")
_NOT_A_NUMBER = re.compile(r"(?:[^0-9+\-#\s]+|[+-](?![0-9])[+-]?)++", re.ASCII)
_UP_TO_A_NUMBER = re.compile(f"(?:{_GAP.pattern}{_NOT_A_NUMBER.pattern})*+", re.ASCII)
_RUN = re.compile(r"[^\s#]{0,32}", re.ASCII)
_MOST_DIGITS = 30
_MOST_SKIPPED = 64


class Word(NamedTuple):
    text: str
    line: int


class Number(NamedTuple):
    value: int
    text: str
    line: int
    before: str
    """The skipped text that touches it on the left."""
    after: str
    """The text that touches it on the right."""


def decimal_value(text: str) -> int | None:
    return int(text) if _DECIMAL.fullmatch(text) else None


class Scanner:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0
        self._line = 1

    def word(self) -> Word | None:
        self._take(_GAP)
        text = self._take(_WORD)
        return Word(text, self._line) if text else None

    def number(self, skipped: list[Word], *, decimal: bool = False) -> Number | None:
        """The next C literal, or decimal number. What stood in its way is added to `skipped`."""
        before = ""
        while True:
            if self._take(_GAP):
                before = ""
            if text := self._take(_DECIMAL if decimal else _C_NUMBER):
                return Number(_value(text, decimal), text, self._line, before, self._peek(_RUN))
            if not (before := self._take(_NOT_A_NUMBER)):
                return None
            skipped.append(Word(before, self._line))
            if len(skipped) == _MOST_SKIPPED:  # this is prose, and more of it would tell nothing new
                self._take(_UP_TO_A_NUMBER)

    def mark(self, character: str) -> bool:
        """Step over `character` if it comes next."""
        self._take(_GAP_BEFORE_MARK)
        found = self._text.startswith(character, self._at)
        self._at += found
        return found

    @property
    def line(self) -> int:
        return self._line

    @property
    def at_end(self) -> bool:
        return self._at == len(self._text)

    def _peek(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self._text, self._at)
        return match[0] if match else ""

    def _take(self, pattern: re.Pattern[str]) -> str:
        text = self._peek(pattern)
        self._at += len(text)
        self._line += text.count("\n")
        return text


def _value(text: str, decimal: bool) -> int:
    digits = text.lstrip("+-").lower()
    base = 10 if decimal or digits[0] != "0" else 16 if digits.startswith("0x") else 8
    # Cutting a longer number short leaves it past every range, and spares converting a megabyte of digits.
    size = int(digits.removeprefix("0x").lstrip("0")[:_MOST_DIGITS] or "0", base)
    return -size if text[0] == "-" else size
