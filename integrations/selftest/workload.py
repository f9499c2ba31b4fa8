"""Tasks outside goals: producers of random graphs, and a straggler that writes after its lease expires."""

import os
import signal
import time
from collections.abc import Callable, Sequence
from random import Random

from orchestra.errors import StaleLease
from orchestra.integrations.selftest.scratch import Scratch
from orchestra.options import Spec
from orchestra.queue.queue import Claim, Queue
from orchestra.queue.task import NewTask, Task

BACKLOG = 12
# Each attempt's work is a file named KEY.TOKEN, so a tree's listing says whose work it holds.
_COMMAND = """
set -- $ORCHESTRA_TASK_PAYLOAD
say() { echo "$1 $ORCHESTRA_TASK_KEY $ORCHESTRA_FENCING_TOKEN $2" >> "$JOURNAL"; }
say started "$(echo *)"
sleep 3600 &
if [ "$1" != nothing ]; then
    echo work > "$ORCHESTRA_TASK_KEY.$ORCHESTRA_FENCING_TOKEN" && say wrote
fi
if [ "$1" = commit ]; then git add --all && git commit --quiet --message=Work; fi
sleep "$2"
if [ "$1 $ORCHESTRA_ATTEMPT" = "flaky 1" ]; then exit 1; fi
printf %s "$ORCHESTRA_FENCING_TOKEN" > "$ORCHESTRA_RESULT_FILE"
say finished
"""
_MODES = ("edit", "edit", "edit", "commit", "nothing", "flaky")
# The longest outlasts a lease.
_SECONDS = (0, 0, 0, 0, 0.05, 0.05, 0.2, 0.2, 1.2)


def new_task(
    scratch: Scratch, key: str, payload: str, after: Sequence[str] = (), resumes: bool = False
) -> NewTask:
    """A key is `GRAPH-N`, and a payload is one of the modes and then the seconds to take."""
    spec = Spec(
        run=_COMMAND,
        env={"JOURNAL": str(scratch.journal.path)},
        isolation="worktree",
        on_retry="continue" if resumes else "fresh",
        directory=str(scratch.repository),
        base="main",
    )
    return NewTask(payload, key=key, depends_on=after, spec=spec, max_attempts=10_000)


def add_graph(scratch: Scratch, queue: Queue, graph: Sequence[NewTask]) -> list[Task]:
    name = str(graph[0].key).partition("-")[0]
    scratch.journal.write("adding", name, len(graph))
    added = queue.enqueue_many(graph)
    scratch.journal.write("added", name, len(graph))
    return added


def produce(scratch: Scratch, random: Random) -> None:
    """Keep the queue fed. An enqueue is too brief to hit from outside, so a timer interrupts it."""
    earlier: list[str] = []
    # No timer is set for the first, which measures how long one takes.
    took = 0.0
    with scratch.open() as orchestra:
        queue = orchestra.queue(scratch.queue)
        while True:
            if queue.counts().queued >= BACKLOG:
                time.sleep(0.2)
                continue
            graph = _random_graph(scratch, random, earlier)
            # Left to its default, the signal kills at once, even inside a commit.
            signal.signal(signal.SIGALRM, _freeze if random.random() < 0.3 else signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_REAL, random.uniform(0, 1.2 * took))
            began = time.monotonic()
            added = add_graph(scratch, queue, graph)
            signal.setitimer(signal.ITIMER_REAL, 0)
            took = time.monotonic() - began
            # Every other graph hangs on the one before, which is running by then.
            earlier = [] if earlier else [task.id for task in added]


def _freeze(*_: object) -> None:
    os.kill(os.getpid(), signal.SIGSTOP)


def _random_graph(scratch: Scratch, random: Random, earlier: Sequence[str]) -> list[NewTask]:
    name, candidates, graph = f"{random.getrandbits(40):010x}", list(earlier), []
    for number in range(random.randint(2, 5)):
        after = random.sample(candidates, min(random.choice((0, 1, 1, 2, 3)), len(candidates)))
        payload = f"{random.choice(_MODES)} {random.choice(_SECONDS)}"
        graph.append(new_task(scratch, f"{name}-{number}", payload, after, resumes=random.random() < 0.3))
        candidates.append(f"{name}-{number}")
    return graph


def write_after_expiry(scratch: Scratch, random: Random) -> None:
    """Claim tasks, wait until workers have taken them over, and then try every write all the same."""
    with scratch.open() as orchestra:
        queue = orchestra.queue(scratch.queue)
        while True:
            for claim in queue.claim("straggler", count=3, lease=0.01, wait=1):
                with orchestra.database.watch() as watch:
                    while orchestra.task(claim.task).claims == claim.task.claims:
                        watch.wait(0.05)
                _write_late(scratch, claim, random)


def _write_late(scratch: Scratch, claim: Claim, random: Random) -> None:
    writes: dict[str, Callable[[], object]] = {
        "ack": lambda: claim.ack(str(claim.fencing_token)),
        "nack": lambda: claim.nack(delay=0),
        "release": claim.release,
        "extend": lambda: claim.extend(1),
    }
    for verb in random.sample(list(writes), len(writes)):
        try:
            writes[verb]()
            answer = "accepted"
        except StaleLease:
            answer = "refused"
        scratch.journal.write(answer, claim.task.name, claim.fencing_token, verb)
