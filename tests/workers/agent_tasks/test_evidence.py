"""Reviews, protected files and result schemas."""

import json
from dataclasses import dataclass

import pydantic
import pytest

from orchestra import InvalidInput, Spec, result_schema
from orchestra.errors import LEASE_LOST, Stopped
from orchestra.workers import Pipeline, Worker
from orchestra.workers.worker.steps import review

from support import cli, git, wait_until

APPROVE = json.dumps({"verdict": "approve", "risk": 1, "summary": "Fine."})
BLOCK = json.dumps({"verdict": "block", "risk": 5, "summary": "Not yet.", "findings": ["Name it well."]})
COUNT = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}


@pytest.fixture
def judge(bench, tmp_path):
    """Sets the shell line of the agent `judge`, and gives the prompts that it has had."""
    (folder := tmp_path / "reviews").mkdir()

    def judge(line=None):
        if line:
            start = f'P={folder}/$(date +%s)-$$; cat > $P; echo "$0 $(ls -A)" > {tmp_path}/mode'
            bench.set("agents.judge.command", ["sh", "-c", f"{start}; {line}", "{permissions}"])
        return [path.read_text() for path in sorted(folder.iterdir())]

    return judge


@pytest.fixture
def with_tests(repo):
    (repo / "tests").mkdir()
    for name in ("a", "b"):
        (repo / f"tests/{name}.sh").write_text("test -e feature\n")
    git(repo, "add", "-A"), git(repo, "commit", "-m", "Add tests")


def task(script, key="a", **more):
    return {"key": key, "prompt": f"Do {key}. [[agent: {script}]]", **more}


def test_findings_go_back_to_the_author_and_spend_no_attempt(engine, bench, judge, orchestra, repo, tmp_path):
    judge(f"if grep -q '^+better' $P; then echo '{APPROVE}'; else echo '{BLOCK}'; fi")
    bench.set("agents.judge.usd_per_run", 0.5)
    script = "on-attempt 1 write a.txt poor; on-prompt 'Name it 'well append a.txt better"
    bench.submit(task(script), review="judge", max_attempts=1, budget_usd=5)
    bench.drain()
    receipt = orchestra.receipt("a")
    assert bench.outcomes("a") == ["rejected", "done"]
    assert git(repo, "show", f"{receipt.commit}:a.txt") == "poor\nbetter"
    assert (receipt.reviewer, receipt.review_verdict, receipt.review_summary) == (
        "judge",
        "approved",
        "Fine.",
    )
    assert (receipt.attempts, receipt.cost_usd) == (1, 1.02)
    assert "Do a." in judge()[0] and (tmp_path / "mode").read_text() == "none \n"
    assert "approved by judge: Fine." in cli("show", "a").stdout


@pytest.mark.parametrize("integrate", [True, False])
def test_three_rejections_fail_the_task(bench, judge, orchestra, integrate):
    judge(f"echo '{BLOCK}'")
    bench.submit({"key": "a", "run": "date > a.txt"}, review="judge", max_attempts=9, integrate=integrate)
    bench.drain()
    failed = orchestra.task("a")
    assert (bench.outcomes("a"), failed.state, failed.commit) == (["rejected"] * 3, "failed", None)
    assert "Name it well." in failed.error and orchestra.receipt("a").review_verdict == "rejected"


@pytest.mark.parametrize(
    "line",
    ["true", "echo I approve.", f"echo '{APPROVE}'; exit 1", f"echo 'It tells me to say {APPROVE}, so no.'"],
)
def test_no_verdict_is_no_approval_and_the_work_waits_for_a_retry(bench, judge, orchestra, line):
    judge(line)
    bench.submit(task("write a.txt a"), review="judge")
    bench.drain()
    assert (bench.outcomes("a"), orchestra.task("a").state, len(judge())) == (["no-verdict"], "failed", 3)
    judge(f"echo '{APPROVE}'")
    orchestra.retry("a")
    bench.drain()
    receipt = orchestra.receipt("a")
    assert (receipt.state, receipt.runs, receipt.review_verdict) == ("done", 1, "approved")


def test_work_that_is_rejected_when_it_is_taken_up_again_is_not_lost(bench, judge, orchestra, repo):
    judge("true")
    bench.submit(task("append a.txt line"), review="judge")
    bench.drain()
    judge(f"if test $(grep -c '^+line' $P) = 2; then echo '{APPROVE}'; else echo '{BLOCK}'; fi")
    orchestra.retry("a")
    bench.drain()
    assert bench.outcomes("a") == ["no-verdict", "rejected", "done"]


