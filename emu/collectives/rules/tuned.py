"""Recognises the rules files of coll/tuned, which look much like HAN's."""

import re
from collections.abc import Iterator

_VERSIONED = re.compile(r'\s*(?:rule-file-version-[0-9]|\{.*"(?:rule_file_version"|module"\s*:\s*"tuned"))', re.DOTALL)
_NUMBER = re.compile(r"[0-9]{1,20}")
_NUMBERS_IN_A_RULE = 4


def says_it_is_tuned(content: str) -> bool:
    """Whether a text, without its comments, is of version 2 or 3."""
    return _VERSIONED.match(content) is not None


def has_the_shape_of_tuned(content: str) -> bool:
    """Whether it is exactly version 1's counted lists: collectives, communicator sizes, and rules of four numbers."""
    words = content.split()
    if not all(map(_NUMBER.fullmatch, words)):
        return False
    numbers = map(int, words)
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
            for at in range(count * _NUMBERS_IN_A_RULE):
                if next(numbers) and at == 0:  # the first rule is for 0 bytes, where HAN has a size of 1 or more
                    return 0
            rules += count
    return rules
