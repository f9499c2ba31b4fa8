"""A checkout's progress, kept on disk so that another process can take over after a crash."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from orchestra.errors import GitError
from orchestra.home import write_private
from orchestra.workers.git.durability import flush
from orchestra.workers.git.snapshot import SetupFiles
from orchestra.workers.git.submodules import State

FILE = "checkout.json"
# In a folder that an earlier release left.
_EARLIER_NAMES = {"is_clone": "sandboxed", "leftovers": "setup_files"}


@dataclass(frozen=True)
class Manifest:
    root: str
    common_dir: str
    sandboxed: bool = False
    # From `create` on. The commit checked out is `start`, or the saved work of an earlier attempt.
    start: str = ""
    initial: str = ""
    # From `copy` on: the text of each ignored file that was copied.
    secrets: dict[str, str] = field(default_factory=dict)
    # From `begin_work` on.
    working: bool = False
    setup_files: SetupFiles = field(default_factory=SetupFiles)
    submodules: dict[str, State] = field(default_factory=dict)
    # From `commit` on. `everything` also reaches the commits that the task left behind.
    commit: str = ""
    everything: str = ""
    unsaveable: list[str] = field(default_factory=list)
    # Only in a folder from before checkouts had their own git folders: its name under `.git/worktrees`.
    name: str = ""

    @classmethod
    def read(cls, folder: Path) -> "Manifest | None":
        try:
            if not (content := (folder / FILE).read_bytes()):  # A power cut came before the work began.
                return None
            fields = json.loads(content)
            fields = {_EARLIER_NAMES.get(name, name): value for name, value in fields.items()}
            fields["setup_files"] = SetupFiles(**fields["setup_files"])
            fields["submodules"] = {path: State(**state) for path, state in fields["submodules"].items()}
            return cls(**fields)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise GitError(
                f"Cannot read {folder / FILE}: {error}. Take what you need from {folder}, then delete it."
            ) from error

    def write(self, folder: Path) -> None:
        """Until the work begins there is nothing to lose, so it need not wait for the disk."""
        write_private(folder / FILE, json.dumps(asdict(self)), sync=self.working)
        if self.working:
            flush(folder)
