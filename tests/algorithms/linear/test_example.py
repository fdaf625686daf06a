import re
import runpy
import sys


def test_the_example_shows_what_it_claims(request, tmp_path, monkeypatch, capsys):
    picture = tmp_path / "picture.png"
    monkeypatch.setattr(sys, "argv", ["example", str(picture)])
    runpy.run_path(str(request.config.rootpath / "examples" / "gradient_descent.py"))
    printed = capsys.readouterr().out
    overfit, right, underfit = [
        tuple(map(float, pair))
        for pair in re.findall(r"RMSE (\S+) on its own rows, (\S+)", printed)
    ]
    assert "diverges at learning_rate=2.1" in printed
    assert overfit[0] < right[0] < underfit[0]
    assert right[1] < min(overfit[1], underfit[1])
    assert picture.stat().st_size > 10_000
