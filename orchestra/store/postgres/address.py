"""A PostgreSQL URL, whose password goes to the driver and nowhere else."""

from typing import Any

from sqlalchemy import make_url
from sqlalchemy.dialects.postgresql import psycopg
from sqlalchemy.exc import ArgumentError

from orchestra.errors import InvalidInput

_SECRET_OPTIONS = ("password", "sslpassword")
# A server that vanishes must become an error, not a wait without end.
# Keepalives only cover a connection that has nothing unacknowledged.
_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 15,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}


class Address:
    def __init__(self, text: str) -> None:
        try:
            url = make_url(text)
            # With an unescaped @ or /, a part of the password would pass for the host or the database.
            if "@" in f"{url.host}{url.database}":
                raise ValueError
            arguments = psycopg.dialect().create_connect_args(url)[1]  # type: ignore[no-untyped-call]
        except (ArgumentError, ValueError):
            raise InvalidInput(
                "The database URL is malformed. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
                "with any @ in the password as %40."
            ) from None
        self.arguments: dict[str, Any] = {"application_name": "orchestra", **_DEFAULTS, **arguments}
        self.label = url.difference_update_query(_SECRET_OPTIONS).render_as_string(hide_password=True)
