"""Formats costs, budgets and receipts. An unknown cost is never shown as zero."""

import click

from orchestra.integrations.cli import text
from orchestra.integrations.cli.base import Reply


def dollars(amount: float) -> str:
    return f"${amount:.4f}" if 0 < amount < 0.01 else f"${amount:,.2f}"


def cost(usd: float | None, runs: int, unpriced_runs: int, is_estimate: bool = False) -> str:
    if usd is None or (runs and runs == unpriced_runs):
        return "cost unknown"
    known = dollars(usd) + (" (estimated)" if is_estimate else "")
    return known + (f" + {text.count(unpriced_runs, 'run')} of unknown cost" if unpriced_runs else "")


def spend(budget: Reply) -> str:
    used = cost(budget["usd"], budget["runs"], budget["unpricedRuns"], bool(budget.get("estimatedRuns")))
    used += f" (limit {dollars(budget['limitUsd'])})" if "limitUsd" in budget else ""
    tokens = (
        text.count(budget["tokens"], "token") if budget["tokens"] or not budget["runs"] else "tokens unknown"
    )
    tokens += f" (limit {budget['limitTokens']:,})" if "limitTokens" in budget else ""
    return f"{used}, {tokens}, {text.count(budget['runs'], 'agent run')}"


def receipt_cost(receipt: Reply) -> str:
    if not receipt["runs"]:
        return ""
    return cost(
        receipt["costUsd"], receipt["runs"], receipt["unpricedRuns"], bool(receipt.get("estimatedRuns"))
    )


def verification(receipt: Reply) -> str:
    if receipt["state"] != "done":
        return ""
    return _checked(receipt) + (", reviewed" if receipt.get("reviewVerdict") == "approved" else "")


def _checked(receipt: Reply) -> str:
    if receipt.get("acceptedRed"):
        return click.style("red, as the base is", fg="yellow")
    if receipt.get("flaky"):
        return click.style("verified, flaky", fg="yellow")
    return (
        click.style("verified", fg="green") if receipt["verified"] else click.style("unverified", fg="yellow")
    )


def cautions(receipt: Reply) -> dict[str, str]:
    """What a reviewer should look at."""
    found = {"edited tests": receipt.get("editedTests"), "denied": receipt.get("denied")}
    found["left work in"] = [receipt["keptTree"]] if "keptTree" in receipt else None
    return {label: text.plain(", ".join(items), 300) for label, items in found.items() if items}
