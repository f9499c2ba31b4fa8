"""Goals whose tasks conflict: their scripts, an owner who submits and lands them, and a user on main.

A change is a mark in one or more files: `KEY@TOKEN` for a task's run, and `user-N@0` for a user's commit.
No script looks whether its mark is there already, so a change that is made twice shows twice.
"""

import contextlib
import json
import os
import time
from collections.abc import Mapping, Sequence
from random import Random

from orchestra.errors import GitError
from orchestra.integrations.caller_context import CallerContext
from orchestra.integrations.selftest.scratch import AUTHOR, Scratch
from orchestra.integrations.tools.core.call import Services
from orchestra.integrations.tools.core.dispatch import invoke
from orchestra.queue import goals
from orchestra.queue.task import Outcome, Task
from orchestra.workers.integrate import land
from orchestra.workers.worker.worker import Worker

OPEN_GOALS = 2
# A key is `GRAPH-N-MODE`. All but `idle` write a file of their own, named after the key. Besides:
#   log   adds a line to a shared file. Two such changes are both kept.
#   list  adds a word to a shared line. Two such changes conflict.
#   seat  takes the next free number. Two such changes are green alone and red together.
#   fail  exits 1.
#   red   fails the check.
SHARED_FILES = ("log", "list")
FAILING_MODES = ("fail", "red")
_MODES = ("own", "log", "log", "log", "list", "list", "list", "seat", "seat", "seat", "idle", *FAILING_MODES)
_AGENT = "selftest"
_WORK = r"""
key=$ORCHESTRA_TASK_KEY mode=${ORCHESTRA_TASK_KEY##*-} mark=$ORCHESTRA_TASK_KEY@$ORCHESTRA_FENCING_TOKEN
say() { echo "$1 $key $ORCHESTRA_FENCING_TOKEN $2" >> "$JOURNAL"; }
# In one step, since a repair goes on from the files of one that was killed.
put() { cat > "$ORCHESTRA_RESULT_FILE.new" && mv "$ORCHESTRA_RESULT_FILE.new" "$1"; }
marked() { if [ "$mode" = log ]; then cat; echo "- $mark"; else echo "$(cat) $mark"; fi; }
take_seat() { echo $(($(cat ./*.seat | sort -n | tail -n 1) + 1)) | put "$key.seat"; }
set -e
say began "$(echo "${key%%-*}"-*)"
if [ "$1" = agent ] && grep -q 'needs a repair'; then
    mark=$(cat "$key") tip=HEAD
    while git cat-file -e "$tip:$key" 2> /dev/null; do tip=$tip^; done
    if grep -qs '^[<=>|]' "$mode"; then git show "$tip:$mode" | marked | put "$mode"; fi
    if [ "$mode" = seat ] && awk 'taken[$0]++' ./*.seat | grep -qxf "$key.seat"; then take_seat; fi
    say repaired
elif [ "$mode" != idle ]; then
    echo "$mark" >> "$key"
    say edited
    case $mode in
        log | list) marked < "$mode" | put "$mode" ;;
        seat) take_seat ;;
        red) echo red > "$key.red" ;;
        fail) exit 1 ;;
    esac
fi
say ended
"""
# It names the tree by the files that it sees, whatever commit it was meant to be given.
_CHECK = r"""
export GIT_INDEX_FILE="$(git rev-parse --absolute-git-dir)/checked"
git add --all && tree=$(git write-tree) || exit 2
wrong=$(awk 'FILENAME ~ /red$/ || taken[$0]++' ./*.seat $(ls | grep '\.red$')) || exit 2
if [ -n "$wrong" ]; then echo "failed $tree 0" >> "$JOURNAL"; echo "$wrong" | sed 's/^/Error: /'; exit 1; fi
echo "passed $tree ${IS_LANDING:-0}" >> "$JOURNAL"
"""
# Faults and other tasks cause these. Each has a retry limit, after which the owner retries the task.
_NOT_ITS_FAULT = (Outcome.EXPIRED, Outcome.RELEASED, Outcome.WAITED, Outcome.NEEDS_REPAIR, Outcome.DONE)
_MOST_ROUNDS = 10


def mode_of(key: str) -> str:
    return key.rpartition("-")[2]


def _attempts(key: str) -> int:
    return 1 if mode_of(key) in FAILING_MODES else 3


def prepare(scratch: Scratch) -> None:
    """Name an agent that is only a script, so that a repair costs no start of Python."""
    scratch.home.folder()
    command = json.dumps(["sh", "-c", _WORK, "sh", "agent"])
    scratch.home.settings_file.write_text(f'agent = "{_AGENT}"\n[agents.{_AGENT}]\ncommand = {command}\n')


