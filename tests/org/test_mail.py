from concurrent.futures import ThreadPoolExecutor

from orchestra.integrations.tools.core.identity import McpClient
from orchestra.integrations.tools.core.views import size
from orchestra.org import inbox, notices


def bodies(agent, **arguments):
    return [message["body"] for message in agent("read_messages", **arguments)["messages"]]


def test_mail_is_ordered_paged_and_kept_until_acknowledged(engine, manager, person):
    seqs = [person("send_message", to="bridge:boss", body=f"m{n}")["seq"] for n in range(5)]
    page = manager("read_messages", limit=2)
    assert ([one["body"] for one in page["messages"]], page["latestSeq"]) == (["m0", "m1"], seqs[1])
    assert bodies(manager, after=page["latestSeq"]) == ["m2", "m3", "m4"]
    assert len(bodies(manager)) == 5
    assert manager("ack_messages", upTo=seqs[1], seqs=[seqs[3]])["unread"] == 2
    assert bodies(manager) == ["m2", "m4"]
    assert manager.attempt("ack_messages")["code"] == "invalid-input"


def test_long_mail_is_paged_and_never_skipped(manager, person):
    sent = [letter * 4000 for letter in "abcde"]
    for body in sent:
        person("send_message", to="bridge:boss", body=body)
    received, after = [], 0
    while (page := manager("read_messages", after=after))["messages"]:
        assert size(page) <= 10_000
        received += [message["body"] for message in page["messages"]]
        after = page["latestSeq"]
    assert received == sent


def test_a_read_waits_for_mail(engine, manager, person):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(bodies, manager, waitMs=120_000)
        person("send_message", to="bridge:boss", body="wake up")
        assert waiting.result() == ["wake up"]


def test_a_full_inbox_refuses_the_sender_and_a_broadcast_whole(engine, manager, monkeypatch):
    monkeypatch.setattr(inbox, "CAPACITY", 2)
    first, full = manager.open(), manager.open()
    for body in ("one", "two"):
        manager("send_message", to=full, body=body)
    assert "is full" in manager.attempt("send_message", to=full, body="three")["error"]
    assert "is full" in manager.attempt("broadcast_subtree", body="all")["error"]
    assert (bodies(manager, paneId=first), bodies(manager, paneId=full)) == ([], ["one", "two"])
    manager("ack_messages", paneId=full, upTo=10**6)
    assert manager("broadcast_subtree", body="all")["recipients"] == [first, full]


def test_a_child_writes_to_its_parent_without_gaining_control_of_it(manager):
    lead = manager.hire()
    token = lead("mint_token", queues=["q"])["token"]
    child = lead.hire(env={"ORCHESTRA_TOKEN": token})
    sent = child("send_to_parent", body="done", **{"from": "the president"})
    child("send_message", to=lead.pane_id, body="again")
    message = lead("read_messages")["messages"][0]
    assert (message["seq"], message["from"], message["sender"]) == (
        sent["seq"],
        "the president",
        child.pane_id,
    )
    for tool in ("read_messages", "read_pane", "close_pane"):
        assert child.denied(tool, paneId=lead.pane_id)
    assert child.denied("send_message", to="bridge:boss", body="over its head")
    lead("send_to_parent", body="to the bridge")
    assert bodies(manager) == ["to the bridge"]


def test_nobody_is_above_a_pane_that_a_person_opened(person):
    reply = person.hire().attempt("send_to_parent", body="hello?")
    assert (reply["ok"], "code" in reply) == (False, False)


def test_a_broadcast_and_the_chart_survive_a_cycle(manager):
    top = manager.open(label="top")
    middle = manager.open(meta={"parent": top, "role": "lead"})
    leaf = manager.open(meta={"parent": middle})
    chart = manager("get_org_chart")["members"]
    assert [(one["paneId"], one["depth"]) for one in chart] == [(top, 0), (middle, 1), (leaf, 2)]
    assert manager("set_meta", paneId="top", meta={"parent": leaf, "a": "b"})["meta"] == {
        "parent": leaf,
        "a": "b",
    }
    assert manager("broadcast_subtree", root=top, body="x")["recipients"] == [middle, leaf]
    assert [one["unread"] for one in manager("get_org_chart")["members"]] == [0, 1, 1]
    assert manager("set_meta", paneId=top, meta={"parent": None})["meta"] == {"a": "b"}


def test_a_task_has_an_inbox(engine, manager):
    task_id = manager("enqueue_task", queue="q", payload="x")["id"]
    assert manager("send_message", to=task_id, body="a hint", requestId="r")["to"] == f"task:{task_id}"
    manager("send_message", to=task_id, body="a hint", requestId="r")
    assert bodies(manager, paneId=task_id) == ["a hint"]


