import json
import os
import re
from pathlib import Path

import pytest

from orchestra import config
from orchestra.errors import InvalidInput
from orchestra.integrations.github import permissions
from orchestra.integrations.github.client.token import find_token
from orchestra.workers.onboarding.doctor import Place

from .fake import TOKEN
from .world import NAME
from support import git


def test_hyperpanes_file_reads_unchanged_from_its_old_place(world, monkeypatch):
    old = Path.home() / ".config/hyperpanes-mcp/github.json"
    old.parent.mkdir(parents=True)
    entry = {
        "enabled": True,
        "queue": "gh",
        "base": "main",
        "label": "agent-ready",
        "limit": 20,
        "trustedActors": ["maintainer"],
        "syncBack": {"comments": True, "labels": False},
        "ci": {"enabled": False, "branches": ["main"], "workflows": [], "maxAgeHours": 72},
        "pr": {
            "enabled": True,
            "draft": True,
            "review": True,
            "checkout": str(world.clone),
            "remote": "origin",
        },
        "apiUrl": world.fake.url,
    }
    text = json.dumps({"enabled": True, "repos": {"Acme/Shop": entry}}, indent=2)
    old.write_text("\ufeff" + text.replace("\n", "\r\n"))
    (world.clone / "orchestra.toml").write_text('agent = "codex"\ncheck = "make test"\n')
    world.hub.open_issue()
    assert world.ingest(config=None, repo="ACME/shop") == {"#1": "queue"}
    assert (world.tasks[0].spec.agent, world.tasks[0].spec.check) == ("codex", "make test")
    config.set_value(world.orchestra.home, "github.enabled", False)
    assert world.ingest(config=None) == {None: "disabled"}
    monkeypatch.setenv("HP_GITHUB_CONFIG", "elsewhere.json")
    assert "elsewhere.json" in world.call("github_ingest", config=None)["error"]


def test_without_a_checkout_the_task_is_left_to_its_workers_clone(world):
    world.settings["pr"] = {}
    world.configure()
    world.hub.open_issue()
    world.ingest()
    assert (world.tasks[0].spec.directory, world.tasks[0].spec.base) == (None, "main")


@pytest.mark.parametrize(
    ("change", "arguments", "named"),
    [
        ({}, {"config": "missing.json"}, "missing.json"),
        ({}, {"config": None}, "orchestra github init"),
        ({}, {"repo": "acme/shoq"}, "'acme/shoq' is not listed.*Did you mean 'acme/shop'"),
        ({}, {"label": "a,b"}, "no comma"),
        ({"syncBack": {"coments": True}}, {}, "unknown key .*coments.*Did you mean 'comments'"),
        ({"autoMerge": True}, {}, "unknown key .*autoMerge"),
        ({"apiUrl": "http://github.invalid/api/v3"}, {}, "loopback only"),
        ({"apiUrl": "https://me:hunter2@github.invalid"}, {}, "no password"),
        ({}, {"config": "~no-such-user/github.json"}, "no-such-user"),
        ({"dailyBudgetUsd": 1e12}, {}, "daily_budget_usd"),
        ({"prefix": "../x"}, {}, "prefix"),
        ({"pr": {"checkout": None}}, {}, "'checkout' is needed"),
        ({"others": {"acme/..": {"queue": "q"}}}, {}, "owner/name"),
        ({"others": {"ACME/shop": {"queue": "q"}}}, {}, "twice"),
    ],
)
def test_a_mistake_is_named_before_any_request(world, monkeypatch, change, arguments, named):
    # Were a mistake let through, there would still be no token to ask anyone with.
    monkeypatch.delenv("GITHUB_TOKEN")
    world.configure(**change)
    reply = world.call("github_ingest", **arguments)
    assert reply["code"] == "invalid-input" and re.search(named, reply["error"]), reply
    assert "hunter2" not in reply["error"] and world.fake.requests == []


