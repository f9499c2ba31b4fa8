"""What a pass over GitHub did, as text."""

from collections.abc import Iterator

import click

from orchestra.integrations.cli import text
from orchestra.integrations.cli.base import Client, Reply

_COLOURS = {
    "error": "red",
    "failed": "red",
    "review-blocked": "red",
    "closes-others": "red",
    "wait": "yellow",
    "pr-opened": "green",
    "pushed": "green",
}
_DEEDS = ("queue", "cancel", "label", "unlabel", "comment", "delete", "review", "push", "open")


def _lines(reply: Reply) -> Iterator[tuple[str, str, str]]:
    for repo in reply["repos"]:
        for note in repo["notes"]:
            action = note["action"]
            word = f"would {action}" if reply["dryRun"] and action in _DEEDS else action
            detail = ": ".join(filter(None, [note.get("reason"), note.get("detail")]))
            subject = f"{repo['repo']} {note.get('subject', '')}"
            yield text.plain(subject), click.style(word, fg=_COLOURS.get(action)), text.plain(detail)


def show_notes(client: Client, reply: Reply) -> int:
    """Gives the exit code."""
    client.show(reply, lambda r: text.table(_lines(r)) or "Nothing to do.")
    return int(any(repo["failed"] for repo in reply["repos"]))


class News:
    """For a loop's log: a skip or a wait is said once, and a pass with nothing to say prints nothing."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._said: set[tuple[str, str | None, str]] = set()

    def show(self, reply: Reply) -> None:
        for repo in reply["repos"]:
            repo["notes"] = [note for note in repo["notes"] if self._is_news(repo["repo"], note)]
        if any(repo["notes"] for repo in reply["repos"]):
            show_notes(self._client, reply)

    def _is_news(self, repo: str, note: Reply) -> bool:
        if note["action"] not in ("skip", "wait"):
            return True
        skip = (repo, note.get("subject"), note.get("reason") or note["detail"])
        is_new = skip not in self._said and note.get("reason") != "already-queued"
        self._said.add(skip)
        return is_new