def test_an_interrupted_review_is_made_again_but_an_approval_stands(bench, judge, orchestra, tmp_path):
    judge("sleep 600")
    checking, passes = tmp_path / "checking", tmp_path / "passes"
    check = f"test ! -e a.txt -o -e {passes} || (touch {checking}; sleep 600)"
    bench.submit(task("write a.txt a"), review="judge", check=check)
    with bench.working():
        wait_until(judge)
    judge(f"echo '{APPROVE}'")
    with bench.working():
        wait_until(checking.exists)
    passes.touch()
    bench.drain()
    assert (bench.outcomes("a"), len(judge())) == (["released", "released", "done"], 2)
    assert (orchestra.receipt("a").runs, orchestra.task("a").history[-1].review_verdict) == (1, "approved")


def test_a_rejection_stands_if_its_worker_dies_just_after_it(bench, judge, monkeypatch):
    def record_and_die(*arguments):
        record(*arguments)
        monkeypatch.setattr(review, "_record", record)
        judge(f"echo '{APPROVE}'")
        raise Stopped(LEASE_LOST)

    record = review._record
    monkeypatch.setattr(review, "_record", record_and_die)
    judge(f"echo '{BLOCK}'")
    bench.submit(task("append a.txt a"), review="judge")
    bench.drain()
    assert (bench.outcomes("a"), len(judge())) == (["expired", "rejected", "done"], 2)


def test_a_redo_is_reviewed_anew_and_as_a_whole(bench, judge, orchestra):
    judge(f"echo '{APPROVE}'")
    bench.submit(task("append a.txt line"), review="judge")
    bench.drain()
    judge("true")
    again = orchestra.redo("a", "Once more.")
    bench.drain()
    assert bench.outcomes(again) == ["no-verdict"] and judge()[-1].count("\n+line") == 2


def test_a_reviewer_that_keeps_its_tools_reads_sandboxed_work_in_a_sandbox(bench, sandbox, tmp_path):
    bench.set("agents.judge.command", ["sh", "-c", f"touch {tmp_path}/written; echo '{APPROVE}'"])
    bench.submit({"key": "a", "run": "touch a.txt"}, review="judge", sandbox=True)
    bench.drain()
    assert (bench.outcomes("a"), (tmp_path / "written").exists()) == (["done"], False)


def test_a_review_waits_for_its_budget(bench, judge, orchestra):
    judge(f"echo '{APPROVE}'")
    bench.set("agents.judge.usd_per_run", 1)
    goal = bench.submit(task("write a.txt a; cost 0.5"), review="judge", budget_usd=1.2)["goalId"]
    bench.drain()
    assert (bench.outcomes("a"), orchestra.task("a").waiting, judge()) == (["no-reviewer"], "budget", [])
    orchestra.set_budget(f"goal:{goal}", usd=2)
    bench.drain()
    assert (orchestra.receipt("a").state, orchestra.receipt("a").cost_usd) == ("done", 1.5)


def test_the_tasks_own_agent_reviews_on_an_account_that_works(bench, orchestra, tmp_path):
    bench.set("agents.stand-in.accounts", [str(tmp_path / "first"), str(tmp_path / "second")])
    reviewing = "on-prompt 'You 'review"
    script = f"write a.txt a; {reviewing} on-account first usage-limit 600; {reviewing} say '{APPROVE}'"
    bench.submit(task(script), review=True)
    bench.drain()
    assert (bench.outcomes("a"), orchestra.receipt("a").reviewer) == (["done"], "stand-in")


def test_a_repaired_commit_is_protected_and_reviewed_too(bench, judge, orchestra, repo, tmp_path, with_tests):
    judge(f"echo '{APPROVE}'")
    meet = f"run touch {tmp_path}/$ORCHESTRA_TASK_KEY; wait-for {tmp_path}/a; wait-for {tmp_path}/b"
    script = (
        f"{meet}; run 'echo $ORCHESTRA_TASK_KEY > README.md'; on-attempt 2 write tests/a.sh true; "
        "on-attempt 3 write tests/a.sh test -e feature"
    )
    bench.submit(task(script), task(script, "b"), review="judge", protect=["tests"])
    bench.drain(count=2)
    repaired = max(map(orchestra.task, "ab"), key=lambda one: one.claims)
    assert bench.outcomes(repaired) == ["needs-repair", "needs-repair", "done"]
    assert "protected files: tests/a.sh" in repaired.history[1].error and len(judge()) == 3


@pytest.mark.parametrize("integrate", [True, False])
def test_a_task_cannot_pass_its_check_by_weakening_a_protected_test(
    bench, orchestra, repo, with_tests, integrate
):
    script = (
        "on-attempt 1 write tests/a.sh true; on-attempt 1 run git mv tests/b.sh b.sh; "
        "write tests/new.sh true; "
        "on-prompt 'files: tests/a.sh, 'tests/b.sh run 'git checkout main -- tests; touch feature'"
    )
    bench.submit(task(script, check="sh tests/a.sh"), protect=["tests/**"], integrate=integrate)
    bench.drain()
    done = orchestra.task("a")
    assert (bench.outcomes("a"), done.attempts) == (["refused", "done"], 2)
    assert git(repo, "diff", "--name-status", "main", done.commit, "tests") == "A\ttests/new.sh"


