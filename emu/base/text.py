"""The wording of messages: counts, durations, lists of names, and text that is safe to print."""

import re
from collections.abc import Sequence

# Control characters, and the marks that reorder or break a line.
_UNPRINTABLE = "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def printable(text: str) -> str:
    """Escape the characters that could break the line or control a terminal."""
    return text if text.isprintable() else re.sub(_UNPRINTABLE, lambda match: ascii(match[0])[1:-1], text)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """A count with its noun, as in `1 switch` or `1,024 switches`."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {plural or noun + ('es' if noun.endswith(('ch', 'sh', 's', 'x')) else 's')}"


def qualified(sentence: str, *caveats: str | None) -> str:
    """A conclusion with its caveats in the same sentence, so that it is not quoted without them."""
    return "; ".join([sentence.removesuffix("."), *filter(None, caveats)]) + "." if any(caveats) else sentence


def duration(time_ns: float) -> str:
    """A span of time in the unit that suits it."""
    for unit, scale in (("s", 1e9), ("ms", 1e6), ("us", 1e3)):
        if time_ns >= scale:
            return f"{time_ns / scale:.4g} {unit}"
    return f"{time_ns:.0f} ns"


def first_few(names: Sequence[str], most: int = 4) -> str:
    """List the first names and count the rest, as in `a, b, c, d and 7 more`."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
