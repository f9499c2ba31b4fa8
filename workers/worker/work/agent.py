"""One run of an agent's program: its invocation, its stream as progress, and its meter."""

import logging
import math
import shutil
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from orchestra import config, limits
from orchestra.errors import Stopped, StoreUnavailable
from orchestra.home import write_private
from orchestra.queue import budgets, goals, queries
from orchestra.queue.admission import Grant
from orchestra.queue.budgets import Usage
from orchestra.queue.reservations import Holder
from orchestra.queue.task import Outcome
from orchestra.store.engine import Transaction
from orchestra.workers.agents.acp.adapter import AcpAgent
from orchestra.workers.agents.agent import Agent, KnownAgent
from orchestra.workers.agents.billing import Billing
from orchestra.workers.agents.registry import agent_named
from orchestra.workers.agents.report import AgentErrorKind, Report
from orchestra.workers.agents.request import McpServer, Request
from orchestra.workers.checks.runner import CheckoutRunner
from orchestra.workers.git.secrets import masked
from orchestra.workers.process.daemon import python_module
from orchestra.workers.process.supervisor.protocol import ExitStatus
from orchestra.workers.sandbox.login import Login, copy_credentials
from orchestra.workers.worker.accounts import model_of
from orchestra.workers.worker.steps.evidence import schema_of
from orchestra.workers.worker.steps.state import AttemptState, Ended
from orchestra.workers.worker.work import conversation
from orchestra.workers.worker.work.brief import Brief
from orchestra.workers.worker.work.conversation import Earlier
from orchestra.workers.worker.work.meter import Meter

log = logging.getLogger("orchestra.worker")

_HALTED = "halted"
_RESUME_PROMPT = "You were stopped at a spending limit, which has been raised. Go on with the task."
_SERVER_VARIABLES = tuple(f"ORCHESTRA_{name}" for name in ("HOME", "DB", "CONFIG", "TOKEN", "RUNNER"))


def run_agent(attempt: AttemptState, runner: CheckoutRunner) -> str:
    task, spec, database = attempt.task, attempt.spec, attempt.database
    assert attempt.claimed.grant
    goal = database.read(goals.get, task.goal_id) if task.goal_id else None
    brief = Brief(
        spec,
        task.title,
        goal.notes if goal else None,
        database.read(queries.parents, task),
        Path(runner.variables["ORCHESTRA_FEEDBACK_FILE"]).read_text("utf-8", "replace"),
        attempt.conflicts,
        is_resumed=bool(runner.checkout and runner.checkout.is_resumed),
        repair=attempt.repair.reason if attempt.repair else None,
        meanwhile=attempt.meanwhile,
        result_schema=schema_of(attempt),
        start=attempt.start,
    )
    ending, report = _AgentRun(attempt, runner, attempt.claimed.grant).run(brief)
    attempt.notes["exit_code"] = ending.exit_code
    attempt.notes["model"] = report.model
    attempt.notes["conversation_id"] = report.conversation_id
    attempt.notes["conversation_totals"] = report.totals
    attempt.notes["denied"] = masked("\n".join(report.denied), spec.env) or None
    if ending.stopped:
        raise Stopped(ending.stopped)
    if ending.error:
        fix = "Install it, or name another with `agent`. `orchestra doctor` shows which there are."
        raise Ended(Outcome.SETUP_FAILED, f"The agent did not start. {ending.error} {fix}", final=True)
    if report.error and report.error.kind == AgentErrorKind.NO_PRICE:
        raise Ended(Outcome.SETUP_FAILED, report.error.message, final=True)
    attempt.end_if_asking()
    if error := report.error:
        raise Ended(Outcome(error.kind), error.message, resets_at=error.resets_at)
    return limits.storable(report.final_message)


