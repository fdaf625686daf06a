"""The results in plain words."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from statistics import median
from textwrap import shorten

from automl._utils.text import counted, listed
from automl.records.types import BASELINE
from automl.results.formatting import score_text
from automl.results.leaderboard import MIN_SPEEDUP, Comparison, Standing
from automl.results.ranking import Ranking
from automl.statistics.paired import ALPHA

_MAX_NAMES = 4
_MAX_MESSAGE_LENGTH = 300


def description(comparison: Comparison) -> str:
    """One line on a table: its size, its metric and its splits."""
    dataset = comparison.dataset
    task = f"{len(dataset.classes)} classes" if dataset.classes else "regression"
    if dataset.task == "binary" and dataset.classes:
        task = f"positive class {dataset.classes[1]}"
    kind: str = "forward-in-time" if dataset.split_kind == "time" else dataset.split_kind
    folds = f"{dataset.inner_folds} {kind} folds"
    if dataset.split_sizes:
        origin = "given" if dataset.has_given_splits else kind
        folds = counted(dataset.outer_folds, f"{origin} outer fold")
        folds += f", repeated {dataset.repeats} times" * (dataset.repeats > 1)
        if len(dataset.split_sizes) % dataset.outer_folds:
            folds += f" (the first {len(dataset.split_sizes)} splits)"
    scoring = (
        f" Scored by {comparison.metric_label} "
        f"({'higher' if dataset.higher_is_better else 'lower'} is better) on {folds}."
    )
    is_unscored = bool(comparison.finished and not comparison.scored)
    return (
        f"Predicting {dataset.target} ({task}) from {counted(dataset.n_features, 'feature')} and "
        f"{dataset.n_rows:,} rows.{'' if is_unscored else scoring}"
    )


def table_conclusion(comparison: Comparison, saved: bool) -> list[str]:
    """Whether a model is useful, which to use, and how sure that is.

    The first sentence is the headline. `saved` is whether models were kept.
    """
    best, choice = comparison.best, comparison.recommended
    unscored = [
        f"{row.algorithm} is fitted on all rows, and has no score. Use 'automl run' for one."
        for row in comparison.finished
        if math.isnan(row.score)
    ]
    if best is None:
        return unscored or ["No algorithm finished, so there is nothing to rank."]
    if comparison.dataset.leaks:
        return _leak_conclusion(comparison, best)
    if choice is None:
        return [f"Only {best.algorithm} has a score: {_score(comparison, best)}.", *unscored]
    return [
        _usefulness(comparison, choice),
        _measured_score(comparison, choice),
        _recommendation(comparison, best, choice, saved),
        *_certainty(comparison, best),
        *unscored,
        *_learnt_starts([comparison]),
    ]


def _leak_conclusion(comparison: Comparison, best: Standing) -> list[str]:
    leaks = comparison.dataset.leaks
    names = _listed([repr(name) for name in leaks])
    gives, it = ("gives", "it") if len(leaks) == 1 else ("each give", "them")
    return [
        f"Likely leak: {names} {gives} the target almost exactly.",
        f"With {it}, {best.algorithm} has the best score: {_score(comparison, best)}.",
        f"The scores hold only if you will know {it} at the time of predicting. "
        f"Otherwise, leave {it} out with --drop and run again.",
    ]


def _score(comparison: Comparison, row: Standing) -> str:
    score, low, high = (score_text(comparison, x) for x in (row.score, row.ci_low, row.ci_high))
    interval = f" (95% interval {low} to {high})" if low else ""
    return f"{comparison.metric_label} {score}{interval}"


def _usefulness(comparison: Comparison, choice: Standing) -> str:
    if _is_baseline_unbeaten(comparison):
        if unseen := _unseen_rows(comparison):
            return f"No algorithm is shown to beat the baseline {unseen}."
        return "No algorithm is shown to beat the baseline, which ignores every column."
    if not (skill := comparison.skill(choice)) > 0:
        return f"{choice.algorithm} scores {_score(comparison, choice)}."
    share = "over 99.9%" if 0.999 < skill < 1 else f"{skill:.{0 if 0.1 <= skill <= 0.99 else 1}%}"
    if skill < 0.001:
        share = "under 0.1%"
    verb = "removes" if comparison.has_outer_scores else "is estimated to remove"
    return f"{choice.algorithm} {verb} {share} of the constant model's error."


def _measured_score(comparison: Comparison, choice: Standing) -> str:
    text = f"Expect about {_score(comparison, choice)} from {choice.algorithm} on new rows."
    if comparison.has_outer_scores:
        text = (
            f"{choice.algorithm} scores {_score(comparison, choice)} "
            "on rows that its search never saw."
        )
    if (baseline := comparison.baseline) and baseline is not choice:
        text += f" The constant model, {BASELINE}, scores {score_text(comparison, baseline.score)}"
        is_plain = comparison.error_label == comparison.metric_label
        text += "." if is_plain else f", and the error is {comparison.error_label}."
    return text


def _unseen_rows(comparison: Comparison) -> str:
    """What the scores are for, if a cautious split was chosen for the user."""
    choice = comparison.dataset.split_choice
    if groups := choice.get("groups"):
        return f"for a new {_listed([repr(name) for name in groups])}"
    return "on later rows" if choice.get("time") else ""


def _is_baseline_unbeaten(comparison: Comparison) -> bool:
    return comparison.baseline is not None and comparison.baseline.tied_with_best


def _recommendation(comparison: Comparison, best: Standing, choice: Standing, saved: bool) -> str:
    if advice := _advice_against_any_model(comparison):
        return f"Recommendation: {advice}" + saved * (
            f" Meanwhile, 'automl predict' uses {choice.algorithm}."
        )
    default = ", as 'automl predict' does" * saved
    text = f"Recommendation: use {choice.algorithm}{default}."
    if choice.algorithm == comparison.dataset.refitted:
        return f"{text} It is the earlier run's choice, fitted again with no search."
    if choice is best:
        return text
    if choice.verdict == "equal" and choice.seconds * MIN_SPEEDUP <= best.seconds:
        return f"{text} It is practically as good as {best.algorithm}, and {_speed(choice, best)}."
    if not comparison.dataset.split_sizes:
        return f"{text} {best.algorithm} has a better score, but only by what luck can give."
    return f"{text} {best.algorithm} has a better score, but did not finish on all rows."


def _advice_against_any_model(comparison: Comparison) -> str:
    if len(comparison.splits) < len(comparison.dataset.split_sizes):
        return "run the same command again to score the other splits, then choose."
    if not _is_baseline_unbeaten(comparison):
        return ""
    if unseen := _unseen_rows(comparison):
        is_grouped = comparison.dataset.split_kind == "grouped"
        seen = "for known ones" if is_grouped else "within the table's own period"
        return f"rely on no model {unseen}. To predict {seen}, use --split random."
    return "get more rows or better columns before relying on any model."


def _speed(fast: Standing, slow: Standing) -> str:
    speedup = slow.seconds / fast.seconds if fast.seconds else math.inf
    return f"{speedup:,.0f} times as fast" if speedup < 1e4 else "far faster"


def _certainty(comparison: Comparison, best: Standing) -> Iterator[str]:
    if not comparison.has_outer_scores:
        corrected = ", corrected for having been chosen as the best"
        yield (
            f"These are cross-validated scores{'' if comparison.dataset.refitted else corrected}. "
            "They give no verdict: use 'automl run' to score on rows that the search never sees."
        )
        return
    equal, worse = comparison.with_verdict("equal"), comparison.with_verdict("worse")
    undecided = comparison.with_verdict("too little data")
    among = " of those that finished" * (len(comparison.scored) < len(comparison.standings))
    if worse and not equal and not undecided:
        yield f"{best.algorithm} is clearly the best{among}."
    if equal:
        most = _bound_text(max(row.gap_high for row in equal), ROUND_CEILING)
        text = f"Practically equal to {best.algorithm}, behind by {most} at most: {_names(equal)}."
        fastest = min(equal, key=lambda row: row.seconds)
        if comparison.recommended is best and fastest.seconds * MIN_SPEEDUP < best.seconds:
            text += f" {fastest.algorithm} is {_speed(fastest, best)}."
        yield text
    if undecided:
        yield (
            f"Undecided: there is too little data to tell {best.algorithm} from "
            f"{_names(undecided)}. A gap that matters is still possible."
        )
    if worse:
        least = _bound_text(min(row.gap_low for row in worse), ROUND_FLOOR)
        yield f"Shown to be worse than {best.algorithm}, by {least} or more: {_names(worse)}."
    if undecided and not comparison.is_paired_by_row:
        yield "These verdicts rest on each fold's score, which says less than each row's would."


def _bound_text(bound: float, rounding: str) -> str:
    """Two significant digits, rounded in the direction in which the bound still holds."""
    value = float(Context(prec=2, rounding=rounding).create_decimal(repr(max(bound, 0.0))))
    return f"{value:,.0f}" if 10 <= value < 1e9 else f"{value:g}"


def _learnt_starts(comparisons: Sequence[Comparison]) -> Iterator[str]:
    """A study's first trial is the default setting, so only later ones use the starts."""
    names = [
        [
            row.algorithm
            for row in comparison.scored
            if row.algorithm in comparison.dataset.starts_learnt_here
            and any(trial.number for trial in row.trials)
        ]
        for comparison in comparisons
    ]
    if algorithms := list(dict.fromkeys(name for own in names for name in own)):
        where = "a table with this name or these columns"
        if len(comparisons) > 1:
            where = f"{sum(map(bool, names))} of these {len(comparisons)} tables"
        yield (
            f"The starting settings of {_listed(algorithms)} were learnt partly on {where}. "
            "That may flatter their tuned scores."
        )


