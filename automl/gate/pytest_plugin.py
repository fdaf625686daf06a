"""The `automl_gate` fixture. Every pytest run loads this file, so it imports nothing heavy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from automl.gate.findings import Verdict


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("automl").addoption(
        "--automl-update", action="store_true", help="accept today's results in automl's baselines"
    )


@pytest.fixture
def automl_gate(request: pytest.FixtureRequest) -> Callable[..., Verdict]:
    """`automl_gate(path, **options)` runs `automl.check`, and fails the test unless that passes.

    A relative path starts at the test's file. With pytest-benchmark the check is the test's
    benchmark, and its findings are saved in `extra_info`.
    """

    def gate(path: str | Path, **options: Any) -> Verdict:
        __tracebackhide__ = True
        from automl.gate.checking import check
        from automl.gate.rendering import to_text

        defaults = {"update": request.config.getoption("automl_update"), "progress": False}

        def run() -> Verdict:
            return check(request.path.parent / path, **defaults | options)

        try:
            benchmark = request.getfixturevalue("benchmark")
        except pytest.FixtureLookupError:
            verdict = run()
        else:
            verdict = benchmark.pedantic(run, rounds=1)
            benchmark.extra_info["automl"] = asdict(verdict)
        if not verdict.passed:
            pytest.fail(to_text(verdict), pytrace=False)
        return verdict

    return gate
