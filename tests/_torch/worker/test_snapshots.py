import torch

from torch_repro._torch.worker.source.snapshots import differences, snapshot


def test_a_half_made_object_does_not_hide_what_is_beside_it():
    eager, compiled = (snapshot([torch.nn.Linear.__new__(torch.nn.Linear), count], {}) for count in (1, 2))
    assert list(differences(eager, compiled, "state", half=False)) == [("state[1]", "1", "2")]


def test_dynamo_may_make_an_optimizer_capturable_but_change_no_other_option():
    eager, compiled = (
        snapshot(torch.optim.Adam([torch.ones(2)], lr=lr, capturable=capturable).param_groups, {})
        for lr, capturable in [(0.5, False), (0.25, True)]
    )
    assert [item.path for item in differences(eager, compiled, "groups", half=False)] == ["groups[0]['lr']"]
    eager, compiled = (snapshot({"capturable": value}, {}) for value in (False, True))
    assert list(differences(eager, compiled, "own", half=False))
