"""For mypy, not for running. Under --strict, each `type: ignore` is a mistake that it must find."""

from typing import assert_type

from orchestra import AsyncOrchestra, Task
from orchestra.workers import Pipeline, Step

flow = Pipeline("hello")


@flow.task
def length(word: str) -> int:
    return len(word)


@flow.task(max_attempts=2)
async def total(sizes: list[int], start: int = 0) -> int:
    return sum(sizes, start)


@flow.task
async def split(text: str) -> list[str]:
    return text.split()


assert_type(flow.run(total(length.map(["hello", "world"])), jobs=4), int)
assert_type(length.map(split(flow.shell("ls"))), Step[list[int]])
assert_type(total([1], length("a")), Step[int])
assert_type(total(flow.gather([length("a")]), 1), Step[int])
assert_type(total([length("a").value], start=length("b").value), Step[int])
assert_type(flow.each(split("a b"), lambda word: flow.agent(word.upper())), Step[list[str]])
length(3)  # type: ignore
length(length("a"))  # type: ignore
total(split("a"))  # type: ignore
total([1], split("a"))  # type: ignore
length.map([1])  # type: ignore
length.map(length.map(["a"]))  # type: ignore
flow.agent("a", chek="b")  # type: ignore


async def main() -> None:
    async with AsyncOrchestra.open() as orchestra:
        assert_type(await orchestra.queue("q").enqueue("a", priority=1), Task)
        await orchestra.queue("q").enqueue(1)  # type: ignore


assert_type(flow.run(flow.agent("Count", returns=list[int])), list[int])
