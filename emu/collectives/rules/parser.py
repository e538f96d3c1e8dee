"""Reads a file as one dialect's reader does, and notes where that is not what the text seems to say."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import attrs

from emu.base.text import counted
from emu.collectives.names import COLLECTIVES, HAN_ALGORITHMS, INTRA_NODE, LEVELS, RELEASED_COMPONENTS
from emu.collectives.rules import hints
from emu.collectives.rules.model import (
    CollectiveBlock,
    Configuration,
    Dialect,
    Entry,
    Finding,
    LevelBlock,
    Rules,
    RulesError,
    other_meaning,
)
from emu.collectives.rules.scanner import Number, Scanner, Word, decimal_value

T = TypeVar("T")

MAX_INT32 = (1 << 31) - 1
_MAX_SIZE = (1 << 64) - 1
_MAX_LONG = (1 << 63) - 1

_OUT_OF_STEP = ("level-name", "shifted-fields")
_MISREADS = (*_OUT_OF_STEP, "ignored-algorithm", "wrapped-number", "trailing-data")


@attrs.frozen
class Reading:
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


class _Parser:
    def __init__(self, text: str, dialect: Dialect, source: str | None) -> None:
        self._scanner = Scanner(text)
        self._dialect = dialect
        self._source = source
        self._findings: list[Finding] = []
        self._numbers_explained: set[int] = set()
        self._promise = ""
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
        ranks = self._wrapped(size, (min(size.value, _MAX_LONG) + (1 << 31)) % (1 << 32) - (1 << 31))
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

    def _message_bytes(self, size: Number, first: bool) -> int:
        if not self._dialect.has_names and not 0 <= size.value <= MAX_INT32:
            cause = f"the message size is {size.value}, but the numeric form holds 0 to {MAX_INT32}"
            raise self._error("bad-size", size.line, cause)
        value = self._wrapped(size, _MAX_SIZE if abs(size.value) > _MAX_SIZE else size.value % (_MAX_SIZE + 1))
        if first and value > 1:
            cause = f"the message size is {size.value}, but the first of a configuration must be 0 or 1"
            raise self._error("bad-size", size.line, cause)
        return value

    def _named_component(self, size: Number) -> str:
        word = self._word("missing-component", "component")
        if word.text in RELEASED_COMPONENTS:
            return word.text
        number = decimal_value(word.text)
        if size.after:
            cause = f"{hints.quoted(size.text + size.after)} is no message size: write bytes in plain decimal digits"
        elif number is None:
            cause = hints.unknown_name(word.text, "component", RELEASED_COMPONENTS)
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
        if number not in self._numbers_explained and (other := other_meaning(number, component)):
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
        line, sizes = self._scanner.line, []
        if level == INTRA_NODE:
            self._note("segments-ignored", line, "Open MPI reads the segment list and then discards it")
        else:
            self._note("segments-off-level-0", line, f"a segment list has no effect at {level}")
        self._promise = f'the segment list at line {line} has no "]" straight after its last number'
        while not self._scanner.mark("]"):
            if self._scanner.at_end:
                self._note("unclosed-segments", line, 'the segment list has no "]"')
                break
            sizes.append(self._number("bad-segment-list", "segment size").value)
        return tuple(sizes)

    def _note_the_rest(self, count: Number) -> None:
        word = self._scanner.word()
        if word and word.text.startswith("@"):
            self._findings.append(hints.ignored_algorithm(word))
            word = self._scanner.word()
        if word:
            cause = (
                f"the trailing data from {hints.quoted(word.text)} on is dropped, as line {count.line} promises only "
                f"{counted(count.value, 'collective')}; that count or a later one may be too small"
            )
            self._note("trailing-data", word.line, cause)

    def _items(self, count: Number, noun: str, read: Callable[[bool], T]) -> tuple[T, ...]:
        """The list grows as items are found, so a huge count costs nothing."""
        items: list[T] = []
        promise = f"line {count.line} promises {counted(count.value, noun)}"
        while len(items) < count.value:
            self._promise = f"{promise}, and has {len(items)} complete"
            items.append(read(not items))
        return tuple(items)

    def _count(self, error: str, warning: str, noun: str) -> Number:
        count = self._number(error, f"{noun} count")
        if count.value < 0:
            raise self._error(error, count.line, f"the {noun} count is negative: {count.value}")
        if count.value == 0:
            self._note(warning, count.line, f"the list of {noun}s is empty, so the defaults apply here")
        return count

    def _identifier(self, kind: str, field: str, known: Sequence[str], by_name: bool) -> Word:
        if not by_name:
            found = self._number(kind, field)
            return Word(self._name_of(found.value, found.line, kind, field, known), found.line)
        word = self._word(kind, field)
        if word.text in known:
            return word
        if (number := decimal_value(word.text)) is None:
            raise self._error(kind, word.line, hints.unknown_name(word.text, field, known))
        return Word(self._name_of(number, word.line, kind, field, known), word.line)

    def _name_of(self, number: int, line: int, kind: str, field: str, known: Sequence[str]) -> str:
        if not 0 <= number < len(known):
            advice = (
                "; a count before it may be wrong" if self._has_entries and field in ("collective", "level") else ""
            )
            raise self._error(kind, line, f"{number} is no {field}: the numbers are 0 to {len(known) - 1}{advice}")
        return known[number]

    def _word(self, kind: str, field: str) -> Word:
        if (word := self._scanner.word()) is None:
            raise self._early_end(kind, field)
        return word

    def _number(self, kind: str, field: str, *, decimal: bool = False) -> Number:
        skipped: list[Word] = []
        number = self._scanner.number(skipped, decimal=decimal)
        # A component may touch its size, and is judged by itself.
        stray = number and hints.stray_digit(number._replace(after="") if decimal else number, field)
        if stray:
            self._findings.append(stray)
        elif skipped:
            self._findings.append(hints.skipped_text(skipped, field))
        if number is None:
            raise self._early_end(kind, field)
        if not decimal and number.value > 7 and number.text[0] == "0" and number.text.isdecimal():
            self._note("octal-number", number.line, f"{hints.quoted(number.text)} is octal, and means {number.value}")
        return number

    def _wrapped(self, number: Number, stored: int) -> int:
        if stored != number.value:
            self._note("wrapped-number", number.line, f"{hints.quoted(number.text)} does not fit, and becomes {stored}")
        return stored

    def _note(self, kind: str, line: int, text: str) -> None:
        self._findings.append(Finding(kind, line, text))

    def _early_end(self, kind: str, field: str) -> RulesError:
        detail = self._promise or "it holds no rules"
        return self._error(kind, None, f"the file ends where a {field} is due: {detail}")

    def _error(self, kind: str, line: int | None, cause: str) -> RulesError:
        if origin := next((finding for finding in self._findings if finding.kind in _OUT_OF_STEP), None):
            cause += f" (it went wrong at line {origin.line}: {origin.text})"
        return RulesError(cause, self._source, line, kind)
