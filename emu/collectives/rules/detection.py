"""Finds the reading that a file's author meant.

- A file with no words outside its comments is `numeric`. A rules file of coll/tuned is refused as such (`tuned-file`).
- A file with a level name (even a shortened or capitalised one) or `han @` is `5.x`. Any other is `4.1`.
- A file that has names but gives components by number is read too, though no release takes it. The numbers are those of
  the releases, unless it uses 7. Where a number has two meanings, a warning says which was taken.
- If the likeliest dialect fails, another is taken only if it reads every token as the field that it seems to be.
  Otherwise the error stands.
"""

import re

import attrs

from emu.collectives.names import COLLECTIVES, COMPONENTS, LEVELS, RELEASED_COMPONENTS
from emu.collectives.rules.dialects import NUMERIC, V4, V5, Dialect
from emu.collectives.rules.model import RulesError
from emu.collectives.rules.parser import Reading, parse
from emu.collectives.rules.tuned import has_the_shape_of_tuned, says_it_is_tuned

_COMMENT = re.compile(r"#[^\n]*")
_WORD = re.compile(r"\b[a-z_]+\b", re.IGNORECASE)
_LEVEL_STEMS = tuple(level.partition("_")[0] for level in LEVELS)
_ALGORITHM = re.compile(r"(?:\bhan|\b[67])\s*@")


def detect(text: str, source: str | None = None) -> Reading:
    """The likeliest dialect decides, unless it fails and another takes every token for what it seems to be."""
    likeliest, *others = _candidates(_COMMENT.sub("", text))
    try:
        return parse(text, likeliest, source)
    except RulesError:
        for dialect in others:
            if (reading := _clean_reading(text, dialect)) is not None:
                return reading
        raise


def refuse_tuned(text: str, source: str) -> None:
    """Bare numbers that make good rules for HAN too are taken as HAN's."""
    content = _COMMENT.sub("", text)
    if says_it_is_tuned(content) or (has_the_shape_of_tuned(content) and _clean_reading(text, NUMERIC) is None):
        cause = "this is a coll/tuned rules file, not a HAN one; Open MPI takes it as coll_tuned_dynamic_rules_filename"
        raise RulesError(cause, source, kind="tuned-file")


def _candidates(content: str) -> list[Dialect]:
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
    """`INTRA_NODE` and `global` are mistakes that 5.x can name. 4.1 would pass over them, and lose its step."""
    return word.lower().startswith(_LEVEL_STEMS) and any(_bare(level).startswith(_bare(word)) for level in LEVELS)


def _bare(name: str) -> str:
    return name.lower().replace("_", "")


def _clean_reading(text: str, dialect: Dialect) -> Reading | None:
    try:
        reading = parse(text, dialect)
    except RulesError:
        return None
    return reading if reading.is_in_step else None
