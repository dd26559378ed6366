"""When timings are over a limit, and which parts of a graph are worth a repro of their own."""

import pytest

from torch_repro._capture.costly_parts import costly_nodes
from torch_repro._failures.costs import Limit, Measurement, Part, Timing
from torch_repro._store.manifest import Cost

LIMIT = Limit("slow", max_ratio=1.5, floor=1)


@pytest.mark.parametrize(
    ("rounds", "finding"),
    [
        ([(20, 10)] * 9, "over"),
        ([(11, 10)] * 9, "within"),
        ([(0.9, 0.1)] * 9, "within"),  # below the floor
        ([(20, 10)] * 5, "noisy"),  # too few to tell
        ([(20, 10)] * 8 + [(20, 30)], "noisy"),
        ([(20, 10)] * 17 + [(20, 30)], "over"),
        ([(30, 10)] * 50 + [(12, 10)], "noisy"),  # only the longer call was interrupted, almost always
        ([(20, 30)] * 50 + [(20, 10)], "noisy"),
    ],
)
def test_rounds_are_judged_only_when_they_agree(rounds, finding):
    assert LIMIT.finding([(Timing(cost, cost), Timing(eager, eager)) for cost, eager in rounds]) == finding


@pytest.mark.parametrize(
    ("compiled", "eager", "finding"),
    [
        (Timing(100, 8), Timing(10, 10), "noisy"),
        (Timing(100, 20), Timing(10, 5), "over"),
        (Timing(20, 20), Timing(100, 10), "noisy"),
        (Timing(20, 5), Timing(100, 18), "within"),
    ],
)
def test_a_finding_holds_whether_or_not_waiting_threads_held_the_calls_up(compiled, eager, finding):
    assert LIMIT.finding([(compiled, eager)] * 9) == finding


def test_a_repro_that_was_just_over_the_limit_is_well_over_its_own():
    again = Limit.to_see_again("slow", Cost(15, 10, max_ratio=1.5, floor=5))
    assert [again.is_exceeded(compiled, 10) for compiled in (13, 12)] == [True, False]


def faster_overall(*parts):
    return Measurement(
        "slow", "within", 50, 100, tuple(Part("kernel", (name,), *costs) for name, *costs in parts)
    )


def test_a_slow_kernel_is_found_in_a_graph_that_is_faster_overall():
    assert costly_nodes(faster_overall(("a", 10, 1), ("b", 22, 20), ("c", 0.5, 0.1)), LIMIT) == [{"a"}]


def test_kernels_below_the_floor_count_together_and_those_without_a_baseline_never():
    assert costly_nodes(faster_overall(("a", 0.7, 0.1), ("b", 0.7, 0.1), ("c", 9, 0)), LIMIT) == [{"a", "b"}]
    assert costly_nodes(faster_overall(("a", 0.7, 0.1), ("c", 9, 0)), LIMIT) == []


def test_the_worst_parts_hold_most_of_the_loss():
    measured = faster_overall(("a", 7, 1), ("b", 4, 1), ("c", 2, 1), ("d", 1, 50))
    assert [part.nodes for part in measured.worst_parts] == [("a",), ("b",)]
