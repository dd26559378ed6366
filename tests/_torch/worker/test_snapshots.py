import torch

from torch_repro._torch.worker.source.snapshots import differences, snapshot


def test_a_half_made_object_does_not_hide_what_is_beside_it():
    eager, compiled = (snapshot([torch.nn.Linear.__new__(torch.nn.Linear), count], {}) for count in (1, 2))
    assert list(differences(eager, compiled, "state", half=False)) == [("state[1]", "1", "2")]
