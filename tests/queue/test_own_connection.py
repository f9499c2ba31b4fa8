"""An enqueue in the user's own transaction."""

import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session

from orchestra import InvalidInput, NewTask, NotFound

ADD_ORDER = text("INSERT INTO orders VALUES (1)")


@pytest.fixture
def theirs(queue, orchestra, engine):
    address = orchestra.home.database
    url = f"sqlite:///{address}" if engine == "sqlite" else address.replace("://", "+psycopg://")
    made = create_engine(url)
    with made.begin() as connection:
        connection.execute(text("CREATE TABLE orders (id integer)"))
    yield made
    made.dispose()


def orders(theirs):
    with theirs.connect() as connection:
        return connection.scalar(text("SELECT count(*) FROM orders"))


@pytest.mark.parametrize("connect", [lambda made: made.connect(), Session], ids=["connection", "session"])
def test_the_task_commits_or_rolls_back_with_their_rows(queue, orchestra, theirs, connect):
    with connect(theirs) as connection:
        queue.enqueue("first statement", connection=connection)
        connection.execute(ADD_ORDER)
        connection.rollback()
        connection.execute(ADD_ORDER)
        queue.enqueue("second statement", connection=connection)
        connection.rollback()
        assert (orders(theirs), queue.tasks(), orchestra.events()) == (0, [], [])

        connection.execute(ADD_ORDER)
        parent = queue.enqueue("kept", dedupe_key="k", goal="g", connection=connection)
        assert queue.enqueue(dedupe_key="k", connection=connection).deduplicated
        with pytest.raises(NotFound):
            queue.enqueue_many([NewTask(), NewTask(depends_on=["nothing"])], connection=connection)
        child = queue.enqueue(depends_on=[parent], connection=connection)
        assert queue.tasks() == []
        connection.commit()
    assert (orders(theirs), queue.tasks()) == (1, [parent, child])
    assert [event.task_id for event in orchestra.events()] == [parent.id, child.id]
    queue.claim("w")[0].ack()
    assert queue.claim("w")[0].task.id == child.id


def test_what_is_not_a_connection_to_this_database_is_refused(queue, theirs, tmp_path):
    with pytest.raises(InvalidInput, match="Connection or Session, not Engine"):
        queue.enqueue(connection=theirs)
    other = create_engine(f"sqlite:///{tmp_path}/other.db")
    with other.connect() as connection, pytest.raises(InvalidInput, match="to the queue's database"):
        queue.enqueue(connection=connection)
    other.dispose()
