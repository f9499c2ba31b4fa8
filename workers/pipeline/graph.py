"""From steps to tasks. A step's key comes from what it is, so that a later run finds its result again."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from orchestra.errors import InvalidInput
from orchestra.queue.task import Task
from orchestra.workers.pipeline.steps import Call, FanOut, Gather, Planned, Step, branch

# In stored arguments, {REFERENCE: key} stands for that task's result.
REFERENCE = "$orchestra.step"


@dataclass(frozen=True, slots=True)
class Node:
    """A step that is a task."""

    key: str
    step: Step[Any]
    after: list[str]
    payload: str


@dataclass(frozen=True, slots=True)
class _Result:
    """How other steps get a step's result: what stands for it in JSON, and the tasks to wait for."""

    reference: Any
    keys: list[str]


class Graph:
    """The steps that one run needs. Those behind a fan-out become tasks only once its list is known."""

    def __init__(self, targets: Iterable[Step[Any]]) -> None:
        self.nodes: dict[str, Node] = {}
        self._keys: dict[Step[Any], str] = {}
        self._results: dict[Step[Any], _Result] = {}
        self._branches: dict[Step[Any], list[Step[Any]]] = {}
        self._seen: set[Step[Any]] = set()
        self._pending: list[Step[Any]] = []
        self._repeats: Counter[str] = Counter()
        self._discover(targets)

    def grow(self) -> list[Node]:
        """The tasks that can be named now and could not before, each after its dependencies."""
        known, pending = len(self.nodes), -1
        while len(self._pending) != pending:
            pending = len(self._pending)
            self._pending = [step for step in self._pending if not self._resolve(step)]
        return list(self.nodes.values())[known:]

    def unopened(self) -> list[Node]:
        fans = (node for node in self.nodes.values() if isinstance(node.step, FanOut))
        return [node for node in fans if node.step not in self._branches]

    def open(self, fan: FanOut, stored: Mapping[str, str]) -> int:
        """Make a fan-out's steps from its list, and say how many there are."""
        if fan not in self._branches:
            items = self.value(fan.parents[0], stored)
            if not isinstance(items, list | tuple):
                raise InvalidInput(
                    f"{fan.name} needs a list, and {fan.parents[0].name} gives {type(items).__name__}."
                )
            steps = [_made_in_branch(fan, index, item) for index, item in enumerate(items)]
            self._branches[fan] = steps
            self._discover(steps)
        return len(self._branches[fan])

    def value(self, step: Step[Any], stored: Mapping[str, str]) -> Any:
        """A step's typed result, from the results of tasks by key."""
        if isinstance(step, Gather | FanOut):
            return [self.value(one, stored) for one in self._branches.get(step, step.parents)]
        text = stored[self._keys[step]]
        if isinstance(step, Planned):
            return step.result(text)
        return step.function.result(text) if isinstance(step, Call) else text

    def validate(self, task: Task, result: str) -> None:
        """A type's own validators may ask for more than its schema says."""
        if (node := self.nodes.get(task.name)) and isinstance(node.step, Planned):
            node.step.validate(result)

    def _discover(self, steps: Iterable[Step[Any]]) -> None:
        stack = list(steps)
        while stack:
            if (step := stack.pop()) not in self._seen:
                self._seen.add(step)
                self._pending.append(step)
                stack += step.parents
        self._pending.sort(key=lambda step: step.serial)

    def _resolve(self, step: Step[Any]) -> bool:
        if not all(parent in self._results for parent in step.parents):
            return False
        if isinstance(step, Gather):
            self._results[step] = self._joined(step.parents)
            return True
        key = self._keys.get(step) or self._add_node(step)
        if not isinstance(step, FanOut):
            self._results[step] = _Result({REFERENCE: key}, [key])
        elif step in self._branches and all(one in self._results for one in self._branches[step]):
            joined = self._joined(self._branches[step])
            self._results[step] = _Result(joined.reference, [key, *joined.keys])
        return step in self._results

    def _joined(self, steps: list[Step[Any]]) -> _Result:
        results = [self._results[step] for step in steps]
        keys = dict.fromkeys(key for result in results for key in result.keys)
        return _Result([result.reference for result in results], list(keys))

    def _add_node(self, step: Step[Any]) -> str:
        after = self._joined(step.parents).keys
        place = None
        if step.branch and step.branch[0] in self._keys:
            after, place = [*after, self._keys[step.branch[0]]], step.branch[1]
        payload = ""
        if isinstance(step, Call):
            call = {"function": step.name, "arguments": step.arguments}
            payload = json.dumps(call, default=lambda one: self._results[one].reference)
        fields = step.fields if isinstance(step, Planned) else {}
        key = str(fields.get("key") or self._derived_key(step.name, [payload, fields, after, place]))
        if key in self.nodes:
            raise InvalidInput(f"Two steps have the key {key!r}. Give each its own.")
        self._keys[step] = key
        self.nodes[key] = Node(key, step, after, payload)
        return key

    def _derived_key(self, name: str, content: object) -> str:
        digest = hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()
        key = f"{name}-{digest[:12]}"
        # Asking three agents the same thing means three answers.
        self._repeats[key] += 1
        return key if self._repeats[key] == 1 else f"{key}-{self._repeats[key]}"


def _made_in_branch(fan: FanOut, index: int, item: Any) -> Step[Any]:
    token = branch.set((fan, index))
    try:
        step = fan.make(item)
    finally:
        branch.reset(token)
    if not isinstance(step, Step):
        raise InvalidInput(f"The function given to flow.each must return a step, not {step!r}.")
    return step
