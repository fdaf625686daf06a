"""Small pieces of the sentences that users read."""

from collections.abc import Iterable, Sequence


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
    return f"{number:,} {noun}{'s' * (number != 1)}"
