"""A GitHub on loopback: its HTTP, its quota and its faults. What it holds is in `state`."""

import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from . import openapi, shapes
from .state import ROUTES, Refusal, Repo

TOKEN = "ghp_thisIsOnlyTheTokenOfTheFake0123456789"
QUOTA = 5000
_PATTERNS = {
    route: re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", route).replace(" ", " /api/v3", 1))
    for route in ROUTES
}
_PERMISSIONS = {
    "/issues": "issues",
    "/pulls": "pull_requests",
    "/actions": "actions",
    "/check-runs": "checks",
    "/status": "statuses",
}


@dataclass
class Fault:
    """`status` 0 hangs up, and None answers as usual. With `after` it takes effect."""

    pattern: str
    status: int | None = 502
    after: bool = False
    times: int = 1
    headers: dict = field(default_factory=dict)
    body: dict = field(default_factory=lambda: {"message": "Something went wrong"})
    then: object = None


class FakeGitHub:
    def __init__(self, clock):
        self.clock = clock
        self.login = "orchestra-bot"
        self.repos = {}
        self.faults, self.requests, self.violations, self.log_headers = [], [], [], []
        self.spent = 0
        # The permissions that the token lacks. A fine-grained one always lacks `checks`.
        self.denied = set()
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.fake = self
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.origin}/api/v3"
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.01])
        self._thread.start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()

    def add_repo(self, name, bare=None):
        self.repos[name] = Repo(self, 1000 + len(self.repos), name, bare)
        return self.repos[name]

    def fail(self, pattern, status=502, **options):
        self.faults.append(Fault(pattern, status, **options))

    @property
    def writes(self):
        return [line for line in self.requests if not line.startswith(("GET", "POST /api/graphql"))]

    def answer(self, verb, target, headers, sent):
        """The status, headers and text. Faults come outside the lock, so that one may hold a request up."""
        line = f"{verb} {target}"
        with self._lock:
            self.requests.append(line)
            fault = next((one for one in self.faults if one.times and re.search(one.pattern, line)), None)
            if fault:
                fault.times -= 1
        if fault and fault.then and not fault.after:
            fault.then()
        is_replaced = fault is not None and fault.status is not None
        with self._lock:
            answer = self._serve(verb, target, headers, sent, skip=is_replaced and not fault.after)
        if fault and fault.then and fault.after:
            fault.then()
        return (fault.status, fault.headers, json.dumps(fault.body)) if is_replaced else answer

    def _serve(self, verb, target, headers, sent, skip):
        path, query = urlsplit(target).path, dict(parse_qsl(urlsplit(target).query))
        if path.startswith("/storage/"):
            self.log_headers.append(dict(headers))
            return 200, {}, self.repos[query["repo"]].logs[int(path.rpartition("/")[2])]
        if headers.get("Authorization") != f"token {TOKEN}":
            return 401, {}, json.dumps({"message": "Bad credentials"})
        if path == "/api/graphql":
            return 200, {}, json.dumps(self._graphql(**json.loads(sent)))
        for route, pattern in _PATTERNS.items():
            if found := pattern.fullmatch(f"{verb} {path}"):
                if refusal := self._refusal(verb, route):
                    return self._metered(verb, headers, *refusal)
                values = {name: unquote(value) for name, value in found.groupdict().items()}
                status, said, text = (None, {}, "") if skip else self._rest(route, values, query, sent)
                if openapi.PATH:
                    self.violations += openapi.problems(
                        *route.split(), tuple(query.items()), sent, status, text
                    )
                return self._metered(verb, headers, status, said, text)
        self.violations.append(f"{verb} {path} is no route of the fake")
        return 404, {}, "{}"

    def _refusal(self, verb, route):
        name = next((name for part, name in _PERMISSIONS.items() if part in route), "metadata")
        needed = f"{name}={'read' if verb == 'GET' else 'write'}"
        if self.denied & {name, needed}:
            body = {"message": "Resource not accessible by personal access token"}
            return 403, {"X-Accepted-GitHub-Permissions": needed}, json.dumps(body)
        return None

    def _rest(self, route, values, query, sent):
        if route == "GET /user":
            return 200, {}, json.dumps(shapes.whole_user(self.login))
        name = f"{values.pop('owner')}/{values.pop('repo')}".casefold()
        try:
            if name not in self.repos:
                raise Refusal(404, "Not Found")
            repo = self.repos[name]
            found = ROUTES[route](repo, *values.values(), **(json.loads(sent) if sent else _filters(query)))
        except Refusal as refusal:
            return refusal.status, refusal.headers, json.dumps(refusal.body)
        if found is None:
            return 204, {}, ""
        if not route.startswith("GET"):
            return (201 if route.startswith("POST") and "labels" not in route else 200), {}, json.dumps(found)
        lists = (key for key in ("workflow_runs", "jobs", "check_runs", "statuses") if key in found)
        under = None if isinstance(found, list) else next(lists, None)
        if under is None and not isinstance(found, list):
            return 200, {}, json.dumps(found)
        items = found[under] if under else found
        size, page = int(query.get("per_page", 30)), int(query.get("page", 1))
        link = f'<{self.url}/repositories/{repo.id}/x?{urlencode(query | {"page": page + 1})}>; rel="next"'
        shown = items[(page - 1) * size : page * size]
        body = found | {under: shown, "total_count": len(items)} if under else shown
        return 200, {"Link": link} if len(items) > page * size else {}, json.dumps(body)

    def _metered(self, verb, headers, status, said, text):
        if verb == "GET" and status == 200:
            said["ETag"] = f'W/"{hashlib.sha1(text.encode()).hexdigest()}"'
            if headers.get("If-None-Match") == said["ETag"]:
                return 304, {"ETag": said["ETag"]}, ""
        self.spent += 1
        quota = {"Limit": QUOTA, "Remaining": QUOTA - self.spent, "Reset": int(self.clock()) + 3600}
        return status, said | {f"X-RateLimit-{name}": value for name, value in quota.items()}, text

    def _graphql(self, query, variables):
        self.spent += 1
        if "mutation" in query:
            self.violations.append("a GraphQL mutation")
        if "viewer" in query:
            return {"data": {"viewer": {"login": self.login, "id": shapes.user(self.login)["id"]}}}
        issue = self.repos[f"{variables['owner']}/{variables['repo']}".casefold()].issues[variables["number"]]
        nodes = [
            {"editedAt": shapes.stamp(at), "editor": who and {"login": who, "type": "User"}}
            for at, who in reversed(issue.edits)
        ]
        edits = {"totalCount": len(nodes), "nodes": nodes[:100]}
        text = {"body": issue.body or "", "lastEditedAt": nodes[0]["editedAt"] if nodes else None}
        return {"data": {"repository": {"issue": text | {"userContentEdits": edits}}}}


def _filters(query):
    return {name: value for name, value in query.items() if name not in ("page", "per_page")}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _handle(self):
        fake = self.server.fake
        sent = self.rfile.read(int(self.headers.get("Content-Length") or 0)).decode()
        try:
            status, headers, text = fake.answer(self.command, self.path, self.headers, sent)
        except Exception as error:
            fake.violations.append(f"{self.command} {self.path} broke the fake: {error!r}")
            raise
        if not status:
            self.close_connection = True
            return
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(text.encode()),
            **headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = _handle

    def log_message(self, *_):
        pass
