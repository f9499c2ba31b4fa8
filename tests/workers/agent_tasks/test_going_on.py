from orchestra.queue import graph
from orchestra.workers.git.run_folder import RunFolder


def test_an_ack_elsewhere_cannot_come_between_the_parts_of_can_go_on(orchestra):
    parent = orchestra.queue("other").enqueue()
    orchestra.queue("q").enqueue(depends_on=[parent])
    statements = []

    def ask(tx):
        rows = tx.rows
        tx.rows = lambda statement, **values: statements.append(statement) or rows(statement, **values)
        return graph.can_go_on(tx, "q")

    assert orchestra.database.read(ask) and len(statements) == 1


def test_gc_clears_the_scratch_tree_of_a_killed_landing(bench, home):
    folder = RunFolder.create(home.folder("scratch"), "0123abcd", 1)
    folder.unlock()
    assert bench.call("collect_garbage")["ok"] and not folder.path.exists()