@pytest.mark.parametrize("dry_run", [True, False])
@pytest.mark.parametrize(
    ("tool", "change"), [("github_ingest", {"agent": "clade"}), ("github_sync", {"pr": {"judge": "clade"}})]
)
def test_a_misspelt_agent_is_named_before_any_request(world, tool, change, dry_run):
    world.configure(**change)
    reply = world.call(tool, dryRun=dry_run)
    assert not reply["ok"] and reply["code"] == "invalid-input" and world.fake.requests == []
    assert re.search(f"github.json.*{NAME}.*Did you mean 'claude'", reply["error"])


@pytest.mark.parametrize("dry_run", [True, False])
def test_a_misspelt_agent_in_the_clone_queues_nothing(world, dry_run):
    world.configure(agent=None)
    (world.clone / "orchestra.toml").write_text('agent = "clade"\n')
    world.hub.open_issue()
    [note] = world.notes("github_ingest", failing=True, dryRun=dry_run)
    assert "Did you mean 'claude'" in note["detail"] and world.tasks == []


def test_the_token_comes_from_two_variables_and_then_from_gh(world, tmp_path, monkeypatch):
    (tmp_path / "gh").write_text('#!/bin/sh\necho "from-$1-$2-$4"\n')
    (tmp_path / "gh").chmod(0o755)
    env, url = {"PATH": str(tmp_path)}, "https://api.github.com"
    assert find_token(env | {"GITHUB_TOKEN": "one\n", "GH_TOKEN": "two"}, url) == "one"
    assert find_token(env | {"GITHUB_TOKEN": "", "GH_TOKEN": "two"}, url) == "two"
    assert find_token(env, url) == "from-auth-token-github.com"
    monkeypatch.setenv("GITHUB_TOKEN", f"{TOKEN}\nmore")
    reply = world.call("github_sync")
    assert reply["code"] == "invalid-input" and TOKEN not in reply["error"]
    monkeypatch.delenv("GITHUB_TOKEN")
    assert "gh auth login" in world.call("github_sync")["error"] and world.fake.requests == []


@pytest.mark.parametrize(
    ("url", "chosen", "with_public_only"),
    [
        ("https://API.github.com:443", "public", "public"),
        ("https://api.acme.ghe.com", "public", "public"),
        ("https://github.invalid/api/v3", "enterprise", "gh:github.invalid:"),
        ("https://api.github.com.invalid/api/v3", "enterprise", "gh:api.github.com.invalid:"),
        ("https://localhost:8443/api/v3", "enterprise", "gh:localhost:8443:"),
        ("http://127.0.0.1:8000", "enterprise", "public"),
    ],
)
def test_the_token_is_chosen_by_host(tmp_path, url, chosen, with_public_only):
    (tmp_path / "gh").write_text('#!/bin/sh\necho "gh:$4:$GH_TOKEN$GITHUB_TOKEN"\n')
    (tmp_path / "gh").chmod(0o755)
    env = {"PATH": str(tmp_path), "GH_TOKEN": "public", "GITHUB_TOKEN": "public"}
    assert find_token(env, url) == with_public_only
    for name in ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"):
        assert find_token(env | {name: "enterprise"}, url) == chosen


def test_a_token_for_the_other_kind_of_host_is_no_token(tmp_path):
    with pytest.raises(InvalidInput, match=r"for github\.invalid\. Set GH_ENTERPRISE_TOKEN"):
        find_token({"PATH": str(tmp_path), "GH_TOKEN": "public"}, "https://github.invalid/api/v3")
    with pytest.raises(InvalidInput, match=r"for github\.com\. Set GITHUB_TOKEN"):
        find_token({"PATH": str(tmp_path), "GH_ENTERPRISE_TOKEN": "other"}, "https://api.github.com")


def test_only_the_root_caller_has_the_tools(world):
    minted = world.call("mint_token", queues=["gh"])["token"]
    for tool in ("github_ingest", "github_sync", "github_status"):
        assert world.call(tool, token=minted)["code"] == "forbidden"
    assert world.fake.requests == []


def test_a_long_reply_keeps_its_deeds_and_counts_the_rest(world):
    for _ in range(15):
        world.hub.open_issue(labelled_by="stranger")
    world.hub.open_issue()
    reply = world.call("github_ingest", maxChars=1000)
    [repo] = reply["repos"]
    assert len(json.dumps(reply)) <= 1000 and repo["notes"][-1]["action"] == "queue"
    assert len(repo["notes"]) + repo["omitted"] == 16


