"""Reads a rules file as Open MPI's reader of one dialect does, and notes where that is not what the text seems to say.

That reader does not split at white space. Where it wants a number it takes the next digits, wherever they stand, and
leaves what follows them for the next field. One stray word can therefore put every later field out of step, without
any error. `_Scanner` finds the same tokens, but with their true lines. `_Parser` follows the grammar, with one method
for each kind of list, and the functions at the end explain tokens that do not belong where they stand.
"""

import difflib
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import attrs

from emu.base.text import counted
from emu.collectives.names import COLLECTIVES, COMPONENTS, HAN_ALGORITHMS, INTRA_NODE, LEVELS, RELEASED_COMPONENTS
from emu.collectives.rules.model import (
    MAX_INT32,
    CollectiveBlock,
    Configuration,
    Dialect,
    Entry,
    Finding,
    LevelBlock,
    Rules,
    RulesError,
)

T = TypeVar("T")

_MAX_SIZE = (1 << 64) - 1
_MAX_LONG = (1 << 63) - 1

_OUT_OF_STEP = ("level-name", "shifted-fields")
"""The kinds of finding after which tokens go to the wrong fields."""
_MISREADS = (*_OUT_OF_STEP, "ignored-algorithm", "wrapped-number", "trailing-data")

# `_Scanner._take_all` repeats these four. An unbounded group would need memory for each repetition, and a possessive
# one matches wrongly before Python 3.11.5.
_GAP = re.compile(r"(?:\s+|#[^\n]*){1,999}", re.ASCII)
_GAP_BEFORE_MARK = re.compile(r"(?:[ \t\n]+|#[^\n]*){1,999}")  # Open MPI sees no @, [ or ] behind a CR
_NOT_A_NUMBER = re.compile(r"(?:[^0-9+\-#\s]+|[+-](?![0-9])[+-]?){1,999}", re.ASCII)
_PROSE = re.compile(r"(?:[^0-9+\-#\s]+|[+-](?![0-9])[+-]?|#[^\n]*|\s++(?![+-]?[0-9])){1,999}", re.ASCII)

_WORD = re.compile(r"\S{1,32}", re.ASCII)
_C_NUMBER = re.compile(r"[+-]?(?:0[xX][0-9a-fA-F]*|0[0-7]*|[1-9][0-9]*)")
_DECIMAL = re.compile(r"[+-]?[0-9]+")
_TOUCHING = re.compile(r"[^\s#]{0,32}", re.ASCII)
_MOST_DIGITS = 30
_MOST_SKIPPED = 64

_NAMES = frozenset((*COLLECTIVES, *LEVELS, *RELEASED_COMPONENTS))
_ABSENT_COMPONENTS = {"shared": "only the numeric form has it", "xhc": "it is in neither 4.1 nor 5.0"}
_QUOTED_CHARS = 40


@attrs.frozen
class Reading:
    """What the reader of one dialect makes of a file."""

    dialect: Dialect
    rules: Rules
    findings: tuple[Finding, ...]

    @property
    def misreads(self) -> list[Finding]:
        """The places at which the reader took the file for something that it does not say."""
        return [finding for finding in self.findings if finding.kind in _MISREADS]

    @property
    def is_in_step(self) -> bool:
        """Whether every token went to the field that it was meant for, and none was left over."""
        return not any(finding.kind in (*_OUT_OF_STEP, "trailing-data") for finding in self.findings)


def parse(text: str, dialect: Dialect, source: str | None = None) -> Reading:
    return _Parser(text, dialect, source).reading()


class _Word(NamedTuple):
    text: str
    line: int


class _Number(NamedTuple):
    value: int
    text: str
    line: int
    before: str
    """The skipped text that touches it on the left."""
    after: str
    """The text that touches it on the right."""


class _Scanner:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0
        self.line = 1

    def word(self) -> _Word | None:
        self._take_all(_GAP)
        text = self._take(_WORD)
        return _Word(text, self.line) if text else None

    def number(self, skipped: list[_Word], *, decimal: bool = False) -> _Number | None:
        """The next C literal, or decimal number. What stood in its way is added to `skipped`."""
        before = ""
        while True:
            if self._take_all(_GAP):
                before = ""
            if text := self._take(_DECIMAL if decimal else _C_NUMBER):
                return _Number(_value(text, decimal), text, self.line, before, self._peek(_TOUCHING))
            if not (before := self._take_all(_NOT_A_NUMBER)):
                return None
            skipped.append(_Word(before, self.line))
            if len(skipped) == _MOST_SKIPPED:  # this is prose, and more of it would tell nothing new
                self._take_all(_PROSE)

    def mark(self, character: str) -> bool:
        """Step over `character` if it comes next."""
        self._take_all(_GAP_BEFORE_MARK)
        found = self._text.startswith(character, self._at)
        self._at += found
        return found

    @property
    def at_end(self) -> bool:
        return self._at == len(self._text)

    def _peek(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self._text, self._at)
        return match[0] if match else ""

    def _take(self, pattern: re.Pattern[str]) -> str:
        text = self._peek(pattern)
        self._at += len(text)
        self.line += text.count("\n")
        return text

    def _take_all(self, pattern: re.Pattern[str]) -> str:
        start = self._at
        while self._take(pattern):
            pass
        return self._text[start : self._at]