def suite_conclusion(ranking: Ranking, comparisons: Sequence[Comparison]) -> list[str]:
    """Whether the first algorithm over many tables is useful, and how sure its lead is."""
    rated = list(ranking.frame.dropna(subset="elo").itertuples())
    if not rated:
        return ["No two algorithms finished on the same table, so there is nothing to rank."]
    first, tables = rated[0], counted(ranking.n_tables, "table")
    undecided = ranking.close_to_first
    skills = [
        skill
        for comparison in comparisons
        for row in comparison.scored
        if row.algorithm == first.algorithm and not math.isnan(skill := comparison.skill(row))
    ]
    headline = f"{first.algorithm} ranks first over {tables}"
    if skills and median(skills) >= 0.01:
        headline += f", and removes a median {median(skills):.0%} of the constant model's error"
    sentences = [
        f"{headline}.",
        f"Its Elo is {first.elo:.0f} (95% interval {first.elo_low:.0f} to {first.elo_high:.0f}). "
        f"It has the best score on {first.best} of its {counted(first.datasets, 'table')}, "
        f"and is shown to be worse on {_times_worse(first.algorithm, comparisons)}.",
    ]
    if beaten := len(rated) - 1 - len(undecided):
        rivals = f"{beaten} of its {len(rated) - 1} rivals" if undecided else "every rival"
        sentences.append(f"It is shown to rank ahead of {rivals}.")
    if undecided:
        sentences.append(f"Undecided: the tables are too few to tell it from {_listed(undecided)}.")
    if test := ranking.rank_test:
        finding = "finds that the" if test.p_value < ALPHA else "does not show that the"
        p_value = "< 0.001" if test.p_value < 0.001 else f"= {test.p_value:.3f}"
        sentences.append(f"Friedman's test {finding} algorithms differ (p {p_value}).")
    return [*sentences, *_learnt_starts(comparisons)]


