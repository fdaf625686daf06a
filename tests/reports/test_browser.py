"""The report as a reader gets it, in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from automl import Results
from tests.statistics.made_up import searched_records

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")
def test_in_a_browser(render, hostile_results, hostile_names, tmp_path):
    table, suite = tmp_path / "table.html", tmp_path / "suite.html"
    suite_results = Results(searched_records("abcd", n_tables=10, n_splits=3, n_trials=3))
    for file, results in [(table, hostile_results), (suite, suite_results)]:
        file.write_text(render(results)["report.html"], encoding="utf-8")
    problems, requests = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 375, "height": 700})
        page.set_default_timeout(10_000)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.on("request", lambda request: requests.append(request.url))
        for file in (suite, table):
            page.goto(file.as_uri())
            assert page.evaluate("document.documentElement.scrollWidth") <= 375
        assert page.locator(".importance th").all_inner_texts() == hostile_names
        assert (page.locator("img, a").count(), page.locator("script").count()) == (0, 1)
        check_sorting(page.locator(".sortable").first, hostile_results.leaderboard)
    assert problems == []
    assert requests == [suite.as_uri(), table.as_uri()]


def check_sorting(table, leaderboard):
    for heading, column, ascending in [
        ("Fit", "fit_seconds", True),
        ("Fit", "fit_seconds", False),
        ("Score", "score", True),
        ("Score", "score", False),
    ]:
        table.get_by_role("button", name=heading).click()
        shown = [name.removesuffix(" ★") for name in table.locator("tbody th").all_inner_texts()]
        assert shown == leaderboard.sort_values(column, ascending=ascending).algorithm.tolist()
    table.get_by_role("button", name="Verdict").click()
    verdicts = table.locator(".verdict").all_inner_texts()
    assert verdicts == sorted(verdicts)
