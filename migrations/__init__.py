"""Alembic migrations, named `NNNN_topic.py`. They only add, and one that was released never changes.

One that older releases cannot write to must raise `oldest_writer` in `orchestra_store`.
"""

from pathlib import Path

FOLDER = Path(__file__).parent
REVISIONS = sorted(path.name[:4] for path in FOLDER.glob("versions/[0-9][0-9][0-9][0-9]_*.py"))
HEAD = REVISIONS[-1]
