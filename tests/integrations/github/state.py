"""A repository of the fake: what people do to it, and what each route makes of it."""

import itertools
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from . import shapes
from support import git

LABEL = "agent-ready"
ROUTES = {"GET /user": None}
_IDENTITY = ("-c", "user.name=GitHub", "-c", "user.email=noreply@github.invalid")


def route(verb, path=""):
    def register(function):
        ROUTES[f"{verb} /repos/{{owner}}/{{repo}}{path}"] = function
        return function

    return register


class Refusal(Exception):
    def __init__(self, status, message, headers=None, **more):
        self.status, self.headers = status, headers or {}
        self.body = {"message": message, "documentation_url": shapes.URL, **more}


def _invalid(**error):
    return Refusal(422, "Validation Failed", errors=[{"resource": "PullRequest", "code": "custom", **error}])


@dataclass
class Issue:
    """Or a pull request, if it has a head."""

    number: int
    url: str
    title: str
    body: str | None
    author: str
    created_at: float
    updated_at: float
    state: str = "open"
    head: str = ""
    base: str = ""
    draft: bool = False
    # 301 or 410.
    gone: int = 0
    state_reason: str | None = None
    # Once it is merged: the commit that its base was moved to, and its own last.
    merge_commit: str | None = None
    last_commit: str | None = None
    blocked_by: list = field(default_factory=list)
    labels: list = field(default_factory=list)
    events: list = field(default_factory=list)
    edits: list = field(default_factory=list)
    comments: list = field(default_factory=list)
    reviews: list = field(default_factory=list)
    line_comments: list = field(default_factory=list)


