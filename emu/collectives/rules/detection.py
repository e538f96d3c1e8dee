"""Finds the dialect that a rules file was meant to be in.

- A file with no words outside its comments is `numeric`. A rules file of coll/tuned is refused as such (`tuned-file`).
- A file with a level name (even a shortened or capitalised one) or `han @` is `5.x`. Any other is `4.1`.
- A file that has names but gives components by number is read too, though no release takes it. The numbers are taken as
  those of the releases, unless the file uses 7, which only `numeric` has. Where a number has two meanings, a warning
  says which was taken.
- If the likeliest dialect fails, another is taken only if it reads every token as the field that it seems to be.
  Otherwise the error stands.
"""

import re
from collections.abc import Iterator

import attrs

from emu.collectives.names import COLLECTIVES, COMPONENTS, LEVELS, RELEASED_COMPONENTS
from emu.collectives.rules.model import NUMERIC, V4, V5, Dialect, RulesError
from emu.collectives.rules.parser import Reading, parse

_COMMENT = re.compile(r"#[^\n]*")
_WORD = re.compile(r"\b[a-z_]+\b", re.IGNORECASE)
_LEVEL_STEMS = tuple(level.partition("_")[0] for level in LEVELS)
_ALGORITHM = re.compile(r"(?:\bhan|\b[67])\s*@")

_VERSIONED = re.compile(r'\s*(?:rule-file-version-[0-9]|\{.*"(?:rule_file_version"|module"\s*:\s*"tuned"))', re.DOTALL)
_SIZE_WITH_A_LEVEL = re.compile(r"^[^\S\n]*+[0-9]++@(?:singlenode|disjoint)\b", re.MULTILINE)
_NUMBER = re.compile(r"[0-9]{1,20}|0[xX][0-9a-fA-F]{1,16}")
# The shape of a rules file of coll/tuned, version 1.
_COUNTS_BEFORE_A_RULE = 5
_NUMBERS_IN_A_RULE = 4


def detect(text: str, source: str | None = None) -> Reading:
    """Read a file in the dialect that its author meant."""
    likeliest, *others = _candidates(_COMMENT.sub("", text))
    try:
        return parse(text, likeliest, source)
    except RulesError:
        for dialect in others:
            if (reading := _clean_reading(text, dialect)) is not None:
                return reading
        raise


def refuse_tuned(text: str, source: str) -> None:
    """The rules files of coll/tuned look much like HAN's. Bare numbers that are valid for both are taken as HAN's."""
    content = _COMMENT.sub("", text)
    if _says_it_is_tuned(content) or (_has_the_shape_of_tuned(content) and _clean_reading(text, NUMERIC) is None):
        cause = "this is a coll/tuned rules file, not a HAN one; Open MPI takes it as coll_tuned_dynamic_rules_filename"
        raise RulesError(cause, source, kind="tuned-file")


def _candidates(content: str) -> list[Dialect]:
    """The dialects that a text without its comments may be in, the likeliest first."""
    words = set(_WORD.findall(content))
    if not words:
        return [NUMERIC]
    named = [V5, V4] if any(map(_is_meant_as_a_level, words)) or _ALGORITHM.search(content) else [V4, V5]
    # Open MPI's own example gives components by number, so people do, though no release takes that.
    numbered = [
        attrs.evolve(dialect, numbered_components=numbering)
        for numbering in (RELEASED_COMPONENTS, COMPONENTS)
        for dialect in named
    ]
    if words.intersection(COMPONENTS):
        return [*named, *numbered]
    if words.intersection((*COLLECTIVES, *LEVELS)):
        return numbered
    return [named[0], NUMERIC]


def _is_meant_as_a_level(word: str) -> bool:
    """Whether a word is a level's name, even misspelt, such as `INTRA_NODE` or `global`.

    The 5.x reader reports such a mistake. The 4.1 reader would skip the word, and misread every later field.
    """
    return word.lower().startswith(_LEVEL_STEMS) and any(_bare(level).startswith(_bare(word)) for level in LEVELS)


def _bare(name: str) -> str:
    return name.lower().replace("_", "")


def _clean_reading(text: str, dialect: Dialect) -> Reading | None:
    try:
        reading = parse(text, dialect)
    except RulesError:
        return None
    return reading if reading.is_in_step else None


def _says_it_is_tuned(content: str) -> bool:
    """Whether a text without comments names version 2 or 3 of tuned's format, or has a size such as `0@disjoint`."""
    return bool(_VERSIONED.match(content) or _SIZE_WITH_A_LEVEL.search(content))


def _has_the_shape_of_tuned(content: str) -> bool:
    """Whether a text has the lists of tuned's version 1: collectives, communicator sizes, and rules of four numbers.

    Tuned's first communicator size stands where HAN has a level (0 to 2), and its first message size where HAN has a
    communicator size (1 or more). If both numbers would suit HAN, or tuned's counts do not add up, the layout decides:
    a file of tuned has each rule on a line of its own.
    """
    words = content.split()
    if len(words) <= _COUNTS_BEFORE_A_RULE or not all(map(_NUMBER.fullmatch, words)):
        return False
    numbers = [int(word, 10 if word.isdecimal() else 16) for word in words]
    _, _, _, ranks, _, first_size, *_ = numbers
    could_be_han = ranks < len(LEVELS) and first_size > 0
    if not could_be_han and _counts_fit(iter(numbers)):
        return True
    return _has_a_line_for_each_rule(content) and not (could_be_han and first_size == 1)


def _has_a_line_for_each_rule(content: str) -> bool:
    widths = [len(line.split()) for line in content.splitlines() if line.strip()]
    return set(widths) == {1, _NUMBERS_IN_A_RULE} and widths.index(_NUMBERS_IN_A_RULE) == _COUNTS_BEFORE_A_RULE


def _counts_fit(numbers: Iterator[int]) -> bool:
    """Whether tuned's lists use up the numbers exactly, and hold at least one rule."""
    rules = 0
    try:
        for _ in range(next(numbers)):
            next(numbers)  # the collective
            for _ in range(next(numbers)):
                next(numbers)  # the communicator size
                count = next(numbers)
                for _ in range(count * _NUMBERS_IN_A_RULE):
                    next(numbers)
                rules += count
    except StopIteration:
        return False
    return rules > 0 and next(numbers, None) is None
