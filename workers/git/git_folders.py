"""A checkout's two git folders. Both borrow the objects of the user's repository, and share nothing else.

`task.git` is the task's, and is not trusted: our git commands never read its config or run its hooks.
`runner.git` is ours. Work is put together there, and only the finished commits go to the user's repository.
"""

import contextlib
import os
import shutil
from pathlib import Path

from orchestra.workers.git import config, untrusted_files
from orchestra.workers.git.command import Git, lines
from orchestra.workers.git.config import Entry, UserConfig
from orchestra.workers.git.repository import Repository

WORKER_GIT, TASK_GIT = "runner.git", "task.git"
# What the repository had when the checkout was made. Any other commit is the task's own.
KNOWN = "--glob=refs/*"
_SHOWN_REFS = ("refs/heads", "refs/remotes", "refs/tags")
_SHAPING_FILES = ("attributes", "info/attributes", "info/sparse-checkout")
# Up to this many objects are unpacked, so that small tasks do not each leave a pack.
_MOST_LOOSE = 200
_TASK_SETTINGS = {
    # A gc in the background would be killed with the task.
    "gc.auto": "0",
    "maintenance.auto": "false",
    # Its reflogs are how we find the commits that it left behind, and tell them from those it fetched.
    "core.logAllRefUpdates": "always",
    "gc.reflogExpire": "never",
    "gc.reflogExpireUnreachable": "never",
    # Our git reads its index from another folder.
    "core.splitIndex": "false",
    "index.sparse": "false",
    "core.fsmonitor": "",
}


def create(repository: Repository, folder: Path, commit: str, sandboxed: bool) -> str:
    """Returns all the settings on which the content of checked-out files may depend."""
    user = UserConfig.read(repository.git)
    ours, theirs, common = folder / WORKER_GIT, folder / TASK_GIT, repository.common_dir
    listed = repository.git.run("for-each-ref", "--format=%(objectname) %(refname)%09%(symref)", *_SHOWN_REFS)
    refs = [line.split("\t") for line in listed.split("\n")[:-1]]
    # Said to be sorted, or every git command would sort them.
    packed = "# pack-refs with: sorted \n" + lines(ref for ref, target in refs if not target)
    # A linked worktree has sparse patterns of its own, and may have keys.
    is_main = repository.root / ".git" == common
    private = common if is_main else Path(repository.git.line("rev-parse", "--absolute-git-dir"))
    keys = next(filter(Path.is_dir, (private / "git-crypt", common / "git-crypt")), None)
    for one in (ours, theirs):
        for name in ("objects/info", "objects/pack", "refs/heads", "refs/tags", "info", "hooks"):
            (one / name).mkdir(parents=True, exist_ok=True)
        (one / "HEAD").write_text(f"{commit}\n")
        (one / "objects/info/alternates").write_bytes(os.fsencode(f"{common}/objects\n"))
        (one / "packed-refs").write_bytes(os.fsencode(packed))
        for name in ("shallow", "info/exclude", "info/attributes"):
            _copy_if_there(common / name, one / name)
        _copy_if_there(private / "info/sparse-checkout", one / "info/sparse-checkout")
        (one / "excludes").write_bytes(user.text_of("core.excludesfile", "ignore"))
        (one / "attributes").write_bytes(user.text_of("core.attributesfile", "attributes"))
        # Not a link, through which `git-crypt lock` would delete the user's keys.
        if keys and not sandboxed:
            shutil.copytree(keys, one / "git-crypt", dirs_exist_ok=True)
    for ref, target in refs:
        if target:
            (path := theirs / ref.partition(" ")[2]).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(os.fsencode(f"ref: {target}\n"))

    copied, sandbox_safe = user.of_this_repository(), user.sandbox_safe()
    store = [("lfs.storage", str(common / (user.get("lfs.storage") or "lfs")))]
    filters = user.without_filters() if sandboxed else []
    config.write(ours / "config", [*copied, *sandbox_safe, *_basics(ours, commit), *store, *filters])
    own = dict(_TASK_SETTINGS) | ({} if sandboxed else user.without_hooks())
    # Set only if need be, since pre-commit refuses to install beside it.
    if hooks := user.get("core.hookspath"):
        is_in_the_tree = not hooks.startswith(("/", "~", "..", ".git/"))
        own["core.hooksPath"] = hooks if is_in_the_tree else str(theirs / "hooks")
    if user.get("lfs.storage"):
        own["lfs.storage"] = "lfs"
        if not sandboxed:
            _share_lfs_store(Path(store[0][1]), theirs)
    # One value each, or `git config NAME VALUE` would refuse to set it.
    settings = dict(_basics(theirs, commit)) | own
    taken = {name.lower() for name in settings}
    given = sandbox_safe if sandboxed else [entry for entry in copied if entry[0] not in taken]
    config.write(theirs / "config", [*given, *settings.items()])
    shaping = [entry for entry in user.entries if entry[1].startswith(("core.", "filter.", "lfs.", "index."))]
    texts = [path.read_bytes() for name in _SHAPING_FILES if (path := ours / name).exists()]
    return ascii([shaping, texts, keys, os.environ.get("GIT_LFS_SKIP_SMUDGE")])


