"""Small pieces of the sentences that users read."""

import re
from collections.abc import Iterable, Mapping, Sequence

_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escaped(text: str) -> str:
    """The text with terminal control characters replaced by their Python escapes."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def printable(text: str) -> str:
    """One line in which no control character has any effect."""
    return "".join(char if char.isprintable() else " " for char in text)


def listed(names: Sequence[str]) -> str:
    """Such as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def first_of(shown: Iterable[str], count: int) -> str:
    """Such as "a, b and 3 more", for the first few of `count` things."""
    shown = list(shown)
    return ", ".join(shown) + f" and {count - len(shown):,} more" * (count > len(shown))


def counted(number: int, noun: str) -> str:
    """Such as "1 row" or "1,200 rows"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def count_phrases(counts: Mapping[str, int], start: str = "") -> list[str]:
    """Such as "1 unseen level in 'city'", for the counts whose names begin with `start`."""
    return [
        f"{n:,} {what.replace('s in ', ' in ', 1) if n == 1 else what}"
        for what, n in counts.items()
        if what.startswith(start)
    ]
