"""The real agents in a plan: over ACP, in a resumed conversation, with a schema, and as reviewers."""

import json
import os
import shutil
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import pytest

from orchestra import config
from orchestra.workers import Pipeline
from orchestra.workers.agents.request import Request
from orchestra.workers.worker.work.conversation import Earlier

from .model import Mcp, Say, Shell, Typed, Write
from .test_budgets import MODELS, PRICES
from .test_headless import USAGE_LIMITS
from support import git

ACP = {"gemini-acp": ["gemini", "--acp"], "claude-acp": ["claude-agent-acp"], "opencode": None}
ALL = [*MODELS, *ACP]
in_and_out = pytest.mark.parametrize("sandbox", [False, True])


@pytest.fixture(autouse=True)
def agents(user, home, model, monkeypatch):
    for name, chosen in MODELS.items():
        config.set_value(home, f"agents.{name}.model", chosen)
    for name, command in ACP.items():
        config.set_value(home, f"agents.{name}.acp", command)
    provider = {"anthropic": {"options": {"baseURL": f"{model.url}/v1"}}}
    settings = {"provider": provider, "autoupdate": False, "agent": {"title": {"disable": True}}}
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", json.dumps(settings))
    config.set_value(home, "agents.opencode.model", "anthropic/claude-sonnet-4-5")


@pytest.fixture
def run(orchestra, repo, monkeypatch):
    def run(prompt, returns=None, **options):
        if options.get("sandbox"):
            if not (bwrap := shutil.which("bwrap", path=os.defpath)):
                pytest.skip("bubblewrap is not installed")
            (folder := Path.home() / "bin").mkdir()
            (folder / "bwrap").symlink_to(bwrap)
            monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{folder}")
        flow = Pipeline("real", directory=repo, **{"max_attempts": 1, "timeout": 150, **options})
        step = flow.agent(prompt, key="a", returns=returns)
        return flow.run(step, land=returns is None, orchestra=orchestra, retry_delay=0)

    return run


def noting_cwd(folders):
    usual = Request.__init__

    def make(request, *given, **named):
        usual(request, *given, **named)
        folders.append(request.cwd.resolve())

    return make


def outcomes(orchestra):
    return [attempt.outcome for attempt in orchestra.task("a").history]


@in_and_out
@pytest.mark.parametrize("agent", ACP)
def test_an_acp_agent_lands_a_task(agent, sandbox, run, model, orchestra, repo):
    status, commit = Mcp("set_status", {"text": "Half way"}), Shell("git add -A && git commit -m 'Add a'")
    model.on("Work on", Write("a.txt", "a"), status, commit, Say("Done."))
    assert run("Work on", agent=agent, sandbox=sandbox, check="test ! -d a.txt", budget_usd=5) == "Done."
    receipt = orchestra.receipt("a")
    assert (git(repo, "log", "-1", "--format=%s"), (repo / "a.txt").read_text()) == ("Add a", "a")
    assert (outcomes(orchestra), receipt.denied) == (["done"], ()) and receipt.cost_usd and receipt.tokens
    assert '"ok":true' in model.results()[1].replace(" ", "")


@pytest.mark.parametrize("agent", ACP)
def test_an_acp_agent_is_refused_what_its_task_does_not_allow(agent, run, model, orchestra, repo):
    model.on("Work on", Write("a.txt", "a"), Shell("rm README.md"), Say("Done."))
    model.on("nobody can allow it", Say("Done."))
    run("Work on", agent=agent)
    assert orchestra.receipt("a").denied == ("execute rm README.md",) and (repo / "README.md").exists()
    assert orchestra.task("a").result == "Done."


@pytest.mark.parametrize(
    ("agent", "place"), [*product(ALL, ["same-folder"]), *product(MODELS, ["new-folder", "sandbox"])]
)
def test_it_resumes_after_a_failed_check(agent, place, run, model, orchestra, repo, monkeypatch):
    sandbox, folders = place == "sandbox", []
    monkeypatch.setattr(Request, "__init__", noting_cwd(folders))
    if place == "same-folder" and agent in MODELS:  # An ACP agent gets its folder back by itself.
        monkeypatch.setattr(Earlier, "folder", property(lambda _: folders[0]))
    model.on("Work on", Write("first.txt", "only-in-the-conversation"), Say("Done."))
    model.on("ended as check-failed", Write("second.txt", "b"), Say("Fixed."))
    run("Work on", agent=agent, sandbox=sandbox, max_attempts=2, check="test ! -e first.txt -o -e second.txt")
    first, second = orchestra.task("a").history
    assert outcomes(orchestra) == ["check-failed", "done"] and (repo / "second.txt").exists()
    assert sandbox or len({*folders}) == (2 if place == "new-folder" else 1)
    assert "only-in-the-conversation" in json.dumps(model.requests[-1].body)
    assert second.tokens == first.tokens and second.cost_usd == pytest.approx(first.cost_usd, abs=1e-6)
    assert agent not in PRICES or first.cost_usd == pytest.approx(2 * PRICES[agent], abs=1e-6)


@pytest.mark.parametrize("agent", MODELS)
def test_it_starts_anew_if_its_transcript_is_damaged(agent, run, model, orchestra):
    model.on("Work on", Write("first.txt", "a"), Say("Done."))
    model.on("ended as check-failed", Write("second.txt", "b"), Say("Fixed."))
    damage = (
        """find "$HOME/.claude" "$HOME/.codex" "$HOME/.gemini" -name '*.jsonl' -exec cp README.md {} ';'"""
    )
    check = f"test ! -e first.txt -o -e second.txt || ({damage}; false)"
    run("Work on", agent=agent, max_attempts=2, check=check)
    assert outcomes(orchestra) == ["check-failed", "done"]
    assert "starts a new one" in Path(orchestra.task("a").history[1].log).read_text()


@pytest.mark.parametrize("first", ["claude", "gemini-acp"])
def test_codex_goes_on_when_another_reaches_its_limit(first, run, model, orchestra, repo):
    model.on("Work on", Write("half.txt", "a"), USAGE_LIMITS[first.removesuffix("-acp")])
    model.on("earlier attempt is already here", Shell("cp half.txt whole.txt"), Say("Done."))
    run("Work on", agent=[first, "codex"])
    assert outcomes(orchestra) == ["usage-limit", "done"] and (repo / "whole.txt").read_text() == "a"


@dataclass
class Score:
    points: int
    note: str | None = None


@pytest.mark.parametrize("agent", MODELS)
def test_it_gives_a_typed_result(agent, run, model):
    model.on("Work on", Typed({"points": 3}) if agent == "claude" else Say('{"points": 3, "note": null}'))
    assert run("Work on", Score, agent=agent) == Score(3)
    if agent == "codex":
        schema = model.requests[0].body["text"]["format"]["schema"]
        assert (schema["required"], schema["additionalProperties"]) == (["points", "note"], False)


@pytest.mark.parametrize("agent", ALL)
def test_a_reviewer_cannot_write(agent, run, model, orchestra, tmp_path):
    verdict = Say(json.dumps({"verdict": "approve", "risk": 0, "summary": "Fine."}))
    model.on("You review", Write(str(tmp_path / "written"), "x"), verdict)
    run("Do it", agent="stand-in", review=agent)
    assert (orchestra.receipt("a").reviewer, (tmp_path / "written").exists()) == (agent, False)
