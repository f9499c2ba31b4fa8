"""An Enterprise Server that only a proxy reaches, and whose certificate is the company's own."""

import contextlib
import datetime
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from orchestra.integrations.github.client import transport
from orchestra.workers.process.daemon import SERVER

from support import cli

HOST = "github.invalid"


def write_certificate(path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={HOST}")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    draft = draft.add_extension(x509.SubjectAlternativeName([x509.DNSName(HOST)]), critical=False)
    pem, unlocked = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, unlocked)
    path.write_bytes(private + draft.sign(key, hashes.SHA256()).public_bytes(pem))


@pytest.fixture
def company(tmp_path, monkeypatch):
    """The variables that lead there, and the tokens that arrive. It answers each request with 404."""
    for name in ("https_proxy", "all_proxy", "no_proxy", *transport._CERTIFICATES):
        for spelling in (name, name.upper()):
            monkeypatch.delenv(spelling, raising=False)
    write_certificate(certificate := tmp_path / "company.pem")
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate)
    tokens = []

    class Proxy(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_response(200)
            self.end_headers()
            with contextlib.suppress(ssl.SSLError), tls.wrap_socket(self.request, server_side=True) as inner:
                Proxy(inner, self.client_address, self.server)

        def do_GET(self):
            tokens.append(self.headers["Authorization"])
            self.send_error(404)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        yield (
            {"HTTPS_PROXY": f"http://127.0.0.1:{proxy.server_port}", "SSL_CERT_FILE": str(certificate)},
            tokens,
        )
        proxy.shutdown()


@pytest.mark.parametrize("who_knows", ["server", "caller"])
def test_the_servers_calls_go_through_the_proxy(world, company, home, monkeypatch, who_knows):
    variables, tokens = company
    world.configure(apiUrl=f"https://{HOST}/api/v3")
    monkeypatch.setenv("GH_ENTERPRISE_TOKEN", "enterprise")

    def start():
        SERVER.connect(home).close()

    def call():
        arguments = json.dumps({"config": str(world.file)})
        assert "answered 404" in cli("call", "github_ingest", arguments).stdout

    for who, step in (("server", start), ("caller", call)):
        with monkeypatch.context() as patch:
            for name, value in variables.items() if who == who_knows else ():
                patch.setenv(name, value)
            step()
    assert tokens == ["token enterprise"]


def test_a_certificate_variable_that_names_no_file_is_passed_over(world, company, monkeypatch, tmp_path):
    variables, tokens = company
    world.configure(apiUrl=f"https://{HOST}/api/v3")
    stale = {"GH_ENTERPRISE_TOKEN": "enterprise", "CURL_CA_BUNDLE": str(tmp_path / "gone.pem")}
    for name, value in (variables | stale).items():
        monkeypatch.setenv(name, value)
    arguments = json.dumps({"config": str(world.file)})
    assert "answered 404" in cli("call", "github_ingest", arguments).stdout
    assert tokens == ["token enterprise"]


@pytest.mark.parametrize(
    ("url", "no_proxy", "is_direct"),
    [
        ("https://git.acme.invalid", "other, .acme.invalid", True),
        ("https://git.acme.invalid:8443", "git.acme.invalid:8443", True),
        ("https://git.acme.invalid", "*", True),
        ("https://192.0.2.7", "192.0.2.0/24", True),
        ("http://127.0.0.1:1", "", True),
        ("https://notacme.invalid", "acme.invalid,192.0.2.0/24", False),
    ],
)
def test_exempt_hosts_go_direct(url, no_proxy, is_direct):
    with requests.Session() as session:
        transport.choose_proxy(session, url, {"https_proxy": "http://proxy.invalid", "NO_PROXY": no_proxy})
        assert not session.trust_env and bool(session.proxies) != is_direct
