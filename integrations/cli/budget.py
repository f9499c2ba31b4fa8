"""Commands for budgets and spend."""

import time

import click

from orchestra.errors import InvalidInput, NotFound
from orchestra.integrations.cli import money, text
from orchestra.integrations.cli.base import Client, Reply, command


@command()
@click.argument("name", metavar="[GOAL|TASK]", required=False)
@click.option("--day", is_flag=True, help="The daily budget (UTC) of all work.")
@click.option("--queue", metavar="QUEUE", help="The daily budget of this queue.")
@click.option("--token", metavar="ID", help="The budget of all work created with this token.")
@click.option("--usd", type=click.FloatRange(0), metavar="AMOUNT", help="Set its limit in dollars.")
@click.option("--tokens", type=click.IntRange(0), metavar="COUNT", help="Set its limit in tokens.")
@click.option("--clear", is_flag=True, help="Remove its limits.")
def budget(
    client: Client,
    name: str | None,
    day: bool,
    queue: str | None,
    token: str | None,
    usd: float | None,
    tokens: int | None,
    clear: bool,
) -> None:
    """Show what agents have spent, or set a limit. Raising a limit resumes the work that it held.

    Example: orchestra budget export --usd 20
    """
    named = [
        name and _scope_of(client, name),
        day and "day",
        queue and f"queue:{queue}",
        token and f"token:{token}",
    ]
    scopes = list(filter(None, named))
    is_change = clear or usd is not None or tokens is not None
    if len(scopes) > 1 or (is_change and not scopes):
        raise InvalidInput("Name one budget: a goal, a task, --day, --queue or --token.")
    if is_change:
        reply = client.call("set_budget", scope=scopes[0], usd=usd, tokens=tokens, clear=clear)
    else:
        reply = client.call("list_budgets", scope=next(iter(scopes), None))
    client.show(reply, _render)


def _scope_of(client: Client, name: str) -> str:
    for scope in (f"goal:{name}", f"task:{name}"):
        if client.try_call("list_budgets", {"scope": scope}).get("code") != NotFound.code:
            return scope
    raise NotFound(f"There is no goal or task {name!r}. `orchestra status` lists the goals.")


def _render(reply: Reply) -> str:
    rows = [[_title(one["scope"]), money.spend(one)] for one in reply["budgets"]]
    rows += [
        [text.plain(one["account"]), f"{one['cause']}, for {text.ago(one['until'], time.time() * 1000)} more"]
        for one in reply.get("cooldowns", ())
    ]
    return "\n".join(filter(None, (text.table(rows), text.worker_panes(reply).strip())))


def _title(scope: str) -> str:
    kind, _, name = text.plain(scope).partition(":")
    return {"day": "today", "task": f"task {name[:8]}", "queue": f"queue {name}, today"}.get(
        kind, f"{kind} {name}"
    )
