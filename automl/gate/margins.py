"""How much may change before it matters."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

from automl.errors import InputError, unknown_name

Quantity = Literal["quality", "fit", "predict", "memory"]
#: Shares by quantity, for one `algorithm` or `dataset` if it names them. Later rules win.
Rule = Mapping[str, Any]

DEFAULTS: Mapping[Quantity, float] = {
    "quality": 0.015,
    "fit": 0.12,
    "predict": 0.12,
    "memory": 0.15,
}
_SCOPES = ("algorithm", "dataset")
#: A smaller table cannot tell a change of the default size from the luck of its rows.
_ROWS_FOR_DEFAULT = 5_000


def margin_for(
    rules: Sequence[Rule], dataset: str, algorithm: str, quantity: Quantity, n_rows: int
) -> float:
    for rule in reversed(rules):
        scope = rule.get("dataset", dataset), rule.get("algorithm", algorithm)
        if quantity in rule and scope == (dataset, algorithm):
            return float(rule[quantity])
    widening = math.sqrt(max(1, _ROWS_FOR_DEFAULT / n_rows)) if quantity == "quality" else 1
    return DEFAULTS[quantity] * widening


def read_rules(margins: Sequence[str | Rule], pairs: Collection[tuple[str, str]]) -> list[Rule]:
    """Checked rules for these (dataset, algorithm) pairs."""
    given = [margins] if isinstance(margins, str | Mapping) else margins
    rules = [_parse_rule(rule) if isinstance(rule, str) else rule for rule in given]
    for rule in rules:
        _check_rule(rule, {name for name, _ in pairs}, {name for _, name in pairs})
    return rules


def _parse_rule(text: str) -> Rule:
    """A rule from text such as "fit=30%,algorithm=knn"."""
    rule: dict[str, Any] = {}
    for part in text.split(","):
        key, _, value = (piece.strip() for piece in part.partition("="))
        try:
            share = value.endswith("%")
            rule[key] = value if key in _SCOPES else float(value.removesuffix("%")) / 100**share
        except ValueError:
            raise InputError(
                f"A margin looks like quality=3% or fit=30%,algorithm=ridge, not {text!r}."
            ) from None
        if key in DEFAULTS and not share and rule[key] >= 1:
            raise InputError(f"The margin {part!r} is ambiguous. Write {key}={value}% if so meant.")
    return rule


def _check_rule(rule: Rule, datasets: Collection[str], algorithms: Collection[str]) -> None:
    """Refuse a rule that would silently apply to nothing."""
    if not isinstance(rule, Mapping):
        raise InputError(f'A margin looks like {{"quality": 0.03}}, not {rule!r}.')
    for key, value in rule.items():
        if key in _SCOPES:
            names = datasets if key == "dataset" else algorithms
            if not (isinstance(value, str) and value in names):
                raise unknown_name(f"gated {key}", value, names)
        elif key not in DEFAULTS:
            raise unknown_name("margin", key, [*DEFAULTS, *_SCOPES])
        elif not (isinstance(value, int | float) and 0 <= value < math.inf):
            raise InputError(f"The {key} margin must be a share of 0 or more, not {value!r}.")
    if not rule.keys() & DEFAULTS.keys():
        raise InputError(f"The margin {dict(rule)} sets none of {', '.join(DEFAULTS)}.")