def _decimal_value(text: str) -> int | None:
    return int(text) if _DECIMAL.fullmatch(text) else None


def _value(text: str, decimal: bool) -> int:
    digits = text.lstrip("+-").lower()
    base = 10 if decimal or digits[0] != "0" else 16 if digits.startswith("0x") else 8
    # Cutting a longer number short leaves it past every range, and spares converting a megabyte of digits.
    size = int(digits.removeprefix("0x").lstrip("0")[:_MOST_DIGITS] or "0", base)
    return -size if text[0] == "-" else size


class _Parser:
    def __init__(self, text: str, dialect: Dialect, source: str | None) -> None:
        self._scanner = _Scanner(text)
        self._dialect = dialect
        self._source = source
        self._findings: list[Finding] = []
        self._numbers_explained: set[int] = set()
        self._still_missing = ""
        """What the innermost open list still lacks, for the message if the file ends there."""
        self._has_entries = False

    def reading(self) -> Reading:
        count = self._number("bad-collective-count", "collective count")
        if count.value <= 0:
            raise self._error(
                "bad-collective-count", count.line, f"the collective count is {count.value}, not 1 or more"
            )
        blocks = self._items(count, "collective", lambda _: self._collective_block())
        self._note_the_rest(count)
        return Reading(self._dialect, Rules(blocks), tuple(self._findings))

    def _collective_block(self) -> CollectiveBlock:
        name, line = self._identifier("bad-collective", "collective", COLLECTIVES, self._dialect.has_names)
        count = self._count("bad-level-count", "zero-levels", "level")
        return CollectiveBlock(name, self._items(count, "level", lambda _: self._level_block(name)), line)

    def _level_block(self, collective: str) -> LevelBlock:
        level, line = self._identifier("bad-level", "level", LEVELS, self._dialect.has_level_names)
        count = self._count("bad-config-count", "zero-configs", "configuration")
        items = self._items(count, "configuration", lambda first: self._configuration(collective, level, first))
        return LevelBlock(level, items, line)

    def _configuration(self, collective: str, level: str, first: bool) -> Configuration:
        size = self._number("bad-config-size", "communicator size")
        if size.value < 1 or (first and size.value > 1):
            demand = "the first of a level must be 1" if first else "it must be 1 or more"
            raise self._error("bad-config-size", size.line, f"the communicator size is {size.value}, but {demand}")
        as_c_int = (min(size.value, _MAX_LONG) + (1 << 31)) % (1 << 32) - (1 << 31)
        ranks = self._wrapped(size, as_c_int)
        count = self._count("bad-size-count", "zero-sizes", "message size")
        entries = self._items(count, "message size", lambda first: self._entry(collective, level, first))
        return Configuration(ranks, entries, size.line)

    def _entry(self, collective: str, level: str, first: bool) -> Entry:
        size = self._number("bad-size", "message size", decimal=self._dialect.has_names)
        message_bytes = self._message_bytes(size, first)
        component = self._named_component(size) if self._dialect.has_names else self._numbered_component()
        algorithm = self._algorithm(collective) if component == "han" and self._dialect.has_algorithms else None
        segments = self._segments(level) if self._dialect.has_names else ()
        self._has_entries = True
        return Entry(message_bytes, component, algorithm, segments, size.line)

    def _message_bytes(self, size: _Number, first: bool) -> int:
        if not self._dialect.has_names and not 0 <= size.value <= MAX_INT32:
            cause = f"the message size is {size.value}, but the numeric form holds 0 to {MAX_INT32}"
            raise self._error("bad-size", size.line, cause)
        value = self._wrapped(size, _MAX_SIZE if abs(size.value) > _MAX_SIZE else size.value % (_MAX_SIZE + 1))
        if first and value > 1:
            cause = f"the message size is {size.value}, but the first of a configuration must be 0 or 1"
            raise self._error("bad-size", size.line, cause)
        return value

    def _named_component(self, size: _Number) -> str:
        word = self._word("missing-component", "component")
        if word.text in RELEASED_COMPONENTS:
            return word.text
        number = _decimal_value(word.text)
        if size.after:
            cause = f"{_quoted(size.text + size.after)} is no message size: write bytes in plain decimal digits"
        elif number is None:
            cause = _unknown_name(word.text, "component", RELEASED_COMPONENTS)
        elif self._dialect.numbered_components:
            return self._component_of(number, word.line)
        else:
            cause = f"the component is the number {number}, but {self._dialect.name} takes only names"
        raise self._error("bad-component", word.line, cause)

    def _numbered_component(self) -> str:
        number = self._number("missing-component", "component")
        return self._component_of(number.value, number.line)

    def _component_of(self, number: int, line: int) -> str:
        component = self._name_of(number, line, "bad-component", "component", self._dialect.numbered_components)
        if number not in self._numbers_explained and (other := _other_meaning(number, component)):
            self._numbers_explained.add(number)
            self._note("ambiguous-component", line, f"component {number} is taken as {component}; it is {other}")
        return component

    def _algorithm(self, collective: str) -> str | None:
        if not self._scanner.mark("@"):
            return None
        known = HAN_ALGORITHMS.get(collective, ("default",))
        return self._identifier("bad-algorithm", f"{collective} algorithm", known, by_name=True)[0]

    def _segments(self, level: str) -> tuple[int, ...]:
        if not self._scanner.mark("["):
            return ()
        line = self._scanner.line
        if level == INTRA_NODE:
            self._note("segments-ignored", line, "Open MPI reads the segment list and then discards it")
        else:
            self._note("segments-off-level-0", line, f"a segment list has no effect at {level}")
        self._still_missing = f'the segment list at line {line} has no "]" straight after its last number'
        sizes = []
        while not self._scanner.mark("]"):
            if self._scanner.at_end:
                self._note("unclosed-segments", line, 'the segment list has no "]"')
                break
            sizes.append(self._number("bad-segment-list", "segment size").value)
        return tuple(sizes)

    def _note_the_rest(self, count: _Number) -> None:
        word = self._scanner.word()
        if word and word.text.startswith("@"):
            self._findings.append(_ignored_algorithm(word))
            word = self._scanner.word()
        if word:
            cause = (
                f"the trailing data from {_quoted(word.text)} on is dropped, as line {count.line} promises only "
                f"{counted(count.value, 'collective')}; that count or a later one may be too small"
            )
            self._note("trailing-data", word.line, cause)

    def _items(self, count: _Number, noun: str, read: Callable[[bool], T]) -> tuple[T, ...]:
        """Read a list of `count` items, each with `read(is_first)`. A huge count allocates nothing."""
        items: list[T] = []
        promise = f"line {count.line} promises {counted(count.value, noun)}"
        while len(items) < count.value:
            self._still_missing = f"{promise}, and has {len(items)} complete"
            items.append(read(not items))
        return tuple(items)

    def _count(self, error: str, warning: str, noun: str) -> _Number:
        count = self._number(error, f"{noun} count")
        if count.value < 0:
            raise self._error(error, count.line, f"the {noun} count is negative: {count.value}")
        if count.value == 0:
            self._note(warning, count.line, f"the list of {noun}s is empty, so the defaults apply here")
        return count

    def _identifier(self, kind: str, field: str, known: Sequence[str], by_name: bool) -> _Word:
        """Read one of the `known` names, given by its number or, with `by_name`, also in letters."""
        if not by_name:
            found = self._number(kind, field)
            return _Word(self._name_of(found.value, found.line, kind, field, known), found.line)
        word = self._word(kind, field)
        if word.text in known:
            return word
        if (number := _decimal_value(word.text)) is None:
            raise self._error(kind, word.line, _unknown_name(word.text, field, known))
        return _Word(self._name_of(number, word.line, kind, field, known), word.line)

    def _name_of(self, number: int, line: int, kind: str, field: str, known: Sequence[str]) -> str:
        if not 0 <= number < len(known):
            cause = f"{number} is no {field}: the numbers are 0 to {len(known) - 1}"
            if self._has_entries and field in ("collective", "level"):
                cause += "; a count before it may be wrong"
            raise self._error(kind, line, cause)
        return known[number]

    def _word(self, kind: str, field: str) -> _Word:
        if (word := self._scanner.word()) is None:
            raise self._early_end(kind, field)
        return word

    def _number(self, kind: str, field: str, *, decimal: bool = False) -> _Number:
        skipped: list[_Word] = []
        number = self._scanner.number(skipped, decimal=decimal)
        # Text straight after a message size is no stray: it is read as the component, as in `0tuned`.
        stray = number and _stray_digit(number._replace(after="") if decimal else number, field)
        if stray:
            self._findings.append(stray)
        elif skipped:
            self._findings.append(_skipped_text(skipped, field))
        if number is None:
            raise self._early_end(kind, field)
        if not decimal and number.value > 7 and number.text[0] == "0" and number.text.isdecimal():
            self._note("octal-number", number.line, f"{_quoted(number.text)} is octal, and means {number.value}")
        return number

    def _wrapped(self, number: _Number, stored: int) -> int:
        """Return the value that C stores for a number, with a finding if that is not the one written."""
        if stored != number.value:
            self._note("wrapped-number", number.line, f"{_quoted(number.text)} does not fit, and becomes {stored}")
        return stored

    def _note(self, kind: str, line: int, text: str) -> None:
        self._findings.append(Finding(kind, line, text))

    def _early_end(self, kind: str, field: str) -> RulesError:
        detail = self._still_missing or "it holds no rules"
        return self._error(kind, None, f"the file ends where a {field} is due: {detail}")

    def _error(self, kind: str, line: int | None, cause: str) -> RulesError:
        if origin := next((finding for finding in self._findings if finding.kind in _OUT_OF_STEP), None):
            cause += f" (it went wrong at line {origin.line}: {origin.text})"
        return RulesError(cause, self._source, line, kind)


