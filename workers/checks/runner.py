"""The only code that runs copy, setup and check: for tasks, base checks, landings and pull requests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from orchestra.errors import OrchestraError
from orchestra.options import Spec
from orchestra.workers.checks.endings import describe
from orchestra.workers.environment import GITHUB_TOKENS
from orchestra.workers.git import Checkout
from orchestra.workers.runner.guardian import Ending, Guardian
from orchestra.workers.runner.guardian.streams import Sink
from orchestra.workers.runner.options import shell

if TYPE_CHECKING:
    from orchestra.workers.sandbox.box import Sandbox

Step = Literal["setup", "check"]
_KEPT_OUTPUT = 1 << 20


class StepFailed(OrchestraError):
    """A setup or a check did not pass."""

    def __init__(self, step: Step, line: str, how: str, ending: Ending, output: str) -> None:
        super().__init__(f"The {step} `{line}` {how}.")
        self.step, self.line, self.how, self.ending, self.output = step, line, how, ending, output

    def tail(self, characters: int) -> str:
        return self.output[-characters:]


@dataclass
class Runner:
    """Runs commands in one checkout, or for a task that has none in a plain folder."""

    spec: Spec
    guardian: Guardian
    root: Path
    checkout: Checkout | None
    sandbox: "Sandbox | None"
    output: Sink
    # The worker's or the caller's environment, and the ORCHESTRA_ variables of this run.
    inherited: Mapping[str, str]
    variables: Mapping[str, str]
    env: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        own = {**(self.spec.env or {}), **self.variables}
        env = self.sandbox.environment(self.inherited, own) if self.sandbox else {**self.inherited, **own}
        if self.checkout:
            env = self.checkout.environment(env)
        hidden = GITHUB_TOKENS if self.spec.hide_github_token else ()
        self.env = {name: value for name, value in env.items() if name not in hidden} | {"PWD": str(self.cwd)}

    @property
    def cwd(self) -> Path:
        return self.root / (self.spec.cwd or "")

    def copy(self) -> list[str]:
        """Returns the globs that match nothing."""
        return self.checkout.copy(self.spec.copy) if self.checkout and self.spec.copy else []

    def setup(self) -> None:
        """What it starts, a database say, serves the work and the check."""
        if self.spec.setup:
            self._step("setup", self.spec.setup, {})

    def check(self, line: str, variables: Mapping[str, str] | None = None) -> None:
        self._step("check", line, variables or {})

    def run(
        self,
        argv: Sequence[str],
        output: Sink,
        *,
        variables: Mapping[str, str] | None = None,
        tty: bool = False,
        keep_children: bool = False,
    ) -> Ending:
        cwd = self.cwd
        env: Mapping[str, str] = {**self.env, **(variables or {})}
        if self.sandbox:
            argv, cwd, env = self.sandbox.enter(argv, cwd, env, self.checkout, tty=tty)
        return self.guardian.run(
            argv,
            cwd=cwd,
            env=env,
            output=output,
            timeout=self.spec.timeout,
            tty=tty,
            keep_children=keep_children,
        )

    def _step(self, step: Step, line: str, variables: Mapping[str, str]) -> None:
        kept = bytearray()

        def keep(data: bytes) -> None:
            kept.extend(data)
            del kept[:-_KEPT_OUTPUT]
            self.output(data)

        self.output(f"[orchestra] {step}: {line}\n".encode(errors="replace"))
        ending = self.run(shell(line), keep, variables=variables, keep_children=step == "setup")
        if how := describe(ending, self.spec.timeout, self.spec.is_sandboxed):
            raise StepFailed(step, line, how, ending, kept.decode(errors="replace"))
