"""Column names: checking them, and finding the one that is meant."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from automl.errors import InputError, unknown_name
from automl.tables.values import fold


def numbered_name(position: int) -> str:
    return f"column_{position + 1}"


def check_unique(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        name = Counter(names).most_common(1)[0][0]
        first, second, *_ = (place for place, other in enumerate(names, 1) if other == name)
        raise InputError(
            f"The column name {name!r} is used twice, for columns {first} and {second}. "
            "Rename one of them."
        )


def find_columns(wanted: Iterable[str], names: Sequence[str]) -> list[int]:
    """Each name's position. Case and stray spaces count only where they tell columns apart."""
    wanted, positions = list(wanted), {name: place for place, name in enumerate(names)}
    if len(positions) < len(names):
        asked = set(wanted)
        check_unique([name if name in asked else f"\0{place}" for place, name in enumerate(names)])
    if absent := [name for name in wanted if name not in positions]:
        unclaimed: dict[str, list[int]] = {}
        for name in positions.keys() - set(wanted):
            unclaimed.setdefault(fold(name), []).append(positions[name])
        for name in absent:
            found = unclaimed.pop(fold(name), [])
            if len(found) != 1:
                raise unknown_name("column", name, names)
            positions[name] = found[0]
    return [positions[name] for name in wanted]


def find_column(name: str, names: Sequence[str]) -> str:
    return names[find_columns([name], names)[0]]
