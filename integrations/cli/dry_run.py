"""A dry run makes no database, and does without one that is down."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from orchestra.errors import StoreUnavailable
from orchestra.home import Home
from orchestra.integrations.cli.base import Client, warn


@contextmanager
def locally(client: Client, dry_run: bool) -> Iterator[None]:
    """Keeps the calls in this process. A dry run that finds no database gets an empty one."""
    client.stay_local()
    if not dry_run or _has_database(client):
        yield
        return
    import tempfile

    from orchestra.core import Orchestra
    from orchestra.integrations.tools.call import Services
    from orchestra.store.database import Database

    with tempfile.TemporaryDirectory(prefix="orchestra-dry-run-") as folder:
        scratch = Home(folder, Path(folder, "empty.db"))
        scratch.settings_file = client.home.settings_file
        client.home = scratch
        with closing(Services(Orchestra(Database(scratch.database, "normal"), scratch))) as client.services:
            yield
        del client.services


def _has_database(client: Client) -> bool:
    if "://" not in client.home.database and not Path(client.home.database).exists():
        return False
    try:
        return bool(client.services)
    except StoreUnavailable as error:
        warn(f"{error} The dry run goes on as if nothing had been handled yet.")
        return False
