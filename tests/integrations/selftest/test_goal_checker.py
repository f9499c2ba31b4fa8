"""The counters of goals fire on spoiled evidence and on a broken merge queue, and not on a sound one."""

import contextlib
import os
from dataclasses import replace
from unittest import mock

import pytest

from orchestra.integrations.selftest import goal_workload
from orchestra.integrations.selftest.goal_checker import GoalEvidence, Mark, check_goals
from orchestra.integrations.selftest.scratch import Entry, Scratch
from orchestra.queue import branches, merge_queue
from orchestra.workers.checks.checker import Checker
from orchestra.workers.integrate import replay
from orchestra.workers.integrate.merge import Merger


@pytest.fixture
def scratch(tmp_path):
    scratch = Scratch.create(tmp_path)
    goal_workload.prepare(scratch)
    with mock.patch.dict(os.environ), contextlib.chdir(tmp_path):
        scratch.enter()
        yield scratch


@pytest.fixture
def owner(scratch):
    with contextlib.closing(goal_workload.Owner(scratch)) as owner:
        yield owner


def fired(scratch):
    goal_workload.finish_goals(scratch)
    return {name: found for name, found in check_goals(GoalEvidence.gather(scratch)).items() if found}


def test_every_kind_of_damage_is_found(scratch, owner):
    plan = {"g-0-list": [], "g-1-log": ["g-0-list"], "g-2-seat": [], "g-3-red": [], "g-4-fail": []}
    owner.submit(plan, agents=["g-0-list", "g-2-seat"])
    owner.submit({"h-0-seat": [], "h-1-idle": ["h-0-seat"]})
    goal_workload.commit_to_main(scratch)
    owner.work(slots=1)
    goal_workload.commit_to_main(scratch, ["list"], amend=True)
    assert fired(scratch) == {}
    good = GoalEvidence.gather(scratch)
    # For a conflict with the user, for its dependency's, and for the number that the other goal took.
    sent_back = {good.by_id[event.task_id].name for event in good.events if event.type == "reopened"}
    assert {"g-0-list", "g-1-log"} < sent_back and len(sent_back) == 3

    main, first = good.refs["refs/heads/main"], good.by_key["g-0-list"]
    accepted = next(tip for tip in good.tips if tip.previous and "g-1-log" in tip.accepted).commit
    replayed = next(tip for tip in good.tips if tip.commit != tip.base and not tip.previous).commit
    ack = next(
        event for event in reversed(good.events) if event.type == "acked" and event.task_id == first.id
    )
    [claim, *_] = (one for one in good.events if one.type == "claimed" and one.task_id != first.id)
    early = replace(claim, task_id=good.by_key["g-1-log"].id)
    [token] = {mark.token for mark in good.main.marks if mark.key == "g-1-log"}

    def with_commit(commit, **changes):
        return {"commits": {**good.commits, commit: good.commits[commit]._replace(**changes)}}

    def without_marks(commit, word):
        return with_commit(commit, marks=[one for one in good.commits[commit].marks if word not in one.key])

    def with_mark(commit, file, key):
        return with_commit(commit, marks=[*good.commits[commit].marks, Mark(file, key, token)])

    def without_entries(kind, name=""):
        return {"journal": [one for one in good.journal if not (one.kind == kind and name in one.name)]}

    def with_task(key, **changes):
        return {"tasks": [replace(task, **changes) if task.name == key else task for task in good.tasks]}

    def after_reopening(event):
        at = next(
            at for at, one in enumerate(good.events) if one.type == "reopened" and one.task_id == first.id
        )
        return {"events": [*good.events[: at + 1], event, *good.events[at + 1 :]]}

    damages = {
        "changesLost": [
            without_marks(main, "g-1-log"),
            without_marks(main, "user-1"),
            without_marks(accepted, "g-0-list"),
            without_marks(accepted, "user-0"),
            without_marks(replayed, "-seat"),
            with_commit(accepted, parent=main),
            without_entries("landed"),
        ],
        "changesDoubled": [
            with_mark(main, "log", "g-1-log"),
            with_mark(main, "g-3-red", "g-3-red"),
            with_mark(main, "user-0", "user-0"),
            with_mark(accepted, "list", "g-0-list"),
            with_mark(replayed, "user-0", "user-0"),
            {"trailers": [*good.trailers, first.id]},
        ],
        "changesUnchecked": [
            without_entries("passed", good.commits[accepted].tree),
            without_entries("passed", good.main.tree),
            with_commit(accepted, tree="0" * 40),
        ],
        "tasksLost": [
            {
                "journal": [
                    *good.journal,
                    Entry("submitting", "x", 1, ("x-0-own",)),
                    Entry("submitted", "x", 1),
                ]
            },
            {"tasks": good.tasks[1:]},
            with_task("g-1-log", state=first.state.DEAD),
            with_task("g-3-red", state=first.state.DONE),
        ],
        "completedTwice": [
            {"events": [*good.events, ack]},
            {"events": [event for event in good.events if event.type != "reopened"]},
            with_task("g-0-list", history=[*first.history, first.history[-1]]),
        ],
        "staleWritesAccepted": [without_entries("ended", "g-1-log"), {"events": [*good.events, ack]}],
        "startedEarly": [{"events": [early, *good.events]}, after_reopening(early)],
        "startedWithoutCode": [
            {"journal": [one._replace(rest=()) if one.kind == "began" else one for one in good.journal]}
        ],
        "workGone": [{"refs": {ref: one for ref, one in good.refs.items() if not ref.endswith("/saved")}}],
    }
    assert damages.keys() == check_goals(good).keys()
    for counter, kinds in damages.items():
        for number, damage in enumerate(kinds):
            assert check_goals(replace(good, **damage))[counter], (counter, number)


