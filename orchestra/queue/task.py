"""The records that the queue hands out. Times are seconds since the epoch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum

from orchestra.options import Spec


class _Word(StrEnum):
    def __repr__(self) -> str:
        return repr(self.value)


class State(_Word):
    QUEUED = "queued"
    CLAIMED = "claimed"
    DONE = "done"
    FAILED = "failed"
    DEAD = "dead"
    CANCELLED = "cancelled"

    @property
    def is_live(self) -> bool:
        return self in (State.QUEUED, State.CLAIMED)

    @property
    def has_failed(self) -> bool:
        return self in (State.FAILED, State.DEAD, State.CANCELLED)


class Waiting(_Word):
    """Why a queued task cannot start."""

    DEPENDENCIES = "dependencies"
    DEPENDENCY_FAILED = "dependency-failed"
    DELAY = "delay"
    APPROVAL = "approval"
    QUESTION = "question"
    PAUSED = "paused"
    BUDGET = "budget"
    COOLDOWN = "cooldown"
    # Its work is finished, and waits for the base to be fixed, or for another task's repair.
    BASE_FAILING = "base-failing"
    REPAIR = "repair"
    # Of a cancelled task: it was taken out of its goal.
    DROPPED = "dropped"


class Outcome(_Word):
    """How an attempt ended."""

    DONE = "done"
    FAILED = "failed"
    SETUP_FAILED = "setup-failed"
    CHECK_FAILED = "check-failed"
    NO_CHANGE = "no-change"
    CONFLICT = "conflict"
    REFUSED = "refused"
    TIMEOUT = "timeout"
    EXPIRED = "expired"
    CANCELLED = "cancelled"
    RELEASED = "released"
    DEFERRED = "deferred"
    QUESTION = "question"
    BASE_FAILING = "base-failing"
    # Its work does not fit its goal's branch any more, or has to wait for its turn there.
    NEEDS_REPAIR = "needs-repair"
    WAITED = "waited"
    # Its result does not fit its schema.
    BAD_RESULT = "bad-result"
    # Its reviewer sent the change back, gave no verdict, or could not start yet.
    REJECTED = "rejected"
    NO_VERDICT = "no-verdict"
    NO_REVIEWER = "no-reviewer"
    # Only an agent's attempts end in these ways.
    AGENT_FAILED = "agent-failed"
    USAGE_LIMIT = "usage-limit"
    NO_CREDIT = "no-credit"
    NO_LOGIN = "no-login"
    NO_NETWORK = "no-network"
    BUDGET = "budget"
    CRASH = "crash"


def attempt_ref(id8: str, number: int, name: str) -> str:
    """`head` is the code that an attempt offers for its ack. `saved` is its work if that was not accepted."""
    return f"refs/orchestra/{id8}/{number}/{name}"


@dataclass(frozen=True, slots=True)
class Attempt:
    number: int
    worker: str
    started_at: float
    ended_at: float | None = None
    outcome: str | None = None
    exit_code: int | None = None
    host: str | None = None
    log: str | None = None
    # The checkout whose repository holds its commits, and the commit that it began from.
    checkout: str | None = None
    start_commit: str | None = None
    # Work that was not accepted.
    saved_ref: str | None = None
    # A worktree that stayed, because a ref could not hold all that is in it.
    kept_tree: str | None = None
    error: str | None = None
    feedback: str | None = None
    agent: str | None = None
    account: str | None = None
    model: str | None = None
    conversation_id: str | None = None
    passed_check: str | None = None
    # "flaky" if it passed only when run again. "accepted-red" if it failed just as the base does.
    check_note: str | None = None
    # The tool calls that its agent was refused.
    denied: tuple[str, ...] = ()
    # What its commit changed.
    edited_tests: tuple[str, ...] = ()
    files: int | None = None
    insertions: int | None = None
    deletions: int | None = None
    # None is unknown.
    tokens: int | None = None
    cost_usd: float | None = None
    ran_agent: bool | None = None
    # The task's own, with what its worker and its repository added. Variables are kept in the home instead.
    options: Spec | None = field(default=None, hash=False)
    # Its cost was worked out from prices, and not reported by its agent.
    is_estimate: bool | None = None
    # The agent that reviewed its change, "approved" or "rejected", and what it said.
    reviewer: str | None = None
    review_verdict: str | None = None
    review_summary: str | None = None
    # As JSON: what an ACP agent last reported for its whole conversation, earlier attempts included.
    conversation_totals: str | None = None


@dataclass(frozen=True)
class Task:
    id: str
    queue: str
    seq: int
    kind: str
    title: str
    state: State
    payload: str
    priority: int
    attempts: int
    max_attempts: int
    available_at: float
    created_at: float
    updated_at: float
    lease: float
    claims: int = 0
    claimed_by: str | None = None
    # Only a claim's own task shows a live token.
    fencing_token: int | None = None
    visibility_deadline: float | None = None
    result: str | None = None
    error: str | None = None
    dedupe_key: str | None = None
    goal_id: str | None = None
    depends_on: tuple[str, ...] = ()
    key: str | None = None
    waiting: Waiting | None = None
    spec: Spec | None = field(default=None, hash=False)
    # The accepted commit, absent if the task changed nothing. `head` is its code either way.
    commit: str | None = None
    branch: str | None = None
    head: str | None = None
    repository: str | None = None
    creator: str | None = None
    authority: str | None = field(default=None, repr=False)
    # Filled in by `Orchestra.task`, oldest first.
    history: tuple[Attempt, ...] = ()
    # In the answer to an enqueue: this task held the dedupe key already, and nothing was added.
    deduplicated: bool = field(default=False, compare=False)

    @property
    def id8(self) -> str:
        return self.id[:8]

    @property
    def parent_id(self) -> str | None:
        """The task that added this one as a subtask."""
        return self.creator[5:] if self.creator and self.creator.startswith("task:") else None

    @property
    def is_pipeline_function(self) -> bool:
        return self.kind == "function" and self.goal_id is not None and self.spec is None

    @property
    def is_rejected(self) -> bool:
        return self.state == State.FAILED and bool(self.spec and self.spec.approval)

    @property
    def name(self) -> str:
        """What a person would type to mean this task."""
        return self.key or self.id8


@dataclass(frozen=True, slots=True)
class NewTask:
    payload: str = ""
    _: KW_ONLY
    title: str = ""
    kind: str = "manual"
    priority: int = 0
    max_attempts: int = 5
    lease: float = 30
    delay: float = 0
    dedupe_key: str | None = None
    # Tasks, their ids, or the keys of earlier tasks in the same batch.
    depends_on: Sequence[str | Task] = ()
    goal: str | None = None
    key: str | None = None
    spec: Spec | None = None


@dataclass(frozen=True, slots=True)
class Creator:
    """Who enqueued a task. Its attempts never get more than this authority, which the queue only stores."""

    subject: str | None = None
    authority: str | None = None
    token_id: str | None = None
    # The budget scopes that its tasks inherit. None works them out from the subject and the token.
    payers: tuple[str, ...] | None = None


@dataclass(frozen=True, eq=False)
class Counts(Mapping[str, int]):
    """Tasks by state, as attributes and as a mapping."""

    queued: int = 0
    claimed: int = 0
    done: int = 0
    failed: int = 0
    dead: int = 0
    cancelled: int = 0

    @property
    def summary(self) -> str:
        return ", ".join(f"{count} {state}" for state, count in self.items() if count)

    def __getitem__(self, state: str) -> int:
        return int(vars(self)[state])

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(State)
