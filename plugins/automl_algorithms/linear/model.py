"""A fitted linear model. Predicting needs NumPy alone."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

import automl
from automl_algorithms._common.links import INVERSE_LINKS, MAX_LOG_RATIO, onnx_inverse_link
from automl_algorithms.linear.polynomial import Polynomial

_FORMAT_VERSION = 1
_VALUES_PER_CHUNK = 1 << 21
_POLYNOMIAL = "polynomial_"


@dataclass(frozen=True, eq=False)
class LinearModel(automl.Model):
    """A generalised linear model on standardised columns.

    Parameters
    ----------
    task, link : str
        The training fold's task, and its objective's link. Under "log", the weighted sum is clipped
        to within `MAX_LOG_RATIO` of 0 before the intercept is added.
    preparation : automl.Preparation
    coef : ndarray of shape (outputs, width + 1), float64
        The weights of the standardised columns, and then the intercept.
    diagnostics : mapping
        What the solver reports: arrays, and values that JSON can hold.
    polynomial : Polynomial, optional
        Adds terms to a table before `preparation` sees it.
    """

    task: automl.Task
    link: str
    preparation: automl.Preparation
    coef: np.ndarray
    diagnostics: Mapping[str, Any] = field(default_factory=dict)
    polynomial: Polynomial | None = None

    def predict(self, table: automl.Table, threads: int) -> np.ndarray:
        return self._predictions(self._scores(table))

    def shared_encoder(self) -> automl.Encoder | None:
        return self.preparation if self.polynomial is None else None

    def predict_encoded(self, encoded: Any, threads: int) -> np.ndarray:
        return self._predictions(self.preparation.combine(encoded, self.coef[:, :-1]))

    def _predictions(self, products: np.ndarray) -> np.ndarray:
        if self.link == "log":
            products = products.clip(-MAX_LOG_RATIO, MAX_LOG_RATIO)
        scores = products + self.coef[:, -1]
        if self.task == "binary":  # One output holds the log odds.
            return 1 / (1 + np.exp(np.minimum(scores * [1, -1], 700)))
        return INVERSE_LINKS[self.link](scores)

    def _scores(self, table: automl.Table) -> np.ndarray:
        weights, columns = self.coef[:, :-1], self.preparation.columns
        if self.polynomial is None or not table.n_rows:
            return self.preparation.combine(table, weights)
        parts = (self.polynomial.expand(chunk, tuple(columns)) for chunk in table.chunks(16_384))
        return np.concatenate([self.preparation.combine(part, weights) for part in parts])

    def to_onnx(self, graph: automl.OnnxGraph, features: automl.Tensor) -> automl.Tensor:
        if self.polynomial is not None:
            n_own = len(self.preparation.columns) - len(self.polynomial.terms)
            features = self.polynomial.to_onnx(features, self.preparation.columns[:n_own])
        products = self.preparation.to_onnx(features, self.coef[:, :-1])
        if self.link == "log":
            products = products.clip(-MAX_LOG_RATIO, MAX_LOG_RATIO)
        scores = products + self.coef[:, -1]
        return onnx_inverse_link(scores * [0, 1] if self.task == "binary" else scores, self.link)

    def explain(self, table: automl.Table, threads: int) -> automl.Explanation:
        """Credit weight x (value - training mean). A product gives half to each of its columns."""
        from scipy.sparse import csr_array

        preparation, (n_outputs, width) = self.preparation, self.coef[:, :-1].shape
        places = self._sources()[:, None] * n_outputs + np.arange(n_outputs)[:, None]
        halves = np.tile(self.coef[:, :-1].ravel() / 2, 2)
        terms = np.tile(np.arange(width), 2 * n_outputs)
        weights = csr_array((halves, (places.ravel(), terms)), (table.n_columns * n_outputs, width))
        parts = []
        for chunk in table.chunks(max(_VALUES_PER_CHUNK // max(width, 1), 1)):
            if self.polynomial is not None:
                chunk = self.polynomial.expand(chunk, tuple(preparation.columns))
            parts.append((weights @ preparation.dense(chunk).T).T)
        contributions = np.concatenate(parts).reshape(table.n_rows, table.n_columns, n_outputs)
        base = self.coef[:, -1]
        if self.link == "log":
            sums = np.abs(contributions.sum(axis=1, keepdims=True))
            contributions *= MAX_LOG_RATIO / np.maximum(sums, MAX_LOG_RATIO)
        if self.task == "binary":  # The first class's logit is 0.
            contributions, base = contributions * [0, 1], base * [0, 1]
        return automl.Explanation(contributions, base, self.link)

    def draw(self, uniform: np.ndarray) -> np.ndarray:
        n_terms = len(self.preparation.columns) - uniform.shape[1]
        return self.preparation.draw(np.pad(uniform, [(0, 0), (0, n_terms)]))[:, : uniform.shape[1]]

    def has_coefficients(self) -> bool:
        return True

    def details(self) -> Mapping[str, Any]:
        details = dict(self.diagnostics)
        details["coef"], details["intercept"] = self._in_user_units(self.coef)
        details["standardised_coef"] = self._shaped(self.coef[:, :-1])
        details["coef_names"] = self.preparation.names
        details["coef_sources"] = sources = self._sources()
        factors = self.preparation.factors
        details["coef_spreads"] = np.divide(1, factors, np.zeros_like(factors), where=factors > 0)
        details["removed_columns"] = self._removed_columns(sources)
        if "coef_path" in details:
            details["coef_path"] = np.array(
                [self._in_user_units(coef)[0] for coef in details["coef_path"]]
            )
        return details

    def state(self) -> automl.ModelState:
        arrays, values = map(dict, self.preparation.state())
        diagnostics = dict(self.diagnostics)
        for name, fact in self.diagnostics.items():
            if isinstance(fact, np.ndarray):
                arrays[name], diagnostics[name] = fact, None
        if self.polynomial is not None:
            arrays |= {_POLYNOMIAL + name: part for name, part in vars(self.polynomial).items()}
        values |= {
            "version": _FORMAT_VERSION,
            "task": self.task,
            "link": self.link,
            "facts": diagnostics,
        }
        return automl.ModelState(arrays | {"coef": self.coef}, values)

    def _in_user_units(self, coef: np.ndarray) -> tuple[np.ndarray, Any]:
        real = np.empty_like(coef)
        np.multiply(coef[:, :-1], self.preparation.factors, out=real[:, :-1])
        real[:, -1] = coef[:, -1] - np.einsum("kj,j->k", real[:, :-1], self.preparation.means)
        if self.polynomial is not None:
            with np.errstate(over="ignore", invalid="ignore"):
                real = self.polynomial.in_user_units(real, self.preparation.numeric)
        return self._shaped(real[:, :-1]), self._shaped(real[:, -1])

    def _shaped(self, by_output: np.ndarray) -> Any:
        return by_output[0] if self.task == "regression" else by_output

    def _sources(self) -> np.ndarray:
        """(2, width): the table's columns that each weight is for. Only a product has two."""
        columns = np.tile(np.arange(len(self.preparation.columns)), (2, 1))
        if self.polynomial is not None and len(self.polynomial.terms):
            first, _, second = self.polynomial.terms.T
            factors = np.array([first, np.where(second < 0, first, second)])
            columns[:, -len(first) :] = self.polynomial.positions[factors]
        return columns[:, self.preparation.sources]

    def _removed_columns(self, sources: np.ndarray) -> list[str]:
        """The table's columns on which no prediction depends."""
        preparation = self.preparation
        n_terms = 0 if self.polynomial is None else len(self.polynomial.terms)
        is_removed = np.ones(len(preparation.columns) - n_terms, bool)
        is_removed[sources[:, self.coef[:, :-1].any(axis=0)]] = False
        return [
            preparation.columns[position].name for position in np.flatnonzero(is_removed).tolist()
        ]


def restore(state: automl.ModelState) -> LinearModel:
    """Rebuild a model from its `state`. One saved before 0.3.0 has its task's default link."""
    arrays, values = state
    if values["version"] != _FORMAT_VERSION:
        raise automl.InputError(
            f"This linear model was saved in format {values['version']}, "
            f"and this automl reads format {_FORMAT_VERSION}."
        )
    polynomial = None
    if _POLYNOMIAL + "terms" in arrays:
        polynomial = Polynomial(*(arrays[_POLYNOMIAL + part.name] for part in fields(Polynomial)))
    diagnostics = {name: arrays.get(name, fact) for name, fact in values["facts"].items()}
    preparation = automl.Preparation.restore(state)
    coef = arrays["coef"]
    if coef.ndim != 2 or coef.shape[1] != preparation.width + 1:
        raise ValueError("the coefficients do not match the columns")
    link = values.get("link") or automl.Objective.default(values["task"]).link
    return LinearModel(values["task"], link, preparation, coef, diagnostics, polynomial)