class Repo:
    def __init__(self, fake, id, name, bare):
        self.fake, self.id, self.name, self.bare = fake, id, name, bare
        self.shape = shapes.repository(id, name, Path(bare).as_uri() if bare else shapes.URL)
        self.roles = {"maintainer": "admin", "colleague": "write", "triager": "read", fake.login: "write"}
        self.issues, self.logs, self.checks, self.statuses = {}, {}, {}, {}
        self.runs = []
        self.allows_drafts = True
        self._ids = itertools.count(5000)

    @property
    def pulls(self):
        return [one for one in self.issues.values() if one.head]

    def tip(self, branch):
        ref = self.bare / "refs/heads" / branch
        if ref.exists():  # Far cheaper than a process.
            return ref.read_text().strip()
        return git(self.bare, "for-each-ref", "--format=%(objectname)", f"refs/heads/{branch}") or None

    def _touch(self, issue):
        self.fake.clock.advance(1)
        issue.updated_at = self.fake.clock()
        return issue.updated_at

    def _event(self, issue, kind, by, **more):
        issue.events.append(shapes.event(next(self._ids), kind, by, self._touch(issue), **more))

    # What people do.

    def open_issue(
        self, title="Mend it", body="It is broken.", by="stranger", labelled_by="maintainer", **more
    ):
        number, now = len(self.issues) + 1, self.fake.clock()
        url = f"https://github.invalid/{self.name}/{'pull' if more.get('head') else 'issues'}/{number}"
        issue = self.issues[number] = Issue(number, url, title, body, by, now, now, **more)
        if labelled_by:
            self.label(issue, labelled_by)
        return issue

    def label(self, issue, by="maintainer", name=LABEL):
        if name not in issue.labels:
            issue.labels.append(name)
            self._event(issue, "labeled", by, label={"name": name, "color": "ededed"})

    def unlabel(self, issue, by="maintainer", name=LABEL):
        issue.labels.remove(name)
        self._event(issue, "unlabeled", by, label={"name": name, "color": "ededed"})

    def relabel(self, issue, by="maintainer"):
        self.unlabel(issue, by)
        self.label(issue, by)

    def edit(self, issue, body, by):
        issue.body = body
        issue.edits.append((self._touch(issue), by))

    def rename(self, issue, title, by):
        self._event(issue, "renamed", by, rename={"from": issue.title, "to": title})
        issue.title = title

    def comment(self, issue, body, by):
        self._touch(issue)
        issue.comments.append(shapes.comment(next(self._ids), by, body))
        return issue.comments[-1]

    def review(self, pull, body, by="colleague", state="CHANGES_REQUESTED", on_a_line=None, thread=None):
        self._touch(pull)
        pull.reviews.append(shapes.review(id := next(self._ids), by, body, state))
        if on_a_line:
            pull.line_comments.append(shapes.line_comment(next(self._ids), id, by, on_a_line, thread))
            return pull.line_comments[-1]
        return None

    def merge(self, pull, how="squash", delete_branch=False):
        """As the button does. Deleting the branch then retargets the pull requests that build on it."""
        base, head, tree = self.tip(pull.base), self.tip(pull.head), self.merged_tree(pull)
        assert pull.state == "open" and tree, f"#{pull.number} cannot be merged"
        if how == "rebase":
            folder = self.bare.parent / f"rebase-{pull.number}"
            git(self.bare, "worktree", "add", "-q", "--detach", folder, head)
            git(folder, *_IDENTITY, "rebase", "-q", "--force-rebase", base)
            commit = git(folder, "rev-parse", "HEAD")
        else:
            parents = ["-p", base, *(["-p", head] if how == "merge" else [])]
            commit = git(self.bare, *_IDENTITY, "commit-tree", *parents, "-m", pull.title, tree)
        git(self.bare, "update-ref", f"refs/heads/{pull.base}", commit)
        git(self.bare, "update-ref", f"refs/pull/{pull.number}/head", head)
        pull.state, pull.merge_commit, pull.last_commit = "closed", commit, head
        self._touch(pull)
        if pull.base == "main" and (pull.body or "").startswith("Closes #"):
            issue = self.issues[int(pull.body.split()[1][1:])]
            issue.state, issue.state_reason = "closed", "completed"
        if delete_branch:
            git(self.bare, "update-ref", "-d", f"refs/heads/{pull.head}")
            for other in self.pulls:
                if (other.state, other.base) == ("open", pull.head):
                    other.base = pull.base

    def merged_tree(self, pull):
        """None if it conflicts. Like GitHub, git takes no attributes from a bare repository's files."""
        command = ["git", "merge-tree", "--write-tree", pull.base, pull.head]
        done = subprocess.run(command, cwd=self.bare, capture_output=True, text=True)
        return None if done.returncode else done.stdout.strip()

    def changed_lines(self, pull):
        """What its page shows."""
        lines = git(self.bare, "diff", "-U0", f"{pull.base}...{pull.head}").splitlines()
        return [line for line in lines if line[0] in "+-" and not line.startswith(("+++", "---"))]

    def run(self, age_hours=0, **given):
        self.fake.clock.advance(1)
        self.runs.append(
            shapes.run(next(self._ids), self.fake.clock() - age_hours * 3600, self.shape, **given)
        )
        return self.runs[-1]

    def check(self, commit, name, conclusion, run=None):
        others = [one for one in self.checks.get(commit, ()) if one["name"] != name]
        self.checks[commit] = [*others, shapes.check_run(next(self._ids), name, conclusion, run)]

    # What the routes answer.

    def _issue(self, number):
        issue = self.issues.get(int(number))
        if issue is None or issue.gone:
            elsewhere = {"Location": f"{self.fake.url}/repos/other/place/issues/1"}
            raise Refusal(issue.gone if issue else 404, "Not here", elsewhere)
        return issue

    def _holder(self, comment_id):
        for issue in self.issues.values():
            for comment in issue.comments:
                if comment["id"] == int(comment_id):
                    return issue, comment
        raise Refusal(404, "Not Found")

    def _pull(self, pull):
        return shapes.pull(pull, self.shape, pull.last_commit or self.tip(pull.head) or f"{pull.number:040}")

    @route("GET")
    def _repository(self):
        return self.shape

    @route("GET", "/collaborators/{username}/permission")
    def _permission(self, login):
        role = self.roles.get(login, "none")
        return {"permission": role, "role_name": role, "user": None}

    @route("GET", "/issues")
    def _issues(self, labels="", state="open", sort=None, direction=None):
        found = [one for one in self.issues.values() if one.state == state and not one.gone]
        return [shapes.issue(one) for one in found if labels.casefold() in map(str.casefold, one.labels)]

    @route("GET", "/issues/{issue_number}")
    def _one_issue(self, number):
        return shapes.issue(self._issue(number))

    @route("GET", "/issues/{issue_number}/dependencies/blocked_by")
    def _blocked_by(self, number):
        return list(map(shapes.issue, self._issue(number).blocked_by))

    @route("GET", "/issues/{issue_number}/events")
    def _events(self, number):
        return self._issue(number).events

    @route("GET", "/issues/{issue_number}/comments")
    def _comments(self, number):
        return self._issue(number).comments

    @route("POST", "/issues/{issue_number}/comments")
    def _add_comment(self, number, body):
        return self.comment(self._issue(number), body, self.fake.login)

    @route("PATCH", "/issues/comments/{comment_id}")
    def _edit_comment(self, id, body):
        _, comment = self._holder(id)
        comment["body"] = body
        return comment

    @route("DELETE", "/issues/comments/{comment_id}")
    def _delete_comment(self, id):
        issue, comment = self._holder(id)
        issue.comments.remove(comment)

    @route("POST", "/issues/{issue_number}/labels")
    def _add_labels(self, number, labels):
        for name in labels:
            self.label(self._issue(number), self.fake.login, name)
        return list(map(shapes.label, self._issue(number).labels))

    @route("DELETE", "/issues/{issue_number}/labels/{name}")
    def _remove_label(self, number, name):
        if name not in self._issue(number).labels:
            raise Refusal(404, "Label does not exist")
        self.unlabel(self._issue(number), self.fake.login, name)
        return list(map(shapes.label, self._issue(number).labels))

    @route("GET", "/pulls")
    def _pulls(self, state="open", head=""):
        found = [one for one in reversed(self.pulls) if state in ("all", one.state)]
        # Like GitHub, it ignores a filter without the owner.
        return [self._pull(one) for one in found if head.partition(":")[2] in ("", one.head)]

    @route("POST", "/pulls")
    def _open_pull(self, head, base, title, body, draft):
        if not self.tip(head):
            raise _invalid(field="head", code="invalid")
        if not self.tip(base):
            raise _invalid(field="base", code="invalid")
        if self.tip(head) == self.tip(base):
            raise _invalid(message=f"No commits between {base} and {head}")
        if any(one.head == head and one.state == "open" for one in self.pulls):
            raise _invalid(message=f"A pull request already exists for {head}.")
        if draft and not self.allows_drafts:
            raise Refusal(422, "Draft pull requests are not supported in this repository.")
        return self._pull(
            self.open_issue(title, body, self.fake.login, None, head=head, base=base, draft=draft)
        )

    @route("PATCH", "/pulls/{pull_number}")
    def _retarget(self, number, base):
        pull = self._issue(number)
        if pull.state != "open" or not self.tip(base):
            raise _invalid(field="base", code="invalid")
        pull.base = base
        self._touch(pull)
        return self._pull(pull)

    @route("POST", "/pulls/{pull_number}/comments/{comment_id}/replies")
    def _reply(self, number, id, body):
        """Only to the first comment of a thread. A reply makes a review of its own, with no text."""
        pull = self._issue(number)
        if not any(one["id"] == int(id) and "in_reply_to_id" not in one for one in pull.line_comments):
            raise Refusal(404, "Not Found")
        return self.review(pull, "", self.fake.login, "COMMENTED", body, int(id))

    @route("DELETE", "/pulls/comments/{comment_id}")
    def _delete_reply(self, id):
        for pull in self.pulls:
            pull.line_comments[:] = [one for one in pull.line_comments if one["id"] != int(id)]

    @route("GET", "/pulls/{pull_number}/reviews")
    def _reviews(self, number):
        return self._issue(number).reviews

    @route("GET", "/pulls/{pull_number}/comments")
    def _line_comments(self, number):
        return self._issue(number).line_comments

    @route("GET", "/actions/runs")
    def _runs(self, branch=None, head_sha=None):
        found = [one for one in self.runs if branch == one["head_branch"] or head_sha == one["head_sha"]]
        return {"workflow_runs": sorted(found, key=lambda one: one["created_at"], reverse=True)}

    @route("GET", "/actions/runs/{run_id}/jobs")
    def _jobs(self, _):
        steps = {"Install": "success", "Run pytest": "failure"}
        return {"jobs": [shapes.job(1, "unit", "failure", steps), shapes.job(2, "lint", "success", {})]}

    @route("GET", "/actions/jobs/{job_id}/logs")
    def _log(self, id):
        raise Refusal(302, "Found", {"Location": f"{self.fake.origin}/storage/{id}?repo={self.name}"})

    @route("GET", "/commits/{ref}/check-runs")
    def _check_runs(self, commit):
        return {"check_runs": self.checks.get(commit, [])}

    @route("GET", "/commits/{ref}/status")
    def _status(self, commit):
        links = dict.fromkeys(["url", "commit_url"], shapes.URL)
        found = self.statuses.get(commit, [])
        states = {one["state"] for one in found} or {"pending"}
        state = "failure" if states & {"error", "failure"} else min(states)
        return {"state": state, "sha": commit, "repository": self.shape, "statuses": found, **links}
