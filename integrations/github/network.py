"""The proxy and the certificates for a call. `requests` would read the server's variables, not a caller's."""

import contextlib
import ipaddress
import os
from collections.abc import Mapping
from urllib.parse import urlsplit

import requests

from orchestra.config.github import is_loopback

_CERTIFICATES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR")


def certificates(env: Mapping[str, str]) -> str | bool:
    """What `requests` takes as `verify`. It would refuse a path that is gone, which OpenSSL passes over."""
    paths = (one.get(name, "") for one in (env, os.environ) for name in _CERTIFICATES)
    return next(filter(os.path.exists, paths), True)


def choose_proxy(session: requests.Session, url: str, env: Mapping[str, str]) -> None:
    """Some MCP clients strip the environment, so a caller that names no proxy gets this process's."""
    proxy, exempt = _either_case(env, "https_proxy") or _either_case(env, "all_proxy"), _is_exempt(url, env)
    session.trust_env = not (proxy or exempt)
    if proxy and not exempt:
        session.proxies = {"https": proxy}


def _either_case(env: Mapping[str, str], name: str) -> str:
    return env.get(name) or env.get(name.upper(), "")


def _is_exempt(url: str, env: Mapping[str, str]) -> bool:
    if is_loopback(url):  # A proxy would see the token in plain HTTP.
        return True
    parts = urlsplit(url)
    host = parts.hostname or ""
    for entry in _either_case(env, "no_proxy").lower().replace(",", " ").split():
        suffix = "." + entry.lstrip("*.")
        if entry == "*" or f".{host}".endswith(suffix) or f".{host}:{parts.port or 443}".endswith(suffix):
            return True
        with contextlib.suppress(ValueError):  # One of the two is a name.
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False):
                return True
    return False
