import re
from contextlib import closing
from pathlib import Path

import pytest

from orchestra.errors import Forbidden
from orchestra.integrations import github as package
from orchestra.integrations.github.client.transport import Query, Route, Transport

from . import openapi
from .fake import TOKEN
from .world import said


def test_there_is_no_way_to_merge_or_approve(fake, orchestra):
    writes = {route.value.replace("/repos/{owner}/{repo}", "") for route in Route if route.verb != "GET"}
    assert writes == {
        "POST /issues/{issue_number}/comments",
        "PATCH /issues/comments/{comment_id}",
        "DELETE /issues/comments/{comment_id}",
        "POST /issues/{issue_number}/labels",
        "DELETE /issues/{issue_number}/labels/{name}",
        "POST /pulls",
        "PATCH /pulls/{pull_number}",
        "POST /pulls/{pull_number}/comments/{comment_id}/replies",
        "DELETE /pulls/comments/{comment_id}",
    }
    assert all(query.value.startswith("query") and "mutation" not in query.value for query in Query)
    folder = Path(package.__file__).resolve().parents[2]
    sources = [path for layer in ("integrations", "workers") for path in (folder / layer).rglob("*.py")]
    users = [path.name for path in sources if re.search(r"(?m)^\s*(from|import) github\b", path.read_text())]
    assert users == ["transport.py"]
    with closing(Transport(fake.url, TOKEN, orchestra.database)) as transport:
        with pytest.raises(Forbidden):
            transport.write(Route.OPEN_PULL, {"owner": "acme", "repo": "shop"}, {})
        transport.before_write = lambda: None
        with pytest.raises(ValueError, match="not a valid Route"):
            transport.write("PUT /repos/acme/shop/pulls/1/merge", {})
        with pytest.raises(ValueError, match="not a valid Query"):
            transport.ask("mutation { enablePullRequestAutoMerge }", {})
    assert fake.requests == []


@pytest.mark.skipif(
    not openapi.PATH, reason="GITHUB_OPENAPI is not set, so no exchange is checked against it"
)
def test_the_openapi_check_knows_every_route_and_can_fail():
    for route in Route:
        if route.path not in openapi.OPTIONAL:
            assert route.verb.lower() in openapi.description()["paths"][route.path]
    pulls = "/repos/{owner}/{repo}/pulls"
    assert openapi.problems("GET", pulls, (("state", "all"),), "", 200, "[]") == []
    assert openapi.problems("GET", pulls, (("state", "merged"),), "", 200, "[]")
    assert openapi.problems("GET", pulls, (("branch", "x"),), "", 200, "[]")
    assert openapi.problems("GET", pulls, (), "", 200, '[{"number": 1}]')
    assert openapi.problems("POST", pulls, (), '{"title": "no head"}', None, "")


def test_pages_are_followed_also_behind_an_unchanged_full_one(world):
    issue = world.hub.open_issue(labelled_by="stranger")
    for number in range(99):
        world.hub.label(issue, "stranger", f"other {number}")
    issue.labels = ["agent-ready"]
    assert world.ingest() == {"#1": "untrusted-labeler"}
    world.hub.relabel(issue)
    assert world.ingest() == {"#1": "queue"}
    for _ in range(100):
        world.hub.comment(issue, "+1", by="stranger")
    world.sync()
    world.queue.claim("worker-7")
    world.sync()
    assert "being worked on" in said(issue)


@pytest.mark.parametrize(
    ("status", "headers", "message", "seconds"),
    [
        (403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": 1_800_003_000}, "Limit", 3000),
        (429, {"Retry-After": "900"}, "Slow down", 900),
        (403, {}, "You have exceeded a secondary rate limit", 60),
    ],
)
def test_a_rate_limit_pauses_every_call_until_its_reset(
    engine, world, clock, status, headers, message, seconds
):
    world.fake.add_repo("acme/blog")
    world.configure(others={"acme/blog": {"queue": "blog", "apiUrl": world.fake.url}})
    world.fake.fail("GET", status, headers=headers, body={"message": message})
    assert world.sync() == ["wait", "wait"]
    clock.advance(seconds - 1)
    assert world.ingest() == {None: "wait"}
    assert len(world.fake.requests) == 1
    assert world.call("github_status")["repos"][0]["pausedMs"] == 1000
    clock.advance(1)
    assert world.sync() == []


def test_a_limit_without_a_time_backs_off(world, clock):
    world.fake.fail("GET", 429, times=2)
    world.sync()
    clock.advance(60)
    assert "2m00s" in world.notes("github_sync")[0]["detail"]


@pytest.mark.parametrize("status", [301, 307, 202])
def test_a_redirect_is_neither_followed_nor_taken_for_success(world, status):
    issue = world.hub.open_issue()
    world.ingest()
    elsewhere = {"Location": f"{world.fake.url}/repos/other/place/issues/1/comments"}
    world.fake.fail("POST .*/comments", status, headers=elsewhere)
    assert "comment" not in world.sync(failing=status != 301)
    assert not any("other/place" in line for line in world.fake.requests)
    if status != 301:
        assert world.sync() == ["comment"] and said(issue)


def test_one_repositorys_failure_does_not_stop_the_others(world):
    others = {name: {"queue": "other", "apiUrl": world.fake.url} for name in ("acme/missing", "acme/odd")}
    world.fake.fail("acme/odd", 200, body={"unexpected": True})
    world.configure(others=others)
    world.hub.open_issue()
    missing, odd, shop = world.notes("github_ingest", failing=True)
    assert "404" in missing["detail"] and "not as expected" in odd["detail"] and shop["action"] == "queue"


def test_a_renamed_repository_keeps_what_was_handled(world):
    world.hub.open_issue()
    world.ingest()
    world.fake.repos["acme/store"] = world.fake.repos.pop("acme/shop")
    world.file.write_text(world.file.read_text().replace('"acme/shop"', '"acme/store"'))
    assert world.ingest() == {"#1": "already-queued"} and "#1" in world.status()


def test_a_token_without_a_user_still_knows_its_comment(world):
    world.fake.fail(r"/user$", 403, times=99)
    issue = world.hub.open_issue()
    world.ingest()
    world.sync()
    world.queue.claim("worker-7")
    world.sync()
    assert "being worked on" in said(issue)
