import pytest


@pytest.fixture
def fits(tmp_path, monkeypatch):
    """Call it for the (algorithm, process id) of every toy fit so far."""
    log = tmp_path / "fits.log"
    log.touch()
    monkeypatch.setenv("FIT_LOG", str(log))
    return lambda: [tuple(line.split()) for line in log.read_text().splitlines()]
