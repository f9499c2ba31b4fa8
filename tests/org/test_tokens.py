import pytest
from sqlalchemy import select

from orchestra import config
from orchestra.integrations.tools.core.identity import McpClient
from orchestra.org import tokens
from orchestra.org.authority import Caller
from orchestra.store.schema import all_tables


def listed(agent):
    return {pane["paneId"] for pane in agent("list_panes")["panes"]}


def test_a_token_reaches_its_queues_and_no_others(engine, manager):
    mine, theirs = (manager("enqueue_task", queue=queue, payload="x")["id"] for queue in ("mine", "theirs"))
    worker = manager.minted(queues=["mine"])
    assert [queue["queue"] for queue in worker("list_queues")["queues"]] == ["mine"]
    assert {event["taskId"] for event in worker.cli("list_events")["events"]} == {mine}
    assert worker.denied("enqueue_task", queue="mine", payload="x", dependsOn=[theirs])
    assert worker("claim_task", queue="mine", worker="w")["tasks"][0]["id"] == mine


def test_minting_never_widens(engine, manager):
    narrow = manager.minted(queues=["a"], rights=["read", "mint"])
    assert narrow.denied("mint_token", queues=["a", "b"])
    assert narrow.denied("mint_token", queues=["a"], rights=["write"])
    # Naming only rights, or only queues, keeps the limits that were left unsaid.
    assert narrow.minted(rights=["read"]).denied("list_tasks", queue="b")
    assert narrow.minted(queues=["a"]).denied("enqueue_task", queue="a", payload="x")
    assert manager.attempt("mint_token")["code"] == "invalid-input"
    for missing in ({"paneIds": ["nobody"]}, {"tabIds": ["nowhere"]}, {"windowIds": [9]}):
        assert manager.attempt("mint_token", **missing)["code"] == "not-found"


def test_a_token_ends_with_the_one_that_it_came_from(engine, clock, manager):
    middle = manager.minted(queues=["q"], ttlMs=10_000)
    minted = middle("mint_token", queues=["q"], ttlMs=99_000)
    assert minted["expiresAt"] == round(clock() * 1000) + 10_000
    leaf = manager.holding(minted["token"])
    leaf("list_tasks", queue="q")
    clock.advance(10)
    assert leaf.denied("list_tasks", queue="q")
    assert leaf.attempt("control_status")["available"] is False


def test_only_those_above_a_token_can_revoke_it(engine, manager):
    first, second = (manager("mint_token", queues=["q"]) for _ in range(2))
    child = manager.holding(first["token"])("mint_token", queues=["q"])
    assert manager.holding(second["token"]).denied("revoke_token", tokenId=first["tokenId"])
    assert manager.holding(child["token"]).denied("revoke_token", token=first["token"])
    manager("revoke_token", token=first["token"])
    assert [manager.holding(one["token"]).denied("whoami") for one in (first, child, second)] == [
        True,
        True,
        False,
    ]


def test_no_token_is_in_the_database(engine, manager, orchestra, home):
    secrets = [manager("mint_token", queues=["q"])["token"], manager.hire().origin.token, home.root_token()]
    stored = repr([orchestra.database.read(lambda tx, t=table: tx.rows(select(t))) for table in all_tables()])
    assert [secret for secret in secrets if secret in stored] == []


def test_a_pane_has_its_openers_authority_and_never_the_roots(manager, home):
    secret = manager.open()
    lead = manager.minted(subtree=True, queues=["q"])
    child = lead.hire()
    smuggler = lead.hire(env={"ORCHESTRA_TOKEN": home.root_token()})
    wide = manager("mint_token", rights=["read", "write"])["token"]
    borrower = lead.hire(env={"HYPERPANES_CONTROL_TOKEN": wide})
    for pane in (child, smuggler, borrower):
        assert pane.denied("read_pane", paneId=secret)
        assert pane.denied("list_tasks", queue="other")
        assert pane("whoami")["paneId"] == pane.pane_id


def test_a_token_for_some_panes_opens_no_others(manager):
    assert manager.minted(paneIds=[manager.open()]).denied("open_pane", command="cat")
    assert len(listed(manager)) == 1


def test_a_subtree_is_live_at_any_depth(manager):
    lead, bystander = manager.hire(), manager.open()
    watcher = manager.minted(subtree=lead.pane_id)
    child = lead.hire()
    grandchild, adopted = child.open(), manager.open(meta={"parent": lead.pane_id})
    assert listed(watcher) == {lead.pane_id, child.pane_id, grandchild, adopted}
    manager("close_pane", paneId=child.pane_id)
    assert listed(watcher) == {lead.pane_id, grandchild, adopted}
    assert watcher.denied("read_pane", paneId=bystander)
    assert child.denied("whoami")