@dataclass
class _AgentRun:
    attempt: AttemptState
    runner: CheckoutRunner
    grant: Grant

    def run(self, brief: Brief) -> tuple[ExitStatus, Report]:
        attempt, account, checkout = self.attempt, self.grant.account, self.runner.checkout
        spec, settings = attempt.spec, config.load(attempt.home)
        agent = agent_named(account.agent, settings)
        model = model_of(agent.name, spec, settings, {**attempt.inherited, **(spec.env or {})})
        (scratch := attempt.folder.path / "agent").mkdir()
        own = Path(account.folder) if account.folder else None
        login = copy_credentials(agent, own, scratch) if self.runner.sandbox else None
        if login and Path(agent.program).name not in login.programs:
            return ExitStatus(error=f"{agent.program} is not on the worker's PATH."), Report()
        # The check's own report is in a folder that the agent may not write to.
        (reports := scratch / "reports").mkdir()
        env = {**self.runner.environment(), "ORCHESTRA_JUNIT_FILE": str(reports / "junit.xml")}
        # Its bridge would start, and a missing program would then count as a crash.
        program = str(self.runner.cwd / agent.program) if "/" in agent.program else agent.program
        if isinstance(agent, AcpAgent) and not (login or shutil.which(program, path=env.get("PATH"))):
            return ExitStatus(error=f"{agent.program} is not on the worker's PATH."), Report()
        billing = Billing.of(agent, settings, model, env, account.folder)
        if isinstance(agent, KnownAgent):
            billing.prices.load()
        reader, holder = agent.reader(model, billing.prices), Holder.of(attempt.task)
        meter = Meter(attempt.database, billing, reader, self.grant.payers, holder, self._charge)
        # Others may have spent the rest during the setup.
        if refusal := attempt.claimed.with_retries(lambda: meter.begin(has_share=True)):
            return ExitStatus(), Report(error=refusal)
        request = Request(
            scratch=scratch,
            cwd=self.runner.cwd,
            env=env,
            model=model,
            permissions=spec.permissions or "edit",
            allow=spec.allow or (),
            check=spec.check,
            git_folders=[checkout.git_dir] if checkout else (),
            other_folders=[
                Path(env["ORCHESTRA_CACHE_DIR"]),
                reports,
                *([checkout.path] if checkout and spec.cwd else []),
            ],
            account=login.account if login else own,
            sandboxed=self.runner.sandbox is not None,
            mcp=McpServer([*python_module("orchestra"), "mcp"], _SERVER_VARIABLES),
            schema=brief.result_schema,
        )
        attempt.output.say(f"agent: {account}")
        earlier = conversation.earlier_conversation(attempt, agent.name) if agent.resumes else None
        try:
            resumed = earlier and self._go_on(earlier, agent, request, brief, meter, login)
            if resumed is None:
                meter.reader = agent.reader(model, billing.prices)
            ending, report = resumed or self._run_and_resume(agent, request, brief, meter, login)
        finally:
            self._close(meter)
        if login and agent.resumes and agent.events:
            conversation.keep(attempt, login, agent.events, report.conversation_id or "", earlier)
        error = report.error
        if meter.halted_by and ending.stopped in (None, _HALTED):
            ending, error = ending._replace(stopped=None), meter.halted_by
        if error and error.kind == AgentErrorKind.NO_LOGIN and isinstance(agent, KnownAgent):
            error = replace(error, message=f"{account} is not logged in. {agent.login_fix}\n{error.message}")
        return ending, replace(report, error=error)

    def _go_on(
        self,
        earlier: Earlier,
        agent: Agent,
        request: Request,
        brief: Brief,
        meter: Meter,
        login: Login | None,
    ) -> tuple[ExitStatus, Report] | None:
        """In an earlier attempt's conversation. None if that is not here, or the agent cannot take it up."""
        if login and not conversation.restore(earlier, login):
            return None
        account = request.account or agent.transcripts_in(request.env)
        if not meter.reader.resume(earlier.id, earlier.totals, account, request.cwd):
            return None
        self.attempt.output.say(f"It resumes its conversation {earlier.id}.")
        request = replace(request, conversation=earlier.id, transcript=meter.reader.resumed)
        ending, report = self._run_and_resume(
            agent, request, replace(brief, resumed_in=request.cwd), meter, login
        )
        is_broken = report.error and report.error.kind in (AgentErrorKind.CRASH, AgentErrorKind.FAILED)
        if is_broken and not (ending.stopped or meter.halted_by or meter.reader.has_worked):
            self.attempt.output.say("That failed, so it starts a new one.")
            return None
        if report.conversation_id is None:  # As at a usage limit. The next attempt may still resume it.
            report = replace(report, conversation_id=earlier.id, totals=earlier.totals)
        return ending, report

    def _run_and_resume(
        self, agent: Agent, request: Request, brief: Brief, meter: Meter, login: Login | None
    ) -> tuple[ExitStatus, Report]:
        """An agent that stops itself at the limit it was started with is resumed if the budget has grown."""
        began = time.monotonic()
        (request.scratch / "prompt").write_bytes(str(brief).encode(errors="replace"))
        while True:
            request = replace(request, dollars=meter.left.usd if math.isfinite(meter.left.usd) else None)
            timeout = self.attempt.spec.timeout and self.attempt.spec.timeout - (time.monotonic() - began)
            spent_before = meter.usage.usd
            ending = self._start(agent, request, meter, timeout, login)
            report = meter.report(ending)
            is_at_limit = report.error and report.error.kind == AgentErrorKind.BUDGET
            can_resume = agent.resumes and report.conversation_id and not (ending.stopped or meter.halted_by)
            if not (is_at_limit and can_resume and meter.usage.usd != spent_before and meter.has_room()):
                return ending, report
            self.attempt.output.say("Its budget has grown, so it is resumed.")
            request = replace(request, conversation=report.conversation_id)
            write_private(request.scratch / "prompt", _RESUME_PROMPT)

    def _start(
        self, agent: Agent, request: Request, meter: Meter, timeout: float | None, login: Login | None
    ) -> ExitStatus:
        invocation, cwd = agent.invocation(request), request.cwd
        invocation.write_files()
        argv = invocation.argv
        env: Mapping[str, str] = {**invocation.environment(request.env), "PWD": str(cwd)}
        transcripts = agent.transcripts_in(env)
        if self.runner.sandbox:
            argv, cwd, env = self.runner.sandbox.enter(argv, cwd, env, self.runner.checkout, login=login)
        with meter.watching(transcripts, lambda: self.attempt.supervisor.stop(_HALTED)):
            ending = self.attempt.supervisor.run(
                argv,
                cwd=cwd,
                env=env,
                stdin=request.scratch / "prompt",
                output=lambda data: self._show(meter.feed(data)),
                errors=lambda data: self._show(meter.feed_stderr(data)),
                timeout=timeout,
                # At SIGTERM, Claude Code would leave without saying what it has spent.
                stop_by_sigint=agent.reports_cost,
            )
        self._show(meter.reader.flush())
        return ending

    def _show(self, lines: Iterable[str]) -> None:
        if text := "".join(f"{line}\n" for line in lines):
            self.attempt.output.write(text.encode(errors="replace"))

    def _charge(self, tx: Transaction, _before: Usage | None, now: Usage) -> None:
        budgets.charge(tx, self.attempt.task.seq, self.attempt.task.claims, self.grant.payers, *now)

    def _close(self, meter: Meter) -> None:
        try:
            meter.end()
        except StoreUnavailable as error:
            log.warning("What %s has spent is recorded when it ends: %s", self.attempt.task.name, error)
            self.attempt.claimed.usage = meter.unrecorded
        if meter.reader.tally.is_estimate and meter.usage.usd is not None:
            self.attempt.output.say(f"estimated cost: ${meter.usage.usd:.4f}")
