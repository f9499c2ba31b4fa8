"""The only code that runs copy, setup and check: for tasks, base checks, landings and pull requests."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from orchestra.errors import OrchestraError, listing
from orchestra.options import Spec
from orchestra.workers.checks.environment import redirect
from orchestra.workers.checks.failures import Failure
from orchestra.workers.git import Checkout, untrusted_files
from orchestra.workers.git.secrets import masked
from orchestra.workers.process.environment import GITHUB_TOKENS, REDIRECTED, shell
from orchestra.workers.process.supervisor import ExitStatus, Supervisor
from orchestra.workers.process.supervisor.protocol import describe
from orchestra.workers.process.supervisor.streams import Sink

if TYPE_CHECKING:
    from orchestra.workers.sandbox.sandbox import Sandbox

Step = Literal["setup", "check"]
DEFAULT_TIMEOUT = 3600.0
_KEPT_OUTPUT = 1 << 20
_QUOTED_OUTPUT = 12_000
_JUNIT, _REPORT_BYTES = "junit.xml", 64 << 20
_OWN_TO_EACH_RUN = ("ORCHESTRA_PORT", "ORCHESTRA_CACHE_DIR")


class StepFailed(OrchestraError):
    """A setup or a check did not pass."""

    def __init__(
        self, step: Step, line: str, how: str, ending: ExitStatus, output: str, failure: Failure
    ) -> None:
        super().__init__(f"The {step} `{line}` {how}.")
        self.step, self.line, self.how, self.ending, self.output = step, line, how, ending, output
        self.failure = failure

    def tail(self, characters: int) -> str:
        return self.output[-characters:]

    def report(self, where: str = "") -> str:
        """For an attempt's error. It quotes the output, so that it also reaches another machine."""
        said = f"The {self.step} {self.how}{where}.{self.named_tests}"
        return f"{said}\n$ {self.line}\n{self.tail(_QUOTED_OUTPUT)}".rstrip()

    @property
    def named_tests(self) -> str:
        return f" Failing: {listing(self.failure.tests)}." if self.failure.tests else ""

    def is_same_as(self, earlier: "StepFailed | None") -> bool:
        """Whether nothing fails here that did not fail there."""
        return bool(earlier and self.step == earlier.step and self.failure.adds_nothing_to(earlier.failure))

    @property
    def may_be_accepted(self) -> bool:
        """On a red base. A check that did not run to its end says nothing about the work."""
        return self.step == "check" and not self.ending.stopped and self.ending.exit_code is not None


@dataclass
class CheckoutRunner:
    """Runs commands in one checkout, or for a task that has none in a plain folder."""

    spec: Spec
    supervisor: Supervisor
    root: Path
    checkout: Checkout | None
    sandbox: "Sandbox | None"
    output: Sink
    # The worker's or the caller's environment, and the ORCHESTRA_ variables of this run.
    inherited: Mapping[str, str]
    variables: Mapping[str, str]
    # The attempt's or the clean checkout's.
    folder: Path

    def environment(self) -> dict[str, str]:
        """Made anew for each step, since where it has to lead depends on the files that are there."""
        inherited, own = dict(self.inherited), {**(self.spec.env or {}), **self.variables}
        if self.checkout:
            # The task's own search paths come before those of an editable install, and do not replace them.
            paths = {name: own.pop(name) for name in ("PATH", "PYTHONPATH") if name in own}
            root, scratch = self.checkout.repository.root, self.folder / REDIRECTED
            inherited = redirect(inherited | paths, root, self.checkout.path, scratch)
            own |= {name: inherited[name] for name in paths}
        env = self.sandbox.environment(inherited, own) if self.sandbox else inherited | own
        if self.checkout:
            env = self.checkout.environment(env)
        hidden = GITHUB_TOKENS if self.spec.hide_github_token else ()
        ours = {"PWD": str(self.cwd), "ORCHESTRA_JUNIT_FILE": str(self._outputs / _JUNIT)}
        return {name: value for name, value in env.items() if name not in hidden} | ours

    @property
    def result_file(self) -> Path:
        return self._outputs / "result"

    @property
    def _outputs(self) -> Path:
        return self.sandbox.scratch_home if self.sandbox else self.folder

    @property
    def cwd(self) -> Path:
        return self.root / (self.spec.cwd or "")

    def copy(self) -> list[str]:
        """Returns the globs that match nothing."""
        return self.checkout.copy(self.spec.copy) if self.checkout and self.spec.copy else []

    def setup(self) -> None:
        """What it starts, a database say, serves the work and the check."""
        if self.spec.setup:
            self._step("setup", self.spec.setup, self.spec.timeout)

    def check(self, line: str) -> None:
        """One that hangs would hold up every task behind it, so it always has a time limit."""
        self._step("check", line, self.spec.timeout or DEFAULT_TIMEOUT)

    def run(
        self,
        argv: Sequence[str],
        output: Sink,
        *,
        timeout: float | None,
        tty: bool = False,
        keep_children: bool = False,
    ) -> ExitStatus:
        cwd = self.cwd
        env: Mapping[str, str] = self.environment()
        if self.sandbox:
            argv, cwd, env = self.sandbox.enter(argv, cwd, env, self.checkout, tty=tty)
        return self.supervisor.run(
            argv,
            cwd=cwd,
            env=env,
            output=output,
            timeout=timeout,
            tty=tty,
            keep_children=keep_children,
        )

    def _step(self, step: Step, line: str, timeout: float | None) -> None:
        kept = bytearray()

        def keep(data: bytes) -> None:
            kept.extend(data)
            del kept[:-_KEPT_OUTPUT]
            self.output(data)

        self.output(f"[orchestra] {step}: {line}\n".encode(errors="replace"))
        with contextlib.suppress(OSError):  # An agent may have run the check too.
            (self._outputs / _JUNIT).unlink()
        ending = self.run(shell(line), keep, timeout=timeout, keep_children=step == "setup")
        if how := describe(ending, timeout, self.spec.is_sandboxed):
            if self.sandbox and self.sandbox.excess:
                keep(f"[orchestra] {self.sandbox.excess}\n".encode())
            output = masked(kept.decode(errors="replace"), self.spec.env)
            failure = Failure.of(
                # One that did not end by itself has no exit code to compare.
                -1 if ending.stopped or ending.exit_code is None else ending.exit_code,
                output,
                self.root,
                self._report(),
                [str(self.folder), *(self.variables.get(name, "") for name in _OWN_TO_EACH_RUN)],
                is_truncated=len(kept) == _KEPT_OUTPUT,
            )
            raise StepFailed(step, line, how, ending, output, failure)

    def _report(self) -> bytes | None:
        try:
            return untrusted_files.read(self._outputs, _JUNIT, _REPORT_BYTES)
        except OSError:  # It is no plain file, and so no report.
            return None
