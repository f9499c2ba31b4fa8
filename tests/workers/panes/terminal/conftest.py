import pytest


@pytest.fixture(params=["pyte", "ghostty"])
def screen_engine(request, home, monkeypatch):
    if request.param == "ghostty":
        pytest.importorskip("pyghostty")
    monkeypatch.setenv("ORCHESTRA_SCREEN", request.param)