@pytest.mark.parametrize("file", [None, "new.json"])
def test_init_writes_what_ingest_reads(world, file):
    settings = world.orchestra.home.settings_file
    settings.write_text(f"# Mine.\n{settings.read_text()}")
    arguments = {"cwd": world.clone, "config": file, "repo": NAME, "apiUrl": world.fake.url, "agent": "codex"}
    before = settings.read_text()
    assert "Did you mean" in world.call("github_init", **arguments | {"agent": "clade"})["error"]
    assert world.call("github_init", dryRun=True, **arguments)["ok"] and settings.read_text() == before
    assert world.call("github_init", **arguments)["ok"] and settings.read_text().startswith(before)
    assert world.call("github_init", **arguments)["code"] == "conflict"
    world.hub.open_issue()
    assert world.ingest(config=file, cwd=world.clone) == {"#1": "queue"}
    assert world.orchestra.queue("github-acme-shop").tasks()[0].spec.agent == "codex"


@pytest.mark.parametrize("url", ["git@github.com:acme/my.shop.git", "https://me:pw@github.com/acme/my.shop/"])
def test_init_reads_the_name_from_the_remote(world, url, monkeypatch):
    # With a token, it would ask the real GitHub about its permissions.
    monkeypatch.delenv("GITHUB_TOKEN")
    git(world.clone, "remote", "set-url", "origin", url)
    assert world.call("github_init", cwd=world.clone, config=None)["repo"] == "acme/my.shop"
    assert config.load(world.orchestra.home).github.repos["acme/my.shop"].pr.checkout == str(world.clone)
    git(world.clone, "remote", "set-url", "origin", "git@work:acme/shop.git")
    assert "--api-url" in world.call("github_init", cwd=world.clone, config=None)["error"]


def test_init_and_doctor_name_the_permissions_that_the_token_lacks(world, monkeypatch):
    def doctor():
        place = Place(world.orchestra.home, world.folder, os.environ)
        return [(one.status, one.detail) for one in permissions.CHECK.run(place)]

    assert doctor() == [] and world.fake.requests == []
    world.fake.denied = {"checks", "pull_requests"}
    reply = world.call("github_init", cwd=world.clone, config=None, repo=NAME, apiUrl=world.fake.url)
    pulls, checks = reply["tokenProblems"]
    assert '"Pull requests: read and write"' in pulls and '"Checks: read"' in checks and "classic" in checks
    assert [status for status, _ in doctor()] == ["failed", "warning"] and doctor()[1][1] in checks
    world.fake.denied = set()
    assert [status for status, _ in doctor()] == ["ok"] and world.fake.writes == []
    monkeypatch.delenv("GITHUB_TOKEN")
    assert "There is no GitHub token" in doctor()[0][1]


def test_a_refused_write_names_its_permission(world):
    world.finished_issue()
    world.fake.denied = {"pull_requests=write"}
    assert "this permission: pull_requests=write" in world.notes("github_sync", failing=True)[1]["detail"]


def test_the_sandbox_setting_reaches_its_tasks(world):
    world.configure(sandbox=True)
    world.hub.open_issue()
    world.ingest()
    assert [task.spec.sandbox for task in world.tasks] == [True]


def test_an_issue_takes_the_defaults_of_the_project_in_the_settings(world):
    (world.clone / "app").mkdir()
    (world.clone / "app/orchestra.toml").write_text('check = "true"\ntty = true\nbudget_usd = 2')
    world.configure(pr={"checkout": str(world.clone / "app")})
    world.hub.open_issue()
    assert world.ingest() == {"#1": "queue"}
    spec = world.queue.tasks()[0].spec
    assert (spec.cwd, spec.check, spec.budget_usd, spec.directory) == ("app", "true", 2, str(world.clone))
    assert git(world.clone, "rev-parse", f"refs/orchestra/bases/{spec.base}") == spec.base
