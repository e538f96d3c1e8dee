"""Recognises the rules files of coll/tuned, which look much like HAN's."""

import re
from collections.abc import Iterator

from emu.collectives.names import LEVELS

_VERSIONED = re.compile(r'\s*(?:rule-file-version-[0-9]|\{.*"(?:rule_file_version"|module"\s*:\s*"tuned"))', re.DOTALL)
_SIZE_WITH_A_LEVEL = re.compile(r"^[^\S\n]*+[0-9]++@(?:singlenode|disjoint)\b", re.MULTILINE)
_NUMBER = re.compile(r"[0-9]{1,20}|0[xX][0-9a-fA-F]{1,16}")
_COUNTS_BEFORE_A_RULE = 5
_NUMBERS_IN_A_RULE = 4


def says_it_is_tuned(content: str) -> bool:
    """Whether a text, without its comments, is of version 2 or 3, or has a size such as `0@disjoint`."""
    return bool(_VERSIONED.match(content) or _SIZE_WITH_A_LEVEL.search(content))


def has_the_shape_of_tuned(content: str) -> bool:
    """Whether it is version 1's counted lists: collectives, communicator sizes, and rules of four numbers.

    The first communicator size stands where HAN has a level, and the first message size where HAN has a size of 1 or
    more. If both could be HAN's, or a count is wrong, only the lines show it: each rule has one to itself.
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
    try:
        rules = _count_rules(numbers)
    except StopIteration:
        return False
    return rules > 0 and next(numbers, None) is None


def _count_rules(numbers: Iterator[int]) -> int:
    rules = 0
    for _ in range(next(numbers)):
        next(numbers)  # the collective
        for _ in range(next(numbers)):
            next(numbers)  # the size
            count = next(numbers)
            for _ in range(count * _NUMBERS_IN_A_RULE):
                next(numbers)
            rules += count
    return rules
