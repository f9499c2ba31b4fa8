"""One run of an agent's program: its invocation, its stream as progress, and its meter."""

import logging
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from orchestra import config, limits
from orchestra.errors import StoreUnavailable
from orchestra.options import Spec
from orchestra.queue import budgets, goals, queries
from orchestra.queue.admission import Permit
from orchestra.queue.task import Outcome
from orchestra.store.database import Database
from orchestra.workers.agents.agent import KnownAgent
from orchestra.workers.agents.report import Report, Trouble, TroubleKind
from orchestra.workers.agents.request import McpServer, Request
from orchestra.workers.agents.stream import StreamReader
from orchestra.workers.checks.runner import Runner
from orchestra.workers.daemon import python_module
from orchestra.workers.git import Checkout
from orchestra.workers.runner.attempt import Attempt, Ended
from orchestra.workers.runner.casting import agent_named
from orchestra.workers.runner.guardian import Guardian
from orchestra.workers.runner.guardian.protocol import Ending
from orchestra.workers.runner.job import Job, Usage, Verdict, verdict_on_stop
from orchestra.workers.runner.output import Output
from orchestra.workers.runner.prompt import Brief
from orchestra.workers.sandbox.login import lend

if TYPE_CHECKING:
    from orchestra.workers.sandbox.box import Sandbox

log = logging.getLogger("orchestra.worker")

_HALTED = "halted"
_SERVER_VARIABLES = tuple(f"ORCHESTRA_{name}" for name in ("HOME", "DB", "CONFIG", "TOKEN", "RUNNER"))


def run_agent(attempt: Attempt, runner: Runner) -> str:
    job, spec, database = attempt.job, attempt.spec, attempt.database
    assert job.permit
    goal = database.read(goals.get, job.task.goal_id) if job.task.goal_id else None
    brief = Brief(
        spec,
        job.task.title,
        goal.notes if goal else None,
        database.read(queries.parents, job.task),
        Path(runner.variables["ORCHESTRA_FEEDBACK_FILE"]).read_text("utf-8", "replace"),
        attempt.conflicts,
        is_resumed=bool(runner.checkout and runner.checkout.is_resumed),
        repair=attempt.repair.reason if attempt.repair else None,
        meanwhile=attempt.meanwhile,
    )
    settings = config.load(attempt.home)
    run = AgentRun(
        job, job.permit, spec, settings, database, attempt.guardian, attempt.output, runner.sandbox
    )
    ending, report = run.run(
        str(brief), attempt.folder.path, runner.cwd, runner.environment(), runner.checkout
    )
    attempt.notes["exit_code"] = ending.exit_code
    attempt.notes["model"] = report.model
    attempt.notes["conversation_id"] = report.conversation_id
    attempt.notes["denied"] = "\n".join(report.denied) or None
    if ending.stopped:
        raise Ended(verdict_on_stop(ending.stopped, spec.timeout))
    if ending.error:
        fix = "Install it, or name another with `agent`. `orchestra doctor` shows which there are."
        raise Ended(
            Verdict(Outcome.SETUP_FAILED, f"The agent did not start. {ending.error} {fix}", final=True)
        )
    attempt.end_if_asking()
    if trouble := report.trouble:
        raise Ended(Verdict(Outcome(trouble.kind), trouble.message, resets_at=trouble.resets_at))
    return limits.storable(report.final_message)


@dataclass
class AgentRun:
    job: Job
    permit: Permit
    spec: Spec
    settings: config.Settings
    database: Database
    guardian: Guardian
    output: Output
    sandbox: "Sandbox | None"
    _halted_by: Trouble | None = None

    def run(
        self, prompt: str, folder: Path, cwd: Path, env: Mapping[str, str], checkout: Checkout | None
    ) -> tuple[Ending, Report]:
        account = self.permit.account
        agent, entry = agent_named(account.agent, self.settings), self.settings.agents.get(account.agent)
        model = self.spec.model or (entry.model if entry else None)
        (scratch := folder / "agent").mkdir()
        (scratch / "prompt").write_bytes(prompt.encode(errors="replace"))
        own = Path(account.folder) if account.folder else None
        login = lend(agent, own, scratch) if self.sandbox else None
        if login and Path(agent.program).name not in login.programs:
            return Ending(error=f"{agent.program} is not on the worker's PATH."), StreamReader().report(None)
        request = Request(
            scratch=scratch,
            cwd=cwd,
            env=env,
            model=model,
            permissions=self.spec.permissions or "edit",
            allow=self.spec.allow or (),
            check=self.spec.check,
            git_folders=[checkout.git_dir] if checkout else (),
            other_folders=[
                Path(env["ORCHESTRA_CACHE_DIR"]),
                *([checkout.path] if checkout and self.spec.cwd else []),
            ],
            account=login.account if login else own,
            sandboxed=self.sandbox is not None,
            dollars=self.permit.usd if math.isfinite(self.permit.usd) else None,
            mcp=McpServer([*python_module("orchestra"), "mcp"], _SERVER_VARIABLES),
        )
        invocation = agent.invocation(request)
        invocation.write_files()
        reader = StreamReader(*filter(None, [agent.events]), model=model)
        self.output.say(f"agent: {account}")
        argv, env = invocation.argv, {**env, **invocation.env, "PWD": str(cwd)}
        if self.sandbox:
            argv, cwd, env = self.sandbox.enter(argv, cwd, env, checkout, login=login)
        ending = self.guardian.run(
            argv,
            cwd=cwd,
            env=env,
            stdin=scratch / "prompt",
            output=lambda data: self._follow(reader, reader.feed(data)),
            errors=lambda data: self._show(reader.feed_stderr(data)),
            timeout=self.spec.timeout,
            # At SIGTERM, Claude Code would leave without saying what it has spent.
            stop_by_sigint=agent.reports_cost,
        )
        self._show(reader.flush())
        if ending.exit_code is not None:
            self._meter(Usage(*reader.spent))
        report = reader.report(ending.exit_code)
        trouble = report.trouble
        if self._halted_by and ending.stopped in (None, _HALTED):
            ending, trouble = ending._replace(stopped=None), self._halted_by
        if trouble and trouble.kind == TroubleKind.NO_LOGIN and isinstance(agent, KnownAgent):
            trouble = replace(
                trouble, message=f"{account} is not logged in. {agent.login_fix}\n{trouble.message}"
            )
        return ending, replace(report, trouble=trouble)

    def _follow(self, reader: StreamReader, lines: Iterable[str]) -> None:
        self._show(lines)
        self._meter(usage := Usage(*reader.spent))
        trouble = reader.stuck
        if (usage.tokens or 0) >= self.permit.tokens and not reader.has_ended:
            trouble = Trouble(TroubleKind.BUDGET, "It was stopped at its budget of tokens.")
        if trouble and not self._halted_by:
            self._halted_by = trouble
            self.guardian.stop(_HALTED)

    def _show(self, lines: Iterable[str]) -> None:
        if text := "".join(f"{line}\n" for line in lines):
            self.output.write(text.encode(errors="replace"))

    def _meter(self, usage: Usage) -> None:
        """Charged as it comes, so that it counts even if this process is killed."""
        if usage != self.job.usage:
            self.job.usage, task = usage, self.job.task
            try:
                self.database.write(budgets.charge, task.seq, task.claims, self.permit.payers, *usage)
            except StoreUnavailable as error:
                log.warning("What %s has spent is recorded when it ends: %s", task.name, error)