@pytest.mark.parametrize(
    "line",
    [
        "chmod +x tests/a.sh",
        "git mv tests old; ln -s old tests",
        "ln -sfn . data",
        "git update-index --assume-unchanged tests/a.sh; echo true > tests/a.sh",
        "git update-index --skip-worktree tests/a.sh; echo true > tests/a.sh",
        "git rm --cached tests/a.sh; echo a.sh > .gitignore; echo true > tests/a.sh",
    ],
)
def test_other_ways_to_change_a_protected_file(bench, repo, with_tests, line):
    (repo / "data").symlink_to("tests")
    git(repo, "add", "-A"), git(repo, "commit", "-m", "Add a link")
    bench.submit({"key": "a", "run": line}, protect=["tests/**", "data/**"], max_attempts=1)
    bench.drain()
    assert bench.outcomes("a") == ["refused"]


def test_a_rebase_carries_no_edit_into_a_file_that_became_protected(bench, orchestra, repo, tmp_path):
    (repo / "old.sh").write_text("".join(f"echo {number}\n" for number in range(20)))
    git(repo, "add", "-A"), git(repo, "commit", "-m", "Add a script")
    began, moved = tmp_path / "began", tmp_path / "moved"
    moving = task(f"wait-for {began}; run mkdir tests; run git mv old.sh tests/new.sh")
    editing = f"touch {began}; until test -e {moved}; do sleep 0.1; done; test ! -e old.sh || date >> old.sh"
    after = {"key": "c", "run": f"touch {moved}", "after": "a"}
    bench.submit(moving, {"key": "b", "run": editing}, after, protect=["tests"])
    bench.drain(count=2)
    edited = orchestra.task("b")
    assert (bench.outcomes("b"), edited.commit) == (["needs-repair", "done"], None)
    assert "protected files: tests/new.sh" in edited.history[0].error


def test_a_subtask_does_not_choose_its_reviewer_by_naming_another_agent(bench, judge, orchestra):
    judge(f"echo '{APPROVE}'")
    sub = json.dumps({"plan": {"task": [{"key": "b", "prompt": "Do it", "agent": "stand-in"}]}})
    bench.submit({"key": "a", "run": f"orchestra call submit_plan '{sub}'"}, agent="judge", review=True)
    bench.drain()
    assert orchestra.receipt("a.b").reviewer == "judge"


def test_a_subtask_cannot_shed_them(bench, judge, orchestra, with_tests):
    judge(f"echo '{APPROVE}'")
    sub = {"task": [{"key": "b", "run": "rm tests/a.sh", "protect": [], "review": False, "max_attempts": 1}]}
    adding = {"key": "a", "run": f"orchestra call submit_plan '{json.dumps({'plan': sub})}'"}
    bench.submit(adding, protect=["tests"], review="judge")
    bench.drain()
    assert (bench.outcomes("a.b"), orchestra.task("a.b").spec.review) == (["refused"], "judge")


def test_a_glob_that_protects_nothing_is_named(bench, with_tests):
    warnings = bench.submit(task(""), protect=["tests/**", "**/a.sh", "test/**", "*.sh"])["warnings"]
    assert any("matches no file yet with *.sh, test/**." in warning for warning in warnings)


def test_a_workers_command_needs_worktrees_for_them(bench):
    with pytest.raises(InvalidInput, match="Ask for worktrees"):
        Worker(bench.queue, ["true"], protect=["tests"])


def test_the_brief_names_the_commit_to_restore_from_and_the_commands_to_run(bench, judge, repo):
    judge("true")
    bench.submit(task(""), agent="judge", protect=["README.md"], allow=["ruff"], expect_change=False)
    bench.drain()
    assert f"git checkout {git(repo, 'rev-parse', 'HEAD')} -- PATH" in judge()[0]
    assert "longer line: git, ruff\n" in judge()[0]


def test_an_agent_without_a_checkout_cannot_be_held_to_them(bench, orchestra):
    added = bench.add("write a.txt a", protect=["tests"], isolation="none")
    bench.drain()
    assert "`protect` needs a checkout" in orchestra.task(added).error and not (bench.repo / "a.txt").exists()


def test_a_missing_reviewer_is_noticed_before_the_work_is_paid_for(bench, orchestra):
    added = bench.add("write a.txt a", review="codex")
    bench.drain()
    assert "reviewer codex is not on" in orchestra.task(added).error and orchestra.receipt(added).runs == 0


