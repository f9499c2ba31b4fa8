"""Holding each exchange to GitHub's OpenAPI description, where GITHUB_OPENAPI names a copy of it."""

import json
import os
from functools import cache
from pathlib import Path

# At import, since each test's environment is cleared.
PATH = os.environ.get("GITHUB_OPENAPI")
# A slice of the description may lack these. They are checked only against one that has them.
OPTIONAL = (
    "/repos/{owner}/{repo}/issues/{issue_number}/dependencies/blocked_by",
    "/repos/{owner}/{repo}/pulls/{pull_number}/comments/{comment_id}/replies",
    "/repos/{owner}/{repo}/pulls/comments/{comment_id}",
)


def _as_draft4(node):
    if isinstance(node, list):
        return list(map(_as_draft4, node))
    if not isinstance(node, dict):
        return node
    node = {key: _as_draft4(value) for key, value in node.items()}
    if node.get("nullable") is True:
        del node["nullable"]
        return {"anyOf": [{"type": "null"}, node]}
    return node


@cache
def description():
    return _as_draft4(json.loads(Path(PATH).read_text()))


def _follow(node):
    while "$ref" in node:
        _, section, kind, name = node["$ref"].split("/")
        node = description()[section][kind][name]
    return node


def _problems(schema, value):
    from jsonschema import Draft4Validator

    validator = Draft4Validator({**schema, "components": description()["components"]})
    return [f"{error.json_path}: {error.message[:200]}" for error in validator.iter_errors(value)]


def _body_problems(holder, text):
    schema = holder.get("content", {}).get("application/json", {}).get("schema")
    return _problems(schema, json.loads(text)) if schema else []


@cache
def problems(verb, template, query, sent, status, answer):
    """`query` is pairs, and the bodies are text. A `status` of None checks the request alone."""
    operation = description()["paths"].get(template, {}).get(verb.lower())
    if operation is None:
        return [] if template in OPTIONAL else [f"{verb} {template} is not described"]
    known = {
        one["name"]: one for one in map(_follow, operation.get("parameters", ())) if one["in"] == "query"
    }
    found = [f"unknown parameter {name}" for name, _ in query if name not in known]
    for name, value in query:
        if name in known:
            is_number = known[name]["schema"].get("type") == "integer"
            found += _problems(known[name]["schema"], int(value) if is_number else value)
    if "requestBody" in operation:
        found += _body_problems(operation["requestBody"], sent or "null")
    elif sent:
        found.append("it takes no body")
    if status is not None and str(status) not in operation["responses"]:
        found.append(f"{status} is not among its answers")
    elif status is not None and answer:
        found += _body_problems(_follow(operation["responses"][str(status)]), answer)
    return [f"{verb} {template}: {problem}" for problem in found]
