"""Commits as the user would have made them: with their identity, their message hooks and their signature."""

import os
import subprocess
import tempfile
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from orchestra.errors import GitError
from orchestra.workers.git.command import CONFIG_HOOKS_SINCE, Git, without_location
from orchestra.workers.git.config import with_identity
from orchestra.workers.git.landing import Refused
from orchestra.workers.git.repository import Repository

_HOOKS = {"prepare-commit-msg": ["message"], "commit-msg": []}
_SECONDS = 300


@dataclass(frozen=True)
class Committer:
    repository: Repository
    env: dict[str, str]
    # False skips `commit-msg`, as `git commit --no-verify` does.
    verify: bool = True

    def remake(self, commit: str, parent: str, message: str | None, about: str) -> str:
        """A commit of the same tree. If the user's would be no different, it is the same one."""
        git = self._git
        headers, old = git.headers(commit), git.message(commit)
        text, objection = self._hooked(message or old)
        if objection:
            fix = "Land with --no-verify, and reword the commits afterwards."
            raise Refused("message-refused", f"The message of {about} was refused. {objection}\n{fix}")
        is_theirs = all(f"\n{one}" in headers for one in (f"parent {parent}", *self._identities))
        if is_theirs and text == old and not self._signs:
            return commit
        if not self._signs:
            return git.commit_tree(git.tree_id(commit), [parent], text)
        try:
            signing = ("commit-tree", "--gpg-sign", "-p", parent, f"{commit}^{{tree}}")
            return git.run(*signing, stdin=text, timeout=_SECONDS).strip()
        except GitError as error:
            fix = "Unlock your signing key, and land again."
            raise Refused("signing-failed", f"Cannot sign the commit of {about}. {fix} {error}") from error

    def objection_to(self, message: str) -> str | None:
        """What a hook would say against this message."""
        return self._hooked(message)[1]

    @cached_property
    def _git(self) -> Git:
        return with_identity(replace(self.repository.git, inherited=self.env))

    @cached_property
    def _identities(self) -> list[str]:
        """As the headers of a commit begin."""
        said = {role: self._git.line("var", f"GIT_{role.upper()}_IDENT") for role in ("author", "committer")}
        return [f"{role} {ident.rpartition('>')[0]}>" for role, ident in said.items()]

    @cached_property
    def _signs(self) -> bool:
        return self._git.config(r"^commit\.gpgsign$", "--type=bool").get("commit.gpgsign") == "true"

    @cached_property
    def _hooks(self) -> dict[str, list[str]]:
        """The command for each event that has hooks, in the user's own checkout or config."""
        # The last value is ours, which switches hooks off.
        *own, _ = self._git.records("config", "-z", "--type=path", "--get-all", "core.hooksPath")
        folder = self.repository.root / own[-1] if own else self.repository.common_dir / "hooks"
        events = [event for event in _HOOKS if self.verify or event != "commit-msg"]
        with_file = [event for event in events if os.access(folder / event, os.X_OK)]
        if self._git.version < CONFIG_HOOKS_SINCE:
            # Through a shell, which also runs a script that has no first line for that.
            return {event: ["/bin/sh", "-c", '"$0" "$@"', str(folder / event)] for event in with_file}
        # Git knows their order, and which are switched off.
        wanted = set(with_file).union(*self._git.config_hooks().values())
        return {one: ["git", "hook", "run", "--ignore-missing", one, "--"] for one in events if one in wanted}

    def _hooked(self, message: str) -> tuple[str, str | None]:
        """The message as the hooks leave it, and what one of them said against it."""
        if not self._hooks:
            return message, None
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "COMMIT_EDITMSG")).write_bytes(os.fsencode(message.strip() + "\n"))
            for event, command in self._hooks.items():
                if said := self._run([*command, str(file), *_HOOKS[event]]):
                    return message, f"Your {event} hook said:\n{said}"
            return self._git.run("stripspace", stdin=os.fsdecode(file.read_bytes())), None

    def _run(self, argv: list[str]) -> str | None:
        """What it said, if it failed."""
        try:
            done = subprocess.run(
                argv,
                cwd=self.repository.root,
                env=without_location(self.env) | {"GIT_EDITOR": ":"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return f"It did not finish in {_SECONDS} s."
        said = done.stdout.decode(errors="replace").strip()[-2000:]
        return (said or f"It exited with {done.returncode}.") if done.returncode else None