class Owner:
    """Submits and lands goals. All its state is in the journal and the database, so it can be killed."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch, self._orchestra = scratch, scratch.open()
        self._services = Services(self._orchestra)

    def close(self) -> None:
        self._services.close()

    def work(self, slots: int) -> None:
        """Run what is queued, in this process."""
        Worker(self._orchestra.queue(self._scratch.goal_queue), count=slots, retry_delay=0).run()

    def submit(self, after: Mapping[str, Sequence[str]], agents: Sequence[str] = ()) -> None:
        """`after` has each task's key and dependencies. Those not among the `agents` are commands."""
        scratch, graph = self._scratch, next(iter(after)).partition("-")[0]
        plan = {
            "name": scratch.queue,
            "base": "main",
            "check": _CHECK,
            "env": {"JOURNAL": str(scratch.journal.path)},
            "on_retry": "fresh",
            "task": [
                {"key": key, "after": list(parents), "max_attempts": _attempts(key)}
                | ({"prompt": f"Do {key}.", "agent": _AGENT} if key in agents else {"run": _WORK})
                for key, parents in after.items()
            ],
        }
        origin = CallerContext(scratch.home.root_token(), str(scratch.project), dict(os.environ))
        scratch.journal.write("submitting", graph, len(after), *after)
        invoke(self._services, origin, "submit_plan", {"plan": plan, "fresh": True})
        scratch.journal.write("submitted", graph, len(after), *after)

    def open_goals(self) -> list[str]:
        landed = {entry.name for entry in self._scratch.journal.read() if entry.kind == "landed"}
        found = self._orchestra.database.read(goals.named, self._scratch.queue)
        return [goal.id for goal in reversed(found) if goal.id not in landed]

    def advance(self, goal_id: str) -> None:
        """Retry what only the faults have stopped, and land the goal if it has nothing left to do."""
        scratch, orchestra = self._scratch, self._orchestra
        tasks = orchestra.goal(goal_id)
        to_retry = [task for task in tasks if task.state.has_failed and self._deserves_retry(task)]
        for task in to_retry:
            orchestra.retry(task)
        if to_retry or any(task.state.is_live for task in tasks):
            return
        scratch.journal.write("landing", goal_id, 0)
        request = land.Request(goal_id, scratch.project, {**os.environ, "IS_LANDING": "1"}, repair=True)
        landing = land.land(orchestra.database, scratch.home, request)
        if landing.is_repairing:
            return
        if landing.refusal and landing.refusal.code != "nothing-to-land":
            scratch.journal.write("unlanded", goal_id, 0, *str(landing.refusal).split())
        else:
            scratch.journal.write("landed", goal_id, 0)

    def _deserves_retry(self, task: Task) -> bool:
        failures = sum(one.outcome not in _NOT_ITS_FAULT for one in self._orchestra.task(task).history)
        return failures < _attempts(task.name)


def submit_and_land(scratch: Scratch, random: Random) -> None:
    with contextlib.closing(Owner(scratch)) as owner:
        while True:
            if len(unlanded := owner.open_goals()) < OPEN_GOALS:
                owner.submit(*_random_plan(random))
            for goal_id in unlanded:
                owner.advance(goal_id)
            time.sleep(0.3)


def finish_goals(scratch: Scratch) -> None:
    """With no faults. A landing may send tasks back, so it can take several rounds."""
    with contextlib.closing(Owner(scratch)) as owner:
        for _ in range(_MOST_ROUNDS):
            if not (unlanded := owner.open_goals()):
                return
            owner.work(slots=3)
            for goal_id in unlanded:
                owner.advance(goal_id)


def _random_plan(random: Random) -> tuple[dict[str, list[str]], list[str]]:
    graph = f"{random.getrandbits(40):010x}"
    after: dict[str, list[str]] = {}
    for number in range(random.randint(4, 8)):
        sound = [key for key in after if mode_of(key) not in FAILING_MODES]
        parents = random.sample(sound, min(random.choice((0, 0, 0, 1, 2)), len(sound)))
        after[f"{graph}-{number}-{random.choice(_MODES)}"] = parents
    # An agent that changes nothing has failed.
    return after, [key for key in after if mode_of(key) != "idle" and random.random() < 0.6]


def commit_as_user(scratch: Scratch, random: Random) -> None:
    """Paced by the tasks, so that a slow machine still gets work done on each base."""
    while True:
        wanted = scratch.journal.count("ended") + random.randint(2, 8)
        while scratch.journal.count("ended") < wanted:
            time.sleep(0.2)
        time.sleep(random.random())
        shared = random.choice(((), (), ("log",), ("log",), ("list",)))
        commit_to_main(scratch, shared, amend=random.random() < 0.4)


def commit_to_main(scratch: Scratch, shared: Sequence[str] = (), amend: bool = False) -> None:
    """An amended commit loses all that it had. Only one of the user's own is ever amended."""
    git, journal = scratch.project_git.with_settings(*AUTHOR), scratch.journal
    key = f"user-{journal.count('committing')}"
    tip, subject = git.line("log", "-1", "--format=%H %s", "main").split(" ", 1)
    replaced = [subject] if amend and subject.startswith("user-") else []
    parent = git.line("rev-parse", f"{tip}^") if replaced else tip
    texts = {key: f"{key}@0\n"}
    for name in shared:
        old = git.run("show", f"{parent}:{name}")
        texts[name] = f"{old}- {key}@0\n" if name == "log" else f"{old.rstrip()} {key}@0\n"
    entries = {name: f"100644 {git.store(text.encode())}" for name, text in texts.items()}
    commit = git.commit_tree(git.tree_with(git.tree_id(parent), entries), [parent], key)
    journal.write("committing", key, 0, *replaced)
    try:
        git.run("update-ref", "-m", key, "refs/heads/main", commit, tip)
    except GitError:  # A landing came first.
        journal.write("uncommitted", key, 0)
    else:
        journal.write("committed", key, 0, *texts)
