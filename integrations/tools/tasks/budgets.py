"""Budgets, spend and receipts."""

from orchestra.integrations.tools.core import views
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import Reply, tool
from orchestra.integrations.tools.tasks.control import resume_workers
from orchestra.org.authority import Right
from orchestra.queue import accounts, budgets, names, queries
from orchestra.queue.receipt import receipt_of
from orchestra.store.engine import Transaction


@tool(None, Right.READ)
def list_budgets(call: Call, scope: str | None = None) -> Reply:
    """One scope's limits and spend; or today's, those of every scope with a limit, and the cool-downs."""
    call.caller.require_unscoped("Listing budgets")

    def look(tx: Transaction) -> Reply:
        if scope:
            return {"budgets": [views.view(budgets.get(tx, names.find_scope(tx, scope, str(call.cwd))))]}
        scopes = list(dict.fromkeys([budgets.DAY, *budgets.limited_scopes(tx)]))
        cooling = [
            {"account": str(one.account), "cause": one.cause, "until": round(one.until * 1000)}
            for one in accounts.cooling(tx)
        ]
        return {"budgets": [views.view(one) for one in budgets.read(tx, scopes)], "cooldowns": cooling}

    return call.database.read(look)


@tool(None, Right.WRITE)
def set_budget(
    call: Call, scope: str, usd: float | None = None, tokens: int | None = None, clear: bool = False
) -> Reply:
    """Change a scope's limits. One that is left out stays as it is, unless `clear`."""
    call.caller.require_person("Changing a budget")

    def change(tx: Transaction) -> tuple[budgets.Budget, set[str]]:
        found = names.find_scope(tx, scope, str(call.cwd))
        limit = budgets.Limit(usd, tokens)
        goal_ids = budgets.set_limit(tx, found, limit) if clear else budgets.amend(tx, found, limit)
        return budgets.get(tx, found), goal_ids

    budget, goal_ids = call.database.write(change)
    return {"budgets": [views.view(budget)], **resume_workers(call, goal_ids)}


@tool(None, Right.READ)
def get_receipts(call: Call, goal_id: str) -> Reply:
    """The receipt of each task of a goal that has run, and its bill, which counts replaced tasks too."""

    def look(tx: Transaction) -> Reply:
        found, tasks = call.goal(tx, goal_id)
        receipts = [receipt_of(queries.with_history(tx, task)) for task in tasks if task.claims]
        bill = budgets.get(tx, f"goal:{found}")
        return {"receipts": [views.receipt_view(one) for one in receipts], "bill": views.view(bill)}

    return call.database.read(look)