def reference_conclusion(ranking: Ranking) -> list[str]:
    """Where the run's best method stands among the references."""
    rated = ranking.frame.dropna(subset="elo")
    own = rated[rated.reference == ""]
    if own.empty:
        return []
    best, first = own.iloc[0], rated.iloc[0]
    text = (
        f"Beside the references, this run's best is {best.method}: place {own.index[0] + 1} of "
        f"{len(rated)} on {counted(ranking.n_tables, 'table')}"
    )
    if ranking.n_tables > 1:
        text += f", with Elo {best.elo:.0f} ({best.elo_low:.0f} to {best.elo_high:.0f})"
    return [f"{text}." + f" {first.method} is first." * bool(first.reference)]


def _times_worse(algorithm: str, comparisons: Sequence[Comparison]) -> int:
    worse = [row for comparison in comparisons for row in comparison.with_verdict("worse")]
    return sum(row.algorithm == algorithm for row in worse)


def warnings(comparisons: Sequence[Comparison], interrupted: bool) -> list[str]:
    """What a reader must know before trusting the scores. In a suite, each names its tables."""
    tables: dict[str, list[str]] = {}
    for comparison in comparisons:
        for text in _table_warnings(comparison):
            tables.setdefault(text, []).append(comparison.dataset.name)
    texts = [
        f"{_listed(names)}: {text}" if len(comparisons) > 1 else text
        for text, names in tables.items()
    ]
    return ["The run was interrupted, so these results are partial."] * interrupted + texts


def _table_warnings(comparison: Comparison) -> Iterator[str]:
    dataset = comparison.dataset
    yield from (note.text for note in dataset.notes if note.level == "warning")
    for row in comparison.standings:
        if row.entry.failure:
            reason = shorten(row.message, _MAX_MESSAGE_LENGTH, placeholder=" ...")
            yield f"{row.algorithm} failed ({row.status.replace('_', ' ')}). {reason}".strip()
    if unfinished := [row for row in comparison.standings if row.status == "unfinished"]:
        yield f"The run ended before {_names(unfinished)} could be scored."
    hurried = [
        row
        for row in comparison.scored
        if any(row.entry.chosen[split].cut_short_at is not None for split in comparison.splits)
    ]
    if hurried:
        yield f"A time limit stopped fits of {_names(hurried)} early. More time may score better."
    if 0 < len(comparison.splits) < len(dataset.split_sizes):
        yield (
            f"Scores rest on the {len(comparison.splits)} of {len(dataset.split_sizes)} outer "
            "splits that every scored algorithm finished."
        )


def _names(rows: Iterable[Standing]) -> str:
    return _listed([row.algorithm for row in rows])


def _listed(names: Sequence[str]) -> str:
    if len(names) > _MAX_NAMES + 1:
        names = [*names[:_MAX_NAMES], f"{len(names) - _MAX_NAMES} more"]
    return listed(names)