def test_a_manager_hears_once_of_a_failure_and_of_its_goals_end(engine, manager, person, orchestra):
    first = manager("enqueue_task", queue="q", payload="x", goalId="g", maxAttempts=2)["id"]
    manager("enqueue_task", queue="q", payload="y", goalId="g", dependsOn=[first])
    person("enqueue_task", queue="q", payload="not the manager's", priority=9)
    queue = orchestra.queue("q")
    queue.claim("w")[0].nack("theirs", requeue=False)
    queue.claim("w")[0].nack("once", delay=0)
    assert bodies(manager) == []
    queue.claim("w")[0].nack("the tests fail")
    notices.deliver_due(orchestra.database)
    failure, stopped = bodies(manager)
    assert first in failure
    assert "the tests fail" in failure
    assert stopped == "Goal g has stopped: 1 queued, 1 dead."
    manager("retry_task", taskId=first)
    for _ in range(2):
        queue.claim("w")[0].ack()
    assert bodies(manager)[2:] == ["Goal g is done: 2 done."]
    assert len(bodies(manager)) == 3


def test_one_small_reply_restores_a_managers_picture(manager, orchestra):
    ids = [manager("enqueue_task", queue="q", payload="x" * 5000, goalId="g")["id"] for _ in range(60)]
    orchestra.queue("q").claim("w")[0].nack("broken", requeue=False)
    child = manager.hire()
    child("send_to_parent", body="y" * 20_000)
    overview = type(manager)(manager.services, bridge=McpClient("boss"))("get_overview")
    assert size(overview) <= 10_000
    assert overview["needsYou"][0]["taskId"] == ids[0]
    assert overview["goals"] == [{"goalId": "g", "queue": "q", "counts": {"queued": 59, "failed": 1}}]
    assert [one["paneId"] for one in overview["children"]] == [child.pane_id]
    assert overview["unread"] == 2
    assert type(manager)(manager.services, bridge=McpClient("another"))("get_overview")["tasks"] == []


def test_a_bridge_keeps_its_identity_for_its_repository(manager, repo, monkeypatch):
    def address(folder):
        folder.mkdir(exist_ok=True)
        monkeypatch.chdir(folder)
        return type(manager)(manager.services, bridge=McpClient())("whoami")["address"]

    assert address(repo) == address(repo / "src") != address(repo.parent / "elsewhere")


def test_a_cursor_from_elsewhere_does_not_hide_mail(manager, person):
    seq = person("send_message", to="bridge:boss", body="unseen")["seq"]
    page = manager("read_messages", after=seq + 50)
    assert ([one["body"] for one in page["messages"]], page["reset"]) == (["unseen"], True)
    assert bodies(manager, after=page["latestSeq"]) == []


def test_a_wait_for_mail_ends_with_its_token(manager, monkeypatch):
    minted = manager("mint_token", queues=["q"])

    def meanwhile(_):
        manager("revoke_token", token=minted["token"])
        manager("send_message", to=f"token:{minted['tokenId']}", body="secret")

    monkeypatch.setattr(notices, "deliver_due", meanwhile)
    assert manager.holding(minted["token"]).denied("read_messages", waitMs=60_000)


def test_only_its_reader_or_someone_above_acknowledges_mail(manager):
    lead = manager.hire()
    child = lead.hire()
    manager("broadcast_subtree", body="news")
    seq = manager("read_messages", paneId=child.pane_id)["latestSeq"]
    assert child.denied("ack_messages", paneId=lead.pane_id, upTo=seq)
    assert bodies(lead) == ["news"]
    assert lead("ack_messages", paneId=child.pane_id, upTo=seq)["acked"] == 1


def test_a_sender_learns_when_nobody_would_read_its_mail(manager):
    assert manager.attempt("send_message", to="token:0123", body="x")["code"] == "not-found"
    lead = manager.hire()
    child = lead.hire()
    assert "warning" not in child("send_to_parent", body="x")
    manager("close_pane", paneId=lead.pane_id)
    assert "closed" in child("send_to_parent", body="x")["warning"]


def test_a_pane_in_from_picks_whose_parent_within_scope(manager):
    lead = manager.open()
    child = manager.open(meta={"parent": lead})
    assert manager("send_to_parent", body="x", **{"from": child})["to"] == lead
    assert manager.minted(paneIds=[child]).denied("send_to_parent", body="x", **{"from": child})
    manager("set_meta", paneId=child, meta={"parent": "a slip"})
    assert manager("broadcast_subtree", root=lead, body="x")["recipients"] == [child]


def test_a_long_error_does_not_empty_the_overview(manager, orchestra):
    task_id = manager("enqueue_task", queue="q", payload="x")["id"]
    orchestra.queue("q").claim("w")[0].nack("broken " * 1000, requeue=False)
    assert [need["taskId"] for need in manager("get_overview")["needsYou"]] == [task_id]
