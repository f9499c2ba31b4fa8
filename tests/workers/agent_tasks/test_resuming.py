"""A later attempt goes on in its agent's conversation, and pays only for what is new."""

import shlex

import pytest

from orchestra.testing.agent import COMMAND

# The stand-in, with a transcript in which it has spent a dollar. Its script gives its running total.
AGENT = f"""
for word; do case $word in --resume=*) id=${{word#*=}};; --mcp-config=*) servers=$word;; esac; done
folder=$CLAUDE_CONFIG_DIR/projects/p; mkdir -p "$folder"
if test -n "$id"; then grep -q cost-state "$folder/$id.jsonl" || exit 1; fi
id=${{id:-$(printf %032d $(date +%s)$$$ORCHESTRA_ATTEMPT)}}
{shlex.join(COMMAND)} --print "$servers" --session-id="$id" | tee "$folder/$$.out"
id=$(sed -n '1s/.*"session_id": "\\(.*\\)".*/\\1/p' "$folder/$$.out")
echo '{{"type": "cost-state", "totalCostUSD": 1}}' > "$folder/$id.jsonl"
"""
RESUMED = "on-prompt 'a new 'attempt"
PAYS = f"cost 1; {RESUMED} cost 0.25"


@pytest.fixture(autouse=True)
def agent(bench, tmp_path):
    command = ["sh", "-c", AGENT, "sh", "--resume={conversation}", "--mcp-config={mcp_config}"]
    entry = {"command": command, "stream": "claude", "account_variable": "CLAUDE_CONFIG_DIR"}
    bench.set("agents.stand-in", {**entry, "accounts": [str(tmp_path / "account")]})


def runs(orchestra, *tasks):
    """How many conversations there were, and what each attempt cost."""
    history = [attempt for task in tasks for attempt in orchestra.task(task).history]
    return len({one.conversation_id for one in history}), [one.cost_usd for one in history]


@pytest.mark.parametrize(("on_retry", "expected"), [(None, (1, [1, 0.25])), ("fresh", (2, [1, 1]))])
def test_after_a_failed_check(bench, orchestra, on_retry, expected):
    task = bench.add(
        f"{PAYS}; write a a; on-attempt 2 write b b", check="test -e b -o ! -e a", on_retry=on_retry
    )
    bench.drain()
    assert (bench.outcomes(task), runs(orchestra, task)) == (["check-failed", "done"], expected)


def test_after_an_answer(bench, orchestra):
    task = bench.add(
        f"""{PAYS}; on-attempt 1 call ask_question '{{"question": "Which?", "waitMs": 0}}'; write a a"""
    )
    bench.drain()
    orchestra.answer(task, "That one.")
    bench.drain()
    assert (bench.outcomes(task), runs(orchestra, task)) == (["question", "done"], (1, [1, 0.25]))


def test_after_a_redo(bench, orchestra):
    task = bench.add(f"{PAYS}; append a a")
    bench.drain()
    again = orchestra.redo(task, "Once more.")
    bench.drain()
    assert runs(orchestra, task, again) == (1, [1, 0.25])


def test_in_a_repair(bench, orchestra, tmp_path):
    meet = f"run touch {tmp_path}/$ORCHESTRA_TASK_KEY; wait-for {tmp_path}/a; wait-for {tmp_path}/b"
    prompt = f"[[agent: {PAYS}; {meet}; run 'echo $ORCHESTRA_TASK_KEY > README.md']]"
    bench.submit(*({"key": key, "prompt": prompt} for key in "ab"), on_retry="fresh")
    bench.drain(count=2)
    assert sorted(runs(orchestra, key) for key in "ab") == [(1, [1]), (1, [1, 0.25])]


def test_it_starts_anew_in_the_same_attempt_if_that_fails(bench, orchestra, tmp_path):
    task = bench.add(f"{PAYS}; append a a")
    bench.drain()
    next(tmp_path.glob("account/projects/p/*.jsonl")).write_text("Damaged.\n")
    again = orchestra.redo(task, "Once more.")
    bench.drain()
    assert (bench.outcomes(again), runs(orchestra, task, again)) == (["done"], (2, [1, 1]))


def test_from_one_sandbox_to_the_next(bench, sandbox, orchestra, tmp_path):
    task = bench.add(f"{PAYS}; write a a; on-attempt 2 write b b", check="test -e b -o ! -e a", sandbox=True)
    bench.drain()
    assert runs(orchestra, task) == (1, [1, 0.25]) and not (tmp_path / "account").exists()
    assert len(list(orchestra.home.path.glob("logs/*.conversation.log"))) == 1
