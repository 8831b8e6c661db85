"""SyncBatchNorm in one process. rank_cases/sync_batchnorm.py has the tests on several ranks."""

import torch

from oneflow import nn
from twins import assert_same, to_flow, twin_modules


def test_outside_a_job_it_is_ordinary_batch_norm(device):
    ours, theirs = twin_modules(lambda nn: nn.SyncBatchNorm(3), device)
    input = torch.randn(4, 3, 2, dtype=torch.float64)

    assert_same(ours(to_flow(input, device)), theirs(input), 1e-10)
    assert_same(ours.state_dict(), theirs.state_dict(), 1e-10)


def test_conversion_keeps_tensors_settings_and_sharing():
    shared = nn.BatchNorm2d(3, eps=0.5, momentum=None).eval().requires_grad_(False)
    bare = nn.BatchNorm1d(2, affine=False, track_running_stats=False)
    model = nn.Sequential(shared, nn.ReLU(), nn.Sequential(shared, bare))
    before = model.state_dict(keep_vars=True)

    assert nn.SyncBatchNorm.convert_sync_batchnorm(model) is model

    assert [type(layer) for layer in (model[0], *model[2])] == [nn.SyncBatchNorm] * 3
    assert model[0] is model[2][0]
    assert (model[0].eps, model[0].momentum, model[0].training) == (0.5, None, False)
    assert not model[0].weight.requires_grad
    after = model.state_dict(keep_vars=True)
    assert list(after) == list(before)
    assert all(after[name] is before[name] for name in before)


def test_conversion_of_a_single_layer_returns_its_replacement():
    assert type(nn.SyncBatchNorm.convert_sync_batchnorm(nn.BatchNorm3d(2))) is nn.SyncBatchNorm
