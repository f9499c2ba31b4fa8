"""Who may approve work. A label alone proves nothing: an issue template applies labels for anyone."""

from collections.abc import Sequence

from orchestra.integrations.github import templates, untrusted
from orchestra.integrations.github.client.records import Comment, Event, IssueText, User
from orchestra.integrations.github.repo_sync import RepoSync


def is_trusted(repo: RepoSync, user: User | None) -> bool:
    """A bot must be in `trustedActors`. A person needs write access, and to be in it unless it is empty."""
    if user is None or user.login == "ghost":
        return False
    listed = {name.casefold() for name in repo.settings.trusted_actors}
    if user.type == "Bot":
        # GraphQL leaves the suffix out.
        return f"{user.login.casefold().removesuffix('[bot]')}[bot]" in listed
    return (not listed or user.login.casefold() in listed) and repo.api.can_write(user.login)


def is_us(repo: RepoSync, user: User | None) -> bool:
    return user is not None and user.id is not None and user.id == repo.api.me.id


def is_our_comment(repo: RepoSync, comment: Comment) -> bool:
    """The token may be a maintainer's own, so only the marker tells our words from theirs."""
    return templates.is_marked(comment.body) and is_us(repo, comment.user)


def words_of(comment: Comment) -> str:
    """As an agent gets them, if they are trusted. Empty if the page shows none."""
    text = untrusted.cut(untrusted.as_rendered(comment.body))
    place = f" on {comment.path}" + (f":{comment.line}" if comment.line else "") if comment.path else ""
    return text and f"{comment.user.login if comment.user else 'Someone'} wrote{place}:\n{text}"


def last_label_event(events: Sequence[Event], label: str) -> Event | None:
    """The last time that the label was applied."""
    applied = (one for one in reversed(events) if one.event == "labeled")
    return next((one for one in applied if one.label.casefold() == label.casefold()), None)


def has_only_trusted_edits(repo: RepoSync, approval: Event, events: Sequence[Event], text: IssueText) -> bool:
    """Whether everyone who changed the title or the body since is trusted. The same second counts too."""
    since = approval.created_at
    editors = [one.actor for one in events if one.event == "renamed" and one.created_at >= since]
    if text.last_edited_at and text.last_edited_at >= since:
        edits = [edit for edit in text.edits if edit]
        later = [edit.editor for edit in edits if edit.edited_at >= since]
        if not later or len(edits) < text.edit_count:
            return False
        editors += later
    return all(is_trusted(repo, editor) for editor in editors)
