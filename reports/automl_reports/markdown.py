"""report.md: short enough for a pull request, with the long tables folded away."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

import automl

_LEADERBOARD = (
    "Algorithm", "Score", "95% interval", "Verdict", "Behind best", "Default", "Inner score",
    "Fit", "Predict",
)  # fmt: skip
_RANKING = (
    "Algorithm", "Elo", "95% interval", "Mean rank", "Improvability", "Best on", "Failed",
    "Unfinished", "Fit",
)  # fmt: skip
# An underscore inside a word is not emphasis, so `xgb_style` stays readable in the source.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])")
# Code hosts turn these into mentions and links even when escaped. A word joiner stops that.
_LINK_START = re.compile(r"@|:(?=//)|www(?=\.)", re.IGNORECASE)


def render_markdown(results: automl.Results) -> str:
    return "\n\n".join(filter(None, _blocks(results))) + "\n"


def _blocks(results: automl.Results) -> Iterator[str]:
    headline, *sentences = results.conclusion()
    yield f"## {_text(headline)}"
    yield from (f"> **Warning:** {_text(warning)}" for warning in results.warnings)
    yield "\n".join(f"- {_text(sentence)}" for sentence in sentences)
    if results.overall:
        yield _table(results.ranking_rows(*_RANKING))
        yield _table(results.overview_rows())
        yield "<details><summary>The leaderboard of each table</summary>"
        yield from _leaderboards(results)
        yield "</details>"
    else:
        yield from _leaderboards(results)
    yield "<details><summary>How to reproduce this</summary>"
    info = results.records.info
    yield "\n".join(f"    {line}" for line in info.command.splitlines())
    for facts in (info.versions, info.machine):
        yield _text(", ".join(f"{name} {value}" for name, value in facts.items()))
    yield "</details>"


def _leaderboards(results: automl.Results) -> Iterator[str]:
    for name in results.comparisons:
        yield f"### {_text(name)}"
        yield _text(results.description(name))
        yield _table(results.leaderboard_rows(name, *_LEADERBOARD))


def _table(rows: Sequence[Mapping[str, automl.Cell]]) -> str:
    if not rows:
        return ""
    lines = [
        list(rows[0]),
        [":--" if cell.value is None else "--:" for cell in rows[0].values()],
        *([_text(cell.text) for cell in row.values()] for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(text: str) -> str:
    printable = "".join(char if char.isprintable() else " " for char in text)
    return _LINK_START.sub("\\g<0>\u2060", _MARKUP.sub(r"\\\g<0>", printable.strip()))