def _other_meaning(number: int, component: str) -> str | None:
    """What a component's number stands for in the numbering that was not taken, if that differs."""
    for numbering, place in ((COMPONENTS, "the numeric form"), (RELEASED_COMPONENTS, "4.1 and 5.x")):
        if number < len(numbering) and numbering[number] != component:
            return f"{numbering[number]} in {place}"
    return None


def _quoted(text: str) -> str:
    """Anything outside ASCII is escaped, since a look-alike letter or space may be the fault."""
    shown = text[:_QUOTED_CHARS].encode("unicode_escape").decode()
    return f'"{shown}{"..." if len(text) > _QUOTED_CHARS else ""}"'


def _unknown_name(word: str, what: str, known: Sequence[str]) -> str:
    return f"{_quoted(word)} is no {what}: {_likely_cause(word, what, known)}"


def _likely_cause(word: str, what: str, known: Sequence[str]) -> str:
    name, *marks = re.split(r"([#@\[])", word, maxsplit=1)
    if marks and name in known:
        return f'put a space before "{marks[0]}"'
    if word.lower() in known:
        return f'names are case-sensitive, so write "{word.lower()}"'
    if word in _ABSENT_COMPONENTS and what == "component":
        return _ABSENT_COMPONENTS[word]
    if word in _NAMES:
        return "a count before it may be wrong"
    if close := difflib.get_close_matches(word, known, n=1):
        return f'did you mean "{close[0]}"?'
    return f"choose from {', '.join(known)}"


