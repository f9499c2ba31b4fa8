"""A repository on the fake, its clone and bare remote, and an Orchestra that it opted in to."""

import json
import os
import shlex

from orchestra import config
from orchestra.integrations.caller_context import CallerContext
from orchestra.integrations.tools.core.call import Services
from orchestra.integrations.tools.core.dispatch import invoke
from orchestra.queue import leases
from orchestra.queue.task import attempt_ref
from orchestra.workers import Worker

from support import git

NAME = "acme/shop"
APPROVE = '{"verdict": "approve", "risk": 2, "summary": "Fine."}'
BLOCK = '{"verdict": "block", "risk": 9, "summary": "It deletes /home/me/tests."}'
# Keeps what it was given, and answers by running the file `verdict`.
JUDGE = """cd "$0"; n=1; while [ -e prompt-$n ]; do n=$((n + 1)); done
cat >prompt-$n; export >env; echo "$1" >mode; . ./verdict"""


class World:
    def __init__(self, fake, orchestra, clone, folder, name=NAME):
        self.name = name
        self.fake, self.orchestra, self.clone, self.folder = fake, orchestra, clone, folder
        self.bare = folder / "acme/shop.git"
        self.hub = fake and fake.add_repo(NAME, self.bare)
        self.queue = orchestra.queue("gh")
        self.services = Services(orchestra)
        self.file = folder / "github.json"
        self.settings = {
            "queue": "gh",
            "apiUrl": fake and fake.url,
            "agent": "stand-in",
            "pr": {"enabled": True, "checkout": str(clone), "judge": "judge"},
        }
        self.configure()
        (folder / "judge").mkdir()
        command = ["sh", "-c", JUDGE, str(folder / "judge"), "{permissions}"]
        config.set_value(orchestra.home, "agents.judge.command", command)
        self.judge_says(APPROVE)

    def configure(self, others=None, **changes):
        for key, value in changes.items():
            self.settings[key] = self.settings.get(key, {}) | value if isinstance(value, dict) else value
        draft = self.file.with_suffix(".draft")
        draft.write_text(json.dumps({"repos": {**(others or {}), self.name: self.settings}}))
        draft.replace(self.file)

    def judge_says(self, words):
        self.judge_runs(f"echo {shlex.quote(words)}")

    def judge_runs(self, script):
        (self.folder / "judge/verdict").write_text(script)

    @property
    def reviews(self):
        return [path.read_text() for path in sorted(self.folder.glob("judge/prompt-*"))]

    def call(self, tool, token=None, cwd=None, **arguments):
        origin = CallerContext(token or self.services.root_token, str(cwd or self.folder), dict(os.environ))
        named = {"config": str(self.file)} if tool.startswith("github_") else {}
        return invoke(self.services, origin, tool, named | arguments)

    def notes(self, tool, failing=False, **arguments):
        reply = self.call(tool, **arguments)
        assert reply["ok"], reply
        assert any(repo["failed"] for repo in reply["repos"]) == failing, reply
        return [note for repo in reply["repos"] for note in repo["notes"]]

    def ingest(self, **arguments):
        """Each subject's reason for a skip, or what was done about it."""
        notes = self.notes("github_ingest", maxChars=10**6, **arguments)
        return {note.get("subject"): note.get("reason", note["action"]) for note in notes}

    def sync(self, **arguments):
        return [note["action"] for note in self.notes("github_sync", maxChars=10**6, **arguments)]

    def status(self):
        return {job["subject"]: job for job in self.call("github_status")["repos"][0]["jobs"]}

    @property
    def tasks(self):
        return self.queue.tasks()

    def work(self):
        """With a real worker and the stand-in agent."""
        Worker(self.queue, retry_delay=0).run()

    def commit(self, parent, files, message="Mend it"):
        git(self.clone, "checkout", "-q", "--detach", parent)
        for name, text in files.items():
            (self.clone / name).parent.mkdir(exist_ok=True)
            (self.clone / name).write_text(text)
        git(self.clone, "add", "-A")
        git(self.clone, "commit", "-q", "-m", message)
        return (self.clone / ".git/HEAD").read_text().strip()

    def push(self, files, branch="main"):
        """As somebody else."""
        git(self.clone, "fetch", "-q", "origin", branch)
        commit = self.commit("FETCH_HEAD", files, "Their change")
        git(self.clone, "push", "-q", "origin", f"{commit}:refs/heads/{branch}")
        return commit

    def draft(self, files=None, body="It is broken.", **options):
        """From a new issue to its pull request."""
        self.hub.open_issue(body=body)
        self.ingest()
        self.finish(files, **options)
        assert "pr-opened" in self.sync()
        return self.hub.pulls[-1]

    def file_on(self, branch, name):
        return git(self.bare, "show", f"{branch}:{name}")

    def finish(self, files=None, message="Mend it", parent=None, says=None):
        """Settle the next task as a runner does, without the cost of its processes."""
        [claim] = self.queue.claim("worker-7")
        task = claim.task
        files = {"fix.txt": f"{task.id}\n"} if files is None else files
        commit = self.commit(parent or task.spec.base, files, message) if files else None
        head = commit or task.spec.base
        git(self.clone, "update-ref", attempt_ref(task.id8, task.claims, "head"), head)
        code = leases.Code(task.spec.repository, head, commit, commit and f"worker/gh/{task.id8}")
        self.orchestra.database.write(leases.ack, claim.lease, says, code)
        return commit

    def finished_issue(self, *args, **options):
        issue = self.hub.open_issue()
        self.ingest()
        return issue, self.finish(*args, **options)

    @property
    def branches(self):
        return sorted(path.name for path in self.bare.glob("refs/heads/hp/*"))


def said(issue):
    """Our one status comment."""
    ours = [one["body"] for one in issue.comments if one["user"]["login"] == "orchestra-bot"]
    [comment] = [body for body in ours if body not in replies(issue)]
    return comment


def replies(issue):
    return [one["body"] for one in issue.comments + issue.line_comments if "orchestra:reply" in one["body"]]
