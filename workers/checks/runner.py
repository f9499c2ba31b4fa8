"""The only code that runs copy, setup and check: for tasks, base checks, landings and pull requests."""

import contextlib
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from orchestra.errors import OrchestraError, listing
from orchestra.options import Spec
from orchestra.workers.checks.environment import Found, redirect, require_redirectable
from orchestra.workers.checks.failures import Failure
from orchestra.workers.checks.keeping import has_services, obstacle_to_skipping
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
KEPT_HINT = (
    "It ran with folders that were kept from an earlier task, and they are now discarded. If it passes "
    "without them, a task has changed them or `setup_inputs` lacks a file."
)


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
    # The user's editable installs, which are looked for once.
    _installs: Found | None = field(default=None, init=False)
    # What the files of `setup_inputs` held at the last setup.
    _set_up_for: str | None = field(default=None, init=False)
    # Whether its setup or one of its checks has failed.
    has_failed: bool = field(default=False, init=False)
    # Whether it began with folders that an earlier run left.
    has_kept: bool = field(default=False, init=False)

    def environment(self) -> dict[str, str]:
        """Made anew for each step, since where it has to lead depends on the files that are there."""
        inherited, own = dict(self.inherited), {**(self.spec.env or {}), **self.variables}
        if self.checkout:
            # The task's own search paths come before those of an editable install, and do not replace them.
            paths = {name: own.pop(name) for name in ("PATH", "PYTHONPATH") if name in own}
            root, scratch = self.checkout.repository.root, self._redirected
            self._installs = self._installs or require_redirectable(inherited | paths, root)
            inherited = redirect(inherited | paths, root, self.checkout.path, scratch, self._installs)
            own |= {name: inherited[name] for name in paths}
        env = self.sandbox.environment(inherited, own) if self.sandbox else inherited | own
        if self.checkout:
            env = self.checkout.environment(env)
        hidden = GITHUB_TOKENS if self.spec.hide_github_token else ()
        ours = {"PWD": str(self.cwd), "ORCHESTRA_JUNIT_FILE": str(self._outputs / _JUNIT)}
        return {name: value for name, value in env.items() if name not in hidden} | ours

    @property
    def _redirected(self) -> Path:
        """Beside the tree, since a kept venv may link to the Python in it."""
        return self.root.parent / REDIRECTED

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
        kept = self.checkout.tree.kept if self.checkout else None
        self.has_kept = bool(kept and kept.folders)
        if not self.spec.setup:
            return
        self._set_up_for = inputs = self._setup_inputs()
        if kept and inputs and kept.restore_setup(inputs):
            self._say("setup: skipped, since its inputs have not changed")
            return
        try:
            self._run_setup(inputs)
        except StepFailed as failed:
            if failed.ending.stopped or not (kept and self.has_kept) or has_services(self.supervisor):
                raise
            self.has_failed = self.has_kept = False
            self._say("The setup is tried again, without the kept folders.")
            kept.drop()
            self._run_setup(inputs)

    def setup_again_if_due(self) -> None:
        """Before a check, since the work may have changed the setup's inputs."""
        if self._set_up_for and (inputs := self._setup_inputs()) != self._set_up_for:
            self._say("The setup's inputs have changed, so it runs again.")
            self._set_up_for = inputs
            self._run_setup(None)

    def _run_setup(self, inputs: str | None) -> None:
        """With `inputs`, a later setup that has the same can be skipped."""
        if self.checkout:
            self.checkout.tree.kept.forget_setup()
        self._step("setup", self.spec.setup or "", self.spec.timeout)
        home = self.sandbox.scratch_home if self.sandbox else None
        obstacle = obstacle_to_skipping(self.supervisor, self._redirected, home) if inputs else None
        if self.checkout:
            obstacle = self.checkout.remember_setup(None if obstacle else inputs) or obstacle
        if inputs and obstacle:
            self._say(f"The next task will run the setup too, because it {obstacle}.")

    def _setup_inputs(self) -> str | None:
        """None if the setup always has to run."""
        if not (self.checkout and (globs := self.spec.setup_inputs)):
            return None
        if not (digest := self.checkout.digest_of(globs)):
            self._say(
                f"The setup is never skipped, since no tracked or copied file matches {listing(globs)}."
            )
            return None
        named = sorted(pair for pair in self.variables.items() if pair[0] in (self.spec.setup or ""))
        return hashlib.sha256(ascii([digest, named]).encode()).hexdigest()

    def _say(self, text: str) -> None:
        self.output(f"[orchestra] {text}\n".encode(errors="replace"))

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

        self._say(f"{step}: {line}")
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
            self.has_failed = True
            if step == "check" and self.has_kept:
                self._say(KEPT_HINT)
            raise StepFailed(step, line, how, ending, output, failure)

    def _report(self) -> bytes | None:
        try:
            return untrusted_files.read(self._outputs, _JUNIT, _REPORT_BYTES)
        except OSError:  # It is no plain file, and so no report.
            return None
