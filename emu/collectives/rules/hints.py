"""The likely cause of a token that does not belong where it stands."""

import difflib
import re
from collections.abc import Sequence

from emu.collectives.names import COLLECTIVES, LEVELS, RELEASED_COMPONENTS
from emu.collectives.rules.model import Finding
from emu.collectives.rules.scanner import Number, Word

_NAMES = frozenset((*COLLECTIVES, *LEVELS, *RELEASED_COMPONENTS))
_ABSENT_COMPONENTS = {"shared": "only the numeric form has it", "xhc": "it is in neither 4.1 nor 5.0"}
_QUOTED_CHARS = 40


def quoted(text: str) -> str:
    """Anything outside ASCII is escaped, since a look-alike letter or space may be the fault."""
    shown = text[:_QUOTED_CHARS].encode("unicode_escape").decode()
    return f'"{shown}{"..." if len(text) > _QUOTED_CHARS else ""}"'


def unknown_name(word: str, what: str, known: Sequence[str]) -> str:
    return f"{quoted(word)} is no {what}: {_advice(word, what, known)}"


def _advice(word: str, what: str, known: Sequence[str]) -> str:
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


def skipped_text(words: Sequence[Word], field: str) -> Finding:
    """What it means that `words` were passed over on the way to a number."""
    for word in words:
        if word.text in LEVELS and field == "level":
            return Finding("level-name", word.line, f"the level name {word.text} is skipped, as only 5.x knows it")
        if word.text in _NAMES or "]" in word.text:
            cause = f"{quoted(word.text)} is skipped in search of a {field}, so the fields after it are out of step"
            return Finding("shifted-fields", word.line, cause)
    for word in words:
        if word.text.startswith("@"):
            return ignored_algorithm(word)
    text = " ".join(word.text for word in words[:_QUOTED_CHARS])
    return Finding("skipped-text", words[0].line, f"{quoted(text)} is skipped; put comments after #")


def ignored_algorithm(word: Word) -> Finding:
    cause = f"{quoted(word.text)} is skipped: only 5.x takes an algorithm, and only after han"
    return Finding("ignored-algorithm", word.line, cause)


def stray_digit(number: Number, field: str) -> Finding | None:
    """A finding if the number is a piece of something longer, such as `node2`, `@2`, `1,024` or `08`."""
    is_piece = re.search(r"[\w@.]\Z", number.before) or re.match(r"\w|[.,][0-9]", number.after)
    if not is_piece:
        return None
    whole = quoted(number.before[-_QUOTED_CHARS // 2 :] + number.text + number.after)
    return Finding("shifted-fields", number.line, f"the {number.text[:_QUOTED_CHARS]} of {whole} is taken as a {field}")