def _skipped_text(words: Sequence[_Word], field: str) -> Finding:
    """The most serious consequence of passing over `words` on the way to a number."""
    for word in words:
        if word.text in LEVELS and field == "level":
            return Finding("level-name", word.line, f"the level name {word.text} is skipped, as only 5.x knows it")
        if word.text in _NAMES or "]" in word.text:
            cause = f"{_quoted(word.text)} is skipped in search of a {field}, so the fields after it are out of step"
            return Finding("shifted-fields", word.line, cause)
    for word in words:
        if word.text.startswith("@"):
            return _ignored_algorithm(word)
    text = " ".join(word.text for word in words[:_QUOTED_CHARS])
    return Finding("skipped-text", words[0].line, f"{_quoted(text)} is skipped; put comments after #")


def _ignored_algorithm(word: _Word) -> Finding:
    cause = f"{_quoted(word.text)} is skipped: only 5.x takes an algorithm, and only after han"
    return Finding("ignored-algorithm", word.line, cause)


def _stray_digit(number: _Number, field: str) -> Finding | None:
    """A finding if the number is a piece of something longer, such as `node2`, `@2`, `1,024` or `08`."""
    is_piece = re.search(r"[\w@.]\Z", number.before) or re.match(r"\w|[.,][0-9]", number.after)
    if not is_piece:
        return None
    whole = _quoted(number.before[-_QUOTED_CHARS // 2 :] + number.text + number.after)
    return Finding("shifted-fields", number.line, f"the {number.text[:_QUOTED_CHARS]} of {whole} is taken as a {field}")
