"""The fake's replies, with every field that GitHub's description requires."""

from datetime import UTC, datetime

URL = "https://github.invalid/x"
_USER_LINKS = (
    "avatar events followers following gists html organizations received_events repos starred subscriptions"
)
_REPO_LINKS = """archive assignees blobs branches collaborators comments commits compare contents
    contributors deployments downloads events forks git_commits git_refs git_tags hooks html issue_comment
    issue_events issues keys labels languages merges milestones notifications pulls releases stargazers
    statuses subscribers subscription tags teams trees git mirror svn"""
_REPO_COUNTS = """forks forks_count open_issues open_issues_count size stargazers_count watchers
    watchers_count network_count subscribers_count"""
_REPO_FLAGS = """fork private has_issues has_projects has_wiki has_pages has_discussions has_downloads
    archived disabled"""


def stamp(seconds):
    return datetime.fromtimestamp(int(seconds), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _base(id, links="", nulls=""):
    found = {"id": id, "node_id": f"N{id}", "url": URL}
    return found | {f"{name}_url": URL for name in links.split()} | dict.fromkeys(nulls.split())


def _times(at=0):
    return {"created_at": stamp(at), "updated_at": stamp(at)}


def _links(names):
    return {"_links": {name: {"href": URL} for name in names.split()}, "author_association": "NONE"}


def user(login):
    if login is None:
        return None
    kind = "Bot" if login.endswith("[bot]") else "User"
    id = int.from_bytes(login.encode()) % 1_000_003
    return _base(id, _USER_LINKS, "gravatar_id") | {"login": login, "type": kind, "site_admin": False}


def whole_user(login):
    unknown = dict.fromkeys(["bio", "blog", "company", "email", "hireable", "location", "name"])
    counts = dict.fromkeys(["followers", "following", "public_gists", "public_repos"], 0)
    return user(login) | unknown | counts | _times()


def repository(id, name, clone_url=URL):
    return {
        **_base(id, _REPO_LINKS, "description homepage language license"),
        **dict.fromkeys(_REPO_COUNTS.split(), 0),
        **dict.fromkeys(_REPO_FLAGS.split(), False),
        **_times(),
        "name": name.partition("/")[2],
        "full_name": name,
        "owner": user(name.partition("/")[0]),
        "clone_url": clone_url,
        "ssh_url": f"git@github.invalid:{name}.git",
        "default_branch": "main",
        "pushed_at": stamp(0),
        "permissions": {"admin": False, "push": True, "pull": True},
    }


def label(name):
    return _base(1, "", "description archived_at archived_by") | {
        "name": name,
        "color": "ededed",
        "default": False,
    }


def issue(one):
    pull = (
        {"pull_request": dict.fromkeys(["url", "html_url", "diff_url", "patch_url"], URL)} if one.head else {}
    )
    return {
        **_base(one.number, "comments events labels repository", "assignee closed_at milestone"),
        **_thread(one),
        **pull,
        "comments": len(one.comments),
        "state_reason": one.state_reason,
        "issue_dependencies_summary": {
            "blocked_by": sum(other.state == "open" for other in one.blocked_by),
            "total_blocked_by": len(one.blocked_by),
            "blocking": 0,
            "total_blocking": 0,
        },
    }


def _thread(one):
    return {
        "number": one.number,
        "html_url": one.url,
        "title": one.title,
        "body": one.body,
        "state": one.state,
        "locked": False,
        "user": user(one.author),
        "labels": list(map(label, one.labels)),
        "created_at": stamp(one.created_at),
        "updated_at": stamp(one.updated_at),
    }


def pull(one, repo, commit):
    def end(ref):
        return {"label": ref, "ref": ref, "sha": commit, "repo": repo, "user": repo["owner"]}

    links = "comments commits diff issue patch review_comment review_comments statuses"
    nulls = "assignee closed_at merge_commit_sha merged_at milestone auto_merge mergeable merged_by"
    counts = ["additions", "changed_files", "comments", "commits", "deletions", "review_comments"]
    return {
        **_base(one.number, links, nulls),
        **_thread(one),
        **_links("comments commits statuses html issue review_comments review_comment self"),
        **dict.fromkeys(counts, 0),
        "head": end(one.head),
        "base": end(one.base),
        "draft": one.draft,
        "merged": bool(one.merge_commit),
        "merged_at": one.merge_commit and stamp(one.updated_at),
        "merge_commit_sha": one.merge_commit,
        "mergeable_state": "unknown",
        "maintainer_can_modify": False,
    }


def event(id, kind, actor, at, **more):
    rest = {"event": kind, "actor": user(actor), "created_at": stamp(at), **more}
    return _base(id, "", "commit_id commit_url performed_via_github_app") | rest


def comment(id, author, body):
    return _base(id, "html issue") | _times() | {"user": user(author), "body": body}


def review(id, author, body, state):
    rest = {"user": user(author), "body": body, "state": state}
    return _base(id, "html pull_request", "commit_id") | _links("html pull_request") | rest


def line_comment(id, review_id, author, body, thread=None):
    return {
        **comment(id, author, body),
        **_links("self html pull_request"),
        **dict.fromkeys(["diff_hunk", "commit_id", "original_commit_id"], "0"),
        "pull_request_url": URL,
        "pull_request_review_id": review_id,
        "path": "fix.txt",
        "line": 1,
        **({"in_reply_to_id": thread} if thread else {}),
    }


def run(id, at, repo, **given):
    return {
        **_base(id, "html jobs logs check_suite cancel rerun artifacts workflow", "head_commit"),
        **_times(at),
        "name": "Tests",
        "path": ".github/workflows/tests.yml",
        "display_title": "A push",
        "workflow_id": 1,
        "run_number": id,
        "check_suite_id": id,
        "run_attempt": 1,
        "event": "push",
        "status": "completed",
        "conclusion": "failure",
        "head_branch": "main",
        "head_sha": "0" * 40,
        "head_repository": repo,
        "repository": repo,
        "pull_requests": [],
        **given,
    }


def job(id, name, conclusion, steps):
    nulls = "workflow_name head_branch completed_at runner_id runner_name runner_group_id runner_group_name"
    done = {"status": "completed", "conclusion": conclusion}
    return {
        **_base(id, "run html check_run", nulls),
        **done,
        "run_id": 1,
        "head_sha": "0" * 40,
        "name": name,
        "labels": [],
        "created_at": stamp(0),
        "started_at": stamp(0),
        "steps": [done | {"name": step, "conclusion": end, "number": 1} for step, end in steps.items()],
    }


def actions_app():
    about = {"slug": "github-actions", "name": "GitHub Actions", "owner": user("github")}
    return _base(1, "external html", "description") | _times() | about | {"permissions": {}, "events": []}


def check_run(id, name, conclusion, run=None):
    output = {"title": None, "summary": None, "text": None, "annotations_count": 0, "annotations_url": URL}
    return {
        **_base(id, "html details", "started_at completed_at external_id check_suite app"),
        "head_sha": "0" * 40,
        "name": name,
        "status": "completed" if conclusion else "in_progress",
        "conclusion": conclusion,
        "output": output,
        **({"app": actions_app(), "check_suite": {"id": run["check_suite_id"]}} if run else {}),
        "pull_requests": [],
    }


def status(id, context, state):
    return _base(id, "target avatar", "description") | _times() | {"context": context, "state": state}
