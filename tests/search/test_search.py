"""The search on a domain that has nothing to do with graphs: a case is a tuple of numbers."""

import pytest

from support.stand_in import BUG, Answered
from torch_repro._errors import CannotJudge
from torch_repro._failures.verdict import Observation
from torch_repro._search.domain import Domain, SearchStopped
from torch_repro._search.journal import Journal
from torch_repro._search.passes import PassCannotRun, Proposal, chunks, propose
from torch_repro._search.problem import ReductionProblem
from torch_repro._search.search import Search


def remove_chunks(numbers):
    for chunk in chunks(numbers):
        yield Proposal(frozenset(chunk), tuple(number for number in numbers if number not in chunk))


def halve(numbers):
    for number in numbers:
        yield propose(number, tuple(other // 2 if other == number else other for other in numbers))


def double(numbers):
    yield propose("double", numbers * 2)


def give_up(numbers):
    raise PassCannotRun


class Rule:
    """An oracle that gives what `rule` does: an observation, or whether the case has the bug."""

    def __init__(self, rule, width=1):
        self.rule, self.width, self.asked = rule, width, []

    def ask(self, numbers):
        self.asked.append(numbers)
        seen = self.rule(numbers)
        return Answered(
            seen
            if isinstance(seen, Observation)
            else Observation("failed", BUG)
            if seen
            else Observation("passed")
        )


def search_with(oracle, passes=(remove_chunks, halve), **options):
    domain = Domain(oracle, lambda numbers: (len(numbers), sum(numbers)), bool, repr, tuple, (), passes)
    problem = ReductionProblem(domain, **options)
    return problem, Search(problem, tuple(range(1, 65)), BUG, lambda case, how: None)


def seven_and_a_large_number(numbers):
    return 7 in numbers and max(numbers) >= 16


def test_it_ends_on_the_simplest_case_whatever_the_number_of_workers():
    results = set()
    for width in (1, 2, 8):
        problem, search = search_with(Rule(seven_and_a_large_number, width))
        search.reduce()
        results.add((search.best, problem.queries))
    ((best, queries),) = results
    assert best == (7, 16)
    assert queries < 40


def test_known_answers_behind_an_awaited_replay_leave_no_worker_idle():
    oracle = Rule(lambda numbers: False, width=2)
    problem, _ = search_with(oracle)
    cases = [(number,) for number in range(20)]
    for case in cases[1:10]:
        problem.verdict(case, BUG)
    oracle.asked.clear()
    next(problem.verdicts(cases, tuple, BUG))
    assert oracle.asked == [(0,), (10,), (11,)]
    # A search that resumes from its journal starts nothing that it may never need.
    oracle.asked.clear()
    next(problem.verdicts(cases, tuple, BUG))
    assert oracle.asked == []


def test_what_is_invalid_or_not_simpler_is_never_replayed_and_a_pass_may_give_up():
    oracle = Rule(lambda numbers: True)
    _, search = search_with(oracle, (double, give_up, remove_chunks))
    search.reduce()
    assert search.best == (64,)
    assert all(0 < len(numbers) < 64 for numbers in oracle.asked)


def test_a_stopped_search_goes_on_from_its_journal_without_a_second_replay():
    whole, expected = search_with(Rule(seven_and_a_large_number))
    expected.reduce()
    journal, oracle, trials = Journal(), Rule(seven_and_a_large_number), []
    _, search = search_with(oracle, journal=journal, max_queries=5)
    with pytest.raises(SearchStopped):
        search.reduce()
    problem, search = search_with(oracle, journal=journal, on_trial=lambda: trials.append(None))
    search.reduce()
    assert search.history == expected.history
    assert (len(trials), problem.new_queries) == (whole.queries, whole.queries - 5)


def test_a_broken_machine_is_tried_again_and_never_read_as_a_pass():
    broken = Observation("broken", detail="The disk is full.")
    faults = [broken, broken]
    _, search = search_with(
        Rule(lambda numbers: faults.pop() if faults else seven_and_a_large_number(numbers))
    )
    search.reduce()
    assert search.best == (7, 16)
    with pytest.raises(CannotJudge, match="disk is full"):
        search_with(Rule(lambda numbers: broken))[1].reduce()