@pytest.mark.parametrize("compares", [True, False])
def test_it_catches_an_ack_that_does_not_compare_the_tip(scratch, owner, monkeypatch, compares):
    has_turn, accept = Merger._wait_for_turn, merge_queue.accept

    def replayed_just_after_its_turn(merger, *commits):
        answer = has_turn(merger, *commits)
        if not scratch.journal.count("committed"):
            goal_workload.commit_to_main(scratch)
            merger.branch.follow()
        return answer

    def accept_on_any_tip(tx, task, lease, _parent, *rest):
        return accept(tx, task, lease, branches.require(tx, task.goal_id).tip, *rest)

    monkeypatch.setattr(Merger, "_wait_for_turn", replayed_just_after_its_turn)
    if not compares:
        monkeypatch.setattr(merge_queue, "accept", accept_on_any_tip)
    owner.submit({"g-0-log": []})
    found = fired(scratch)
    assert found == {} if compares else "lacks the change of user-0" in found["changesLost"][0]


def test_it_catches_a_pass_that_is_taken_for_another_trees(scratch, owner, monkeypatch):
    monkeypatch.setattr(Checker, "digest", lambda *_: "the same for all")
    owner.submit({"g-0-list": [], "g-1-own": ["g-0-list"]})
    owner.work(slots=1)
    # Both go back, and the second rejoins with the work that it has.
    goal_workload.commit_to_main(scratch, ["list"])
    assert fired(scratch).keys() == {"changesUnchecked"}


def test_it_catches_a_landing_that_forgets_what_has_landed(scratch, owner, monkeypatch):
    monkeypatch.setattr(replay, "landed", lambda *_: set())
    owner.submit({"g-0-list": []})
    owner.work(slots=1)
    goal_workload.commit_to_main(scratch)
    # As if the owner was killed just after main had moved.
    killed = mock.patch("orchestra.workers.integrate.land._Landing._tidy", side_effect=KeyboardInterrupt)
    with killed, pytest.raises(KeyboardInterrupt):
        owner.advance(*owner.open_goals())
    goal_workload.commit_to_main(scratch, ["list"])
    assert "main has the change of g-0-list to list too often" in " ".join(fired(scratch)["changesDoubled"])