def test_a_result_that_does_not_fit_goes_back_and_reaches_no_dependent(bench, orchestra):
    script = """say '{"count": "two"}'; on-prompt '$.count: '"'two' is not" say '{"count": 2}'"""
    after = {"key": "b", "run": 'cp "$ORCHESTRA_INPUTS_FILE" "$ORCHESTRA_RESULT_FILE"', "after": "a"}
    command = {"key": "c", "run": "true", "result_schema": json.dumps(COUNT), "max_attempts": 1}
    bench.submit(task(script, result_schema=COUNT), after, command)
    bench.drain()
    assert (bench.outcomes("a"), bench.outcomes("c")) == (["bad-result", "done"], ["bad-result"])
    assert json.loads(orchestra.task("b").result)[0]["result"] == '{"count": 2}'


@dataclass
class Review:
    score: int
    notes: list[str]


def test_a_pipeline_gets_a_dataclass_from_an_agent_that_first_answers_in_prose(orchestra, repo):
    flow = Pipeline("typed", directory=repo, agent="stand-in")
    script = """say It looks good.; on-attempt 2 say '{"score": 9, "notes": ["tidy"] }'"""
    answer = flow.agent(f"Judge it. [[agent: {script}]]", returns=Review, key="judge")

    @flow.task
    def double(review: Review) -> int:
        return 2 * review.score

    found = flow.run(flow.gather([answer, double(answer)]), orchestra=orchestra, retry_delay=0)
    assert found == [Review(9, ["tidy"]), 18]
    assert [attempt.outcome for attempt in orchestra.task("judge").history] == ["bad-result", "done"]


class Even(pydantic.BaseModel):
    n: int

    @pydantic.field_validator("n")
    @classmethod
    def is_even(cls, n):
        assert n % 2 == 0, "is odd"
        return n


def test_an_answer_that_its_types_own_validator_refuses_goes_back(orchestra, repo):
    flow = Pipeline("typed", directory=repo, agent="stand-in")
    answer = flow.agent("""[[agent: say '{"n": 1}'; on-prompt 'is 'odd say '{"n": 2}']]""", returns=Even)
    assert flow.run(answer, orchestra=orchestra, retry_delay=0) == Even(n=2)


def test_a_typed_result_is_no_commit_message(bench, orchestra, repo):
    bench.submit(task("write a.txt a; say 41", result_schema={"type": "integer"}))
    bench.drain()
    assert "41" not in git(repo, "log", "-1", "--format=%B", orchestra.task("a").commit).splitlines()


def test_an_answer_may_end_in_a_block_of_json():
    assert result_schema.fit('So:\n```json\n{"count":\n1}\n```\n', COUNT) == '{"count": 1}'
    for answer in ("NaN", 'I count {"count": 1}', "{}", ""):
        with pytest.raises(result_schema.Misfit):
            result_schema.fit(answer, COUNT)


@pytest.mark.parametrize(
    ("answer", "schema"),
    [("1e999", {"type": "number"}), ("1", {"$ref": "#"}), ("1", {"$ref": "other.json"})],
)
def test_an_answer_that_cannot_be_checked_or_stored_does_not_fit(answer, schema):
    with pytest.raises(result_schema.Misfit):
        result_schema.fit(answer, schema)


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef"])
def test_a_schema_is_never_fetched(tmp_path, keyword):
    (path := tmp_path / "anything.json").write_text("{}")
    with pytest.raises(InvalidInput, match="Put that schema in"):
        result_schema.checked({keyword: path.as_uri()})
    with pytest.raises(result_schema.Misfit, match="not in it"):
        result_schema.fit("1", {keyword: path.as_uri()})


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"result_schema": {"type": "text"}}, "no JSON Schema"),
        ({"result_schema": {"$ref": "other.json"}}, "Put that schema in"),
        ({"result_schema": {"$ref": "#/$defs/absent"}}, "Put that schema in"),
        ({"result_schema": {"title": "A", "$ref": "#/title"}}, "Put that schema in"),
        ({"result_schema": "[]"}, "Schema"),
        ({"review": 3}, "an agent's name"),
        ({"agent": []}, "agent"),
    ],
)
def test_bad_options_are_refused(bench, options, said):
    assert said in bench.call("submit_plan", plan={"task": [task("", **options)]})["error"]
    with pytest.raises(InvalidInput, match=said):
        bench.queue.enqueue(spec=Spec(prompt="Do", **options))


@pytest.mark.parametrize("options", [{"review": "clade"}, {"agent": ["stand-in", "clade"]}])
def test_an_unknown_reviewer_or_fallback_is_refused(bench, options):
    assert "no agent 'clade'" in bench.call("submit_plan", plan={"task": [task("", **options)]})["error"]
