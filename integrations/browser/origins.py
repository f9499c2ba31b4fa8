"""Which sites a browser surface may reach."""

import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import urlsplit

from orchestra.errors import Forbidden, InvalidInput

_PORTS = {"http": 80, "https": 443}


class Origin(NamedTuple):
    host: str
    # None is any.
    port: int | None

    @classmethod
    def parse(cls, text: str) -> "Origin":
        try:
            parts = urlsplit(text if "://" in text else f"//{text}")
            host, port = parts.hostname or "", parts.port or _PORTS.get(parts.scheme)
        except ValueError:
            parts, host = None, ""
        # Browsers and Python disagree on where the host ends in a URL with a backslash or a user.
        is_plain = parts and parts.scheme in ("", *_PORTS) and not re.search(r"[\\@]", parts.netloc)
        if not (is_plain and re.fullmatch(r"[a-z0-9._:-]+", host)):
            raise InvalidInput(f"{text!r} is not an http or https address with a plain host.")
        return cls(host, port)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host


def check_url(url: str, allowed: Iterable[str]) -> None:
    if not url.lower().startswith(("http://", "https://")):
        raise InvalidInput(f"A browser surface opens http and https addresses only, not {url!r}.")
    wanted = Origin.parse(url)
    if not any(
        one.host == wanted.host and one.port in (None, wanted.port) for one in map(Origin.parse, allowed)
    ):
        raise Forbidden(f"{wanted} is not in the setting browser.origins. A person can add it there.")


def fence_flags(allowed: Iterable[str], dead_port: int) -> list[str]:
    """Chromium flags that send every other site to a dead proxy, which also blocks redirects and frames."""
    direct = ";".join(["<-loopback>", *(str(Origin.parse(one)) for one in allowed)])
    return [
        f"--proxy-server=127.0.0.1:{dead_port}",
        f"--proxy-bypass-list={direct}",
        "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
        "--disable-quic",
    ]