def given_commits(folder: Path) -> frozenset[str]:
    """The ids that the repository's refs had when the checkout was made."""
    with contextlib.suppress(FileNotFoundError):
        packed = os.fsdecode((folder / WORKER_GIT / "packed-refs").read_bytes())
        return frozenset(line.partition(" ")[0] for line in packed.split("\n"))
    return frozenset()


def _share_lfs_store(store: Path, git_dir: Path) -> None:
    """LFS borrows files only from a folder named `lfs` that is beside a borrowed folder of objects."""
    (git_dir / "lender/objects").mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        (git_dir / "lender/lfs").symlink_to(store)
    with (git_dir / "objects/info/alternates").open("ab") as alternates:
        alternates.write(os.fsencode(f"{git_dir}/lender/objects\n"))


def _basics(git_dir: Path, commit: str) -> list[Entry]:
    hashing = [("extensions.objectFormat", "sha256")] if len(commit) == 64 else []
    return [
        ("core.repositoryFormatVersion", "1" if hashing else "0"),
        ("core.bare", "false"),
        ("core.excludesFile", str(git_dir / "excludes")),
        ("core.attributesFile", str(git_dir / "attributes")),
        *hashing,
    ]


def _copy_if_there(source: Path, target: Path) -> None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        shutil.copyfile(source, target)


def borrowed(objects: Path, depth: int = 5) -> list[Path]:
    """A folder of objects, and those that it borrows from."""
    listing = objects / "info/alternates"
    found = os.fsdecode(listing.read_bytes()).splitlines() if depth and listing.is_file() else []
    lenders = (Path(os.path.normpath(objects / line)) for line in found if line and not line.startswith("#"))
    return [objects, *(one for lender in lenders for one in borrowed(lender, depth - 1))]


def new_objects(git: Git, tips: list[str], initial: str) -> str:
    """A list for `pack-objects` of what the tips hold and the repository lacked."""
    options = ("--objects", "--ignore-missing", "--stdin", "--not", initial, KNOWN)
    return git.run("rev-list", *options, stdin=lines(tips))


def export(git: Git, repository: Repository, commit: str, initial: str) -> None:
    """Copy a commit from our git folder into the user's repository. Doing it again completes a half copy."""
    # So that a history which the task fetched only in part is an error here, and not damage there.
    git = git.with_variables(GIT_SHALLOW_FILE=str(repository.common_dir / "shallow"))
    # The refs matter only to what reaches past `initial`, and there may be thousands.
    is_next = git.parents(commit) == [initial]
    if wanted := f"{commit}\n^{initial}\n" if is_next else new_objects(git, [commit], initial):
        options = ("--quiet", "--local", "--stdout", *["--revs"] * is_next)
        pack = git.call("pack-objects", *options, stdin=os.fsencode(wanted)).stdout
        is_small = int.from_bytes(pack[8:12]) <= _MOST_LOOSE
        repository.git.call(
            *(("unpack-objects", "-q") if is_small else ("index-pack", "--stdin")), stdin=pack
        )


def export_lfs(folder: Path, repository: Repository) -> None:
    """The task has an LFS store of its own, so that its `git lfs prune` cannot empty the user's."""
    own = folder / TASK_GIT / "lfs/objects"
    if not (found := [Path(path) for path, _, _ in untrusted_files.walk(own)]):
        return
    store = repository.common_dir / (UserConfig.read(repository.git).get("lfs.storage") or "lfs")
    for source in found:
        if not (target := store / "objects" / source.relative_to(own)).exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            draft = target.with_name(f"{target.name}.{os.urandom(4).hex()}")
            shutil.copyfile(source, draft)
            draft.replace(target)
