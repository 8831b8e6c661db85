"""Module.state_dict and Module.load_state_dict."""

import pytest

import oneflow as flow
from oneflow import nn
from twins import assert_same, twin_modules


def net(nn):
    return nn.Sequential(nn.Linear(2, 3), nn.Sequential(nn.BatchNorm1d(3)))


def test_entries_and_metadata_match_pytorch():
    ours, theirs = (module.state_dict(prefix="m.") for module in twin_modules(net))
    assert_same(ours, theirs)
    assert ours._metadata == theirs._metadata


def test_entries_are_detached_views_unless_keep_vars():
    module = net(nn)
    module.state_dict()["0.bias"].fill_(4)
    assert module[0].bias.tolist() == [4, 4, 4]
    assert module.state_dict(keep_vars=True)["0.bias"] is module[0].bias


def test_stray_keys_match_pytorch():
    def load(module):
        state = module.state_dict()
        del state["0.bias"], state["1.0.num_batches_tracked"]
        state.update({"x": 1, "0.weight.y": 2, "1.0.z": 3, "1.1.weight": 4, "1": 5})
        return module.load_state_dict(state, strict=False)

    ours, theirs = map(load, twin_modules(net))
    assert ours == theirs
    assert repr(ours) == repr(theirs)


def test_one_error_lists_every_problem():
    state = net(nn).state_dict()
    del state["1.0.bias"]
    state.update({"0.weight": flow.ones(3, 5), "0.bias": "text", "extra": 0})
    with pytest.raises(RuntimeError) as caught:
        net(nn).load_state_dict(state)
    for part in ('Missing key(s) in state_dict: "1.0.bias"', '"extra"', "[3, 5]", "a str"):
        assert part in str(caught.value)
    with pytest.raises(RuntimeError, match=r"size mismatch for 0\.weight"):
        net(nn).load_state_dict(state, strict=False)


def test_loading_copies_and_assign_adopts(device):
    source, module = net(nn).to(device, flow.float64), net(nn)
    state, weight = source.state_dict(), module[0].weight
    module.load_state_dict(state)
    assert module[0].weight is weight
    assert weight.tolist() == source[0].weight.float().tolist()

    weight.requires_grad_(False)
    module.load_state_dict(state, assign=True)
    state["0.weight"].fill_(2)
    assert module[0].weight.sum().item() == 12
    assert (module[0].weight.requires_grad, module[0].bias.requires_grad) == (False, True)
    assert module[1][0].running_mean is state["1.0.running_mean"]
    assert "assign_to_params_buffers" not in state._metadata["0"]


def test_batch_norm_state_from_before_the_batch_counter_loads():
    module = nn.BatchNorm1d(2)
    state = {k: v for k, v in module.state_dict().items() if k != "num_batches_tracked"}
    assert module.load_state_dict(state) == ([], [])


def test_extra_state_round_trips():
    class Counter(nn.Module):
        count = 0

        def get_extra_state(self):
            return {"count": self.count}

        def set_extra_state(self, state):
            self.count = state["count"]

    source, target = nn.Sequential(Counter()), nn.Sequential(Counter())
    source[0].count = 9
    assert source.state_dict() == {"0._extra_state": {"count": 9}}
    target.load_state_dict(source.state_dict())
    assert target[0].count == 9
