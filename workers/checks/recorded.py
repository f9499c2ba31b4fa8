"""The options that an attempt ran with, for the later steps that must use the same.

A worker's variables may be secrets, so they are kept in a private file in the home and never in a row.
"""

import json
from dataclasses import replace
from pathlib import Path

from orchestra.home import Home, write_private
from orchestra.options import Spec
from orchestra.queue import history
from orchestra.queue.task import Task
from orchestra.store.database import Database

FOLDER = "environments"


def record(database: Database, home: Home, task: Task, spec: Spec) -> None:
    own = task.spec or Spec()
    if (spec.env or {}) != (own.env or {}):
        home.folder(FOLDER)
        write_private(_file(home, task), json.dumps(spec.env or {}, default=dict))
    # The task's row has the long texts already.
    options, own = (replace(one, env=None, prompt=None, context=None, feedback=None) for one in (spec, own))
    if options != own:
        database.write(history.note, task.seq, task.claims, options=options.to_json())


def options_of(home: Home, task: Task) -> Spec:
    """Those of its last attempt. The task must have its history."""
    own, last = task.spec or Spec(), task.history[-1] if task.history else None
    spec = replace(last.options, env=own.env, prompt=own.prompt) if last and last.options else own
    # An attempt from before options were recorded knows only its check.
    spec = replace(spec, check=spec.check or (last.passed_check if last else None))
    try:
        return replace(spec, env=json.loads(_file(home, task).read_bytes()))
    except FileNotFoundError:
        return spec


def _file(home: Home, task: Task) -> Path:
    return home.path / FOLDER / task.id
