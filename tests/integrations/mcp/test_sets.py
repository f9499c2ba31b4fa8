import json
import os
from pathlib import Path

import mcp_types as types
import pytest
from mcp_types import CallToolResult

from orchestra.integrations import caller_context
from orchestra.integrations.mcp import replies
from orchestra.integrations.tools.core import sets
from orchestra.integrations.tools.core.dispatch import all_tools, invoke, offered
from orchestra.integrations.tools.core.identity import McpClient
from orchestra.integrations.tools.core.views import as_json
from orchestra.org import tokens
from orchestra.org.authority import Caller, Right

from support import cli

# Read now: each test's environment is cleared of such names.
HYPERPANES_SCHEMAS = os.environ.get("HYPERPANES_SCHEMAS")
SPEECH = ("set_talk", "set_speech", "stop_speech")


@pytest.fixture
def root(home):
    return caller_context.of_this_process(home)


def listed(services, caller, **flags):
    return {tool.name: tool for tool in offered(services, caller, McpClient(**flags))}


def test_the_manager_preset_is_small(services, root):
    tools = listed(services, root, tools=("manager",)).values()
    listing = types.ListToolsResult(tools=[replies.describe(tool) for tool in tools])
    assert len(sets.PRESETS["manager"]) <= 20
    assert len(json.dumps(listing.model_dump(by_alias=True, exclude_none=True))) <= 14_000


@pytest.mark.parametrize("preset", sets.PRESETS)
def test_a_preset_names_tools_that_are_served(preset, services, root):
    assert set(listed(services, root, tools=(preset,))) - set(SPEECH) == set(sets.PRESETS[preset]) - set(
        SPEECH
    )


def test_every_tool_is_in_a_known_set_and_is_described():
    for tool in all_tools().values():
        assert tool.tool_set in (None, *sets.SETS), tool.name
        assert 0 < len(tool.description) <= 250, tool.name
        assert replies.describe(tool).annotations.read_only_hint is (tool.right == Right.READ)


def test_a_tool_of_another_set_names_the_set_to_add(services, root):
    reply = invoke(services, root, "list_panes", {}, client=McpClient(tools=("manager", "org")))
    assert "Add panes to `orchestra mcp --tools`" in reply["error"]
    assert invoke(services, root, "list_panes", {}, client=McpClient(tools=("manager", "panes")))["ok"]


def test_a_task_is_served_the_worker_preset_unless_it_asks(services, root, orchestra):
    orchestra.queue("q").enqueue("")
    (claim,) = orchestra.queue("q").claim("w", lease=600)
    task = root._replace(token=tokens.for_attempt(root.token, claim.task, Caller()))
    assert "get_task" in listed(services, task).keys() <= set(sets.PRESETS["worker"])
    assert "list_panes" in listed(services, task, tools=("all",))


def test_readers_are_listed_only_what_they_may_call(services, root, person):
    reading = {name for name, tool in listed(services, root).items() if tool.right == Right.READ}
    token = person("mint_token", queues=["q"], rights=["read"])["token"]
    assert set(listed(services, root._replace(token=token))) == reading
    assert set(listed(services, root, read_only=True)) == reading
    person("set_config", key="control.writes", value=False)
    assert set(listed(services, root)) == reading


def test_bad_flags_are_exit_2():
    assert "Did you mean 'queue'?" in cli("mcp", "--tools", "org,qeue", expect=2).stderr
    assert "no tool set ''" in cli("mcp", "--tools=", expect=2).stderr


@pytest.mark.anyio
async def test_the_flags_reach_the_server(through_relay, services):
    async with through_relay("--tools", "org", "--read-only", "--as", "auditor") as client:
        names = {tool.name for tool in (await client.list_tools()).tools}
        assert ("whoami" in names, {"send_message", "list_panes"} & names) == (True, set())
        result = await client.call_tool("whoami")
        assert result.structured_content["address"] == "bridge:auditor"
        assert result.meta["orchestra/instance"]["site"] == services.site
        refused = await client.call_tool("send_message", {"to": "root", "body": "hello"})
        assert (refused.is_error, refused.structured_content["code"]) == (True, "forbidden")


def test_a_soft_failure_is_no_error(services, root):
    reply = invoke(services, root, "send_to_parent", {"body": "hello"}, client=McpClient())
    assert (reply["ok"], replies.result(reply).is_error) == (False, False)


def test_an_image_is_a_block_of_its_own():
    result = replies.result({"ok": True, "image": {"mimeType": "image/png", "data": "QUJD"}})
    text, image = CallToolResult.model_validate(result).content
    assert (image.data, image.mime_type) == ("QUJD", "image/png")
    assert json.loads(text.text) == {"ok": True, "image": {"mimeType": "image/png"}}


@pytest.mark.parametrize("character", "x\x01é")
def test_an_error_is_cut_to_fit_and_keeps_its_fix(character, services, root):
    reply = invoke(services, root, "read_pane", {"paneId": character * 50_000})
    assert len(as_json(reply)) <= 10_000
    assert reply["error"].startswith("There is no pane")
    assert reply["error"].endswith("list_panes shows them.")


def test_control_status_has_no_ok(person):
    assert person("control_status").keys() & {"ok", "available"} == {"available"}


def narrower(ours, theirs, path):
    """Each way in which a value that their schema takes would not fit ours."""
    if "anyOf" in ours:
        kinds = theirs.get("type", [])
        choices = theirs.get("anyOf") or [
            theirs | {"type": k} for k in ([kinds] if type(kinds) is str else kinds)
        ]
        for choice in choices:
            if all(list(narrower(one, choice, path)) for one in ours["anyOf"]):
                yield f"{path} does not take {choice}"
        return
    if "type" in ours and "type" in theirs and ours["type"] != theirs["type"]:
        yield f"{path} is {ours['type']}, not {theirs['type']}"
    if "enum" in ours and (lost := set(theirs.get("enum", ["any text"])) - set(ours["enum"])):
        yield f"{path} lacks {lost}"
    if more := set(ours.get("required", ())) - set(theirs.get("required", ())):
        yield f"{path} also needs {more}"
    if "items" in ours and "items" in theirs:
        yield from narrower(ours["items"], theirs["items"], f"{path}[]")
    for name, schema in theirs.get("properties", {}).items():
        if name in ours.get("properties", {}):
            yield from narrower(ours["properties"][name], schema, f"{path}.{name}")
        elif ours.get("additionalProperties") is False:
            yield f"{path}.{name} is missing"


@pytest.mark.skipif(
    not HYPERPANES_SCHEMAS, reason="HYPERPANES_SCHEMAS does not name hyperpanes' tool schemas"
)
def test_our_tools_take_hyperpanes_arguments():
    theirs, ours = json.loads(Path(HYPERPANES_SCHEMAS).read_text()), all_tools()
    assert sorted(theirs) == sorted(sets.PRESETS["hyperpanes"])
    assert theirs.keys() - ours.keys() <= set(SPEECH)
    shared = sorted(theirs.keys() & ours.keys())
    assert [fault for name in shared for fault in narrower(ours[name].input_schema, theirs[name], name)] == []
