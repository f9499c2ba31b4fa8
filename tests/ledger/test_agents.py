from orchestra import Spec

from support import git


def test_a_prompt_runs_in_a_worktree_and_leaves_a_receipt(engine, bench, orchestra, repo):
    script = "write a.txt hi; write tests/test_a.py pass; ask rm -rf x; cost 0.25; say Added a."
    first = bench.add(script, check="test -f a.txt")
    gate = bench.queue.enqueue(spec=Spec(approval="Ship it?"), depends_on=[first])
    last = bench.add("write b.txt hi; cost unknown", after=[gate])
    bench.drain()
    assert (bench.standing(gate), bench.queue.claim("anyone")) == (("approval", 0), [])
    orchestra.approve(gate)
    bench.drain()

    receipt, done = orchestra.receipt(first), orchestra.task(first)
    assert (receipt.commit, receipt.files, receipt.insertions) == (done.commit, 2, 2)
    assert (receipt.verified, receipt.cost_usd, receipt.tokens) == (True, 0.25, 1050)
    assert (receipt.denied, receipt.edited_tests) == (("Bash rm -rf x",), ("tests/test_a.py",))
    assert done.result == "Added a." and done.history[0].conversation_id
    receipt = orchestra.receipt(last)
    assert (receipt.verified, receipt.cost_usd, receipt.unpriced_runs) == (False, None, 1)
    assert git(repo, "show", f"{receipt.commit}:a.txt") == "hi"
    assert git(repo, "status", "--porcelain") == ""
