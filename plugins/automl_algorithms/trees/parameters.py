"""Checking the tree learners' parameters."""

import math
from numbers import Integral, Real
from typing import Any, NamedTuple

import automl


class _Limits(NamedTuple):
    low: float
    high: float = math.inf
    whole: bool = False
    above_low: bool = False
    optional: bool = False

    def admits(self, value: Any) -> bool:
        if value is None:
            return self.optional
        if isinstance(value, bool) or not isinstance(value, Integral if self.whole else Real):
            return False
        number = float(value)
        in_range = self.low <= number <= self.high and math.isfinite(number)
        return in_range and not (self.above_low and number == self.low)

    def __str__(self) -> str:
        text = "a whole number" if self.whole else "a number"
        if self.low > -math.inf:
            text += f" above {self.low:g}" if self.above_low else f" of at least {self.low:g}"
        if self.high < math.inf:
            text += f" and at most {self.high:,.0f}"
        return text + ", or None" * self.optional


_SHARE = _Limits(0, 1, above_low=True)
_LIMITS = {
    "n_estimators": _Limits(1, 1_000_000, whole=True, optional=True),
    "early_stopping_rounds": _Limits(1, 1_000_000, whole=True),
    "learning_rate": _Limits(0, 100, above_low=True),
    "max_depth": _Limits(0, whole=True, optional=True),
    "max_leaves": _Limits(0, 131_072, whole=True, optional=True),
    "max_bin": _Limits(2, 256, whole=True),
    "reg_lambda": _Limits(0),
    "reg_alpha": _Limits(0),
    "random_strength": _Limits(0, 100),
    "gamma": _Limits(0),
    "min_child_weight": _Limits(0),
    "min_samples_leaf": _Limits(1, whole=True),
    "min_level_rows": _Limits(0),
    "subsample": _SHARE,
    "colsample_bytree": _SHARE,
    "base_score": _Limits(-math.inf),
    "sharpness": _Limits(0, above_low=True),
}
_CHOICES: dict[str, tuple[Any, ...]] = {
    "grow_policy": (None, "depthwise", "lossguide"),
    "crosses": (True, False),
    "bootstrap": (True, False),
}


def check(params: automl.Params, defaults: automl.Params) -> None:
    for name, value in params.items():
        if value is None and defaults.get(name) is None:
            continue
        if name in _LIMITS and not _LIMITS[name].admits(value):
            raise automl.InputError(f"{name} must be {_LIMITS[name]}, not {value!r}.")
        if name in _CHOICES and value not in _CHOICES[name]:
            choices = " or ".join(map(repr, _CHOICES[name]))
            raise automl.InputError(f"{name} must be {choices}, not {value!r}.")


def count_of_features(max_features: Any, n_features: int) -> int:
    """Resolve `max_features` as scikit-learn does."""
    if max_features in ("sqrt", "log2"):
        rule = math.sqrt if max_features == "sqrt" else math.log2
        return max(1, int(rule(max(n_features, 1))))
    if _Limits(1, whole=True).admits(max_features):
        return int(min(max_features, n_features))
    if _SHARE.admits(max_features):
        return max(1, int(max_features * n_features))
    raise automl.InputError(
        "max_features must be 'sqrt', 'log2', a number of columns or a share above 0 and at most "
        f"1.0, not {max_features!r}."
    )