def test_editing_meta_parent_gains_nothing_and_escapes_nobody(manager):
    victim, lent = manager.open(), manager.hire()
    lent_child = lent.open()
    token = manager("mint_token", subtree=True)["token"]
    lead = manager.hire(env={"ORCHESTRA_TOKEN": token})
    assert lead.denied("set_meta", paneId=victim, meta={"parent": lead.pane_id})
    assert lead.denied("set_meta", meta={"parent": victim})
    assert lead.denied("open_pane", command="cat", meta={"parent": victim})
    assert lead.denied("set_meta", meta={"parent": "nobody"})
    # It reaches this one, but not what is under it.
    boss = manager.hire()
    manager("set_meta", paneId=lent.pane_id, meta={"parent": boss.pane_id})
    both = manager.minted(paneIds=[lent.pane_id, boss.pane_id], subtree=lead.pane_id)
    assert both.denied("set_meta", paneId=lent.pane_id, meta={"parent": lead.pane_id})
    assert both.denied("read_pane", paneId=lent_child)


def test_a_pane_id_in_the_environment_proves_nothing_by_itself(manager):
    own, other = manager.hire(), manager.open()
    assert manager.holding(own.origin.token, ORCHESTRA_PANE_ID=other)("whoami")["paneId"] == own.pane_id
    token = manager("mint_token", paneIds=[own.pane_id])["token"]
    assert manager.holding(token, ORCHESTRA_PANE_ID=other)("whoami")["paneId"] is None
    assert manager.holding(token, HYPERPANES_PANE_ID=own.pane_id)("whoami")["paneId"] == own.pane_id


def test_an_attempt_gets_what_its_creator_and_its_worker_share(engine, manager, orchestra, home):
    task_id = manager.minted(queues=["q", "creator"])("enqueue_task", queue="q", payload="x")["id"]
    minted = manager("mint_token", queues=["q", "worker"])
    (claim,) = orchestra.queue("q").claim("w")
    worker = Caller(token_id=minted["tokenId"])
    attempt = manager.holding(tokens.for_attempt(home.root_token(), claim.task, worker))
    assert attempt("get_task")["task"]["id"] == task_id
    assert [attempt.denied("list_tasks", queue=name) for name in ("q", "creator", "worker")] == [
        False,
        True,
        True,
    ]
    assert attempt.denied("ack_task", taskId=task_id, fencingToken=claim.fencing_token)
    assert attempt.denied("revoke_token", tokenId=minted["tokenId"])
    claim.ack()
    assert attempt.denied("get_task")


def test_enqueueing_a_command_needs_the_right_to_spawn(manager):
    plan = {"task": [{"key": "a", "run": "true"}]}
    assert manager.minted(rights=["read", "write"]).denied("submit_plan", plan=plan)


@pytest.mark.parametrize("switch", ["writes", "enabled", "read-only"])
def test_the_settings_and_read_only_narrow_agents_and_not_the_person(manager, person, home, switch):
    if switch == "read-only":
        manager.bridge = McpClient("boss", read_only=True)
    else:
        config.set_value(home, f"control.{switch}", False)
    assert manager.attempt("enqueue_task", queue="q", payload="x")["ok"] is False
    assert manager.attempt("list_queues")["ok"] is (switch != "enabled")
    assert manager.attempt("control_status")["available"] is (switch != "enabled")
    assert not manager.attempt("set_config", key="control.writes", value=True)["ok"]
    person("enqueue_task", queue="q", payload="x")


def test_expose_agents_hides_plain_terminals(manager, person, home):
    shell, agent = person.open(), person.open(meta={"agentType": "claude"})
    config.set_value(home, "control.expose", "agents")
    assert (listed(manager), listed(person)) == ({agent}, {shell, agent})
    assert manager.denied("read_pane", paneId=shell)


def test_a_token_that_speaks_for_a_pane_cannot_revoke_what_the_pane_issued(manager):
    lead = manager.hire()
    issued = lead("mint_token", queues=["q"])["tokenId"]
    token = manager("mint_token", paneIds=[lead.pane_id])["token"]
    assert manager.holding(token, ORCHESTRA_PANE_ID=lead.pane_id).denied("revoke_token", tokenId=issued)
    assert lead("revoke_token", tokenId=issued)["revoked"]
