"""The GPU's attention kernels, for any length and mask, against PyTorch's float64."""

import math
import os

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import oneflow as flow
from oneflow.nn.functional import scaled_dot_product_attention as attend
from twins import as_array, to_flow

pytestmark = pytest.mark.cuda

# Of the largest value. A 16-bit result and the weights behind it are each rounded once.
TOLERANCES = {torch.float32: 3e-6, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
    flow.manual_seed(0)


def heads(batch, count, length, size, dtype):
    return torch.randn(batch, count, length, size).to(dtype).requires_grad_()


def as_projected(tensor):
    """On the GPU, with the heads inside the positions."""
    return to_flow(tensor.transpose(1, 2), "cuda").transpose(1, 2)


def compare(query, key, value, mask=None, slack=1, **options):
    ours = [as_projected(x) for x in (query, key, value)]
    exact = [x.detach().double().requires_grad_() for x in (query, key, value)]
    our_mask = None if mask is None else to_flow(mask, "cuda")
    actual = attend(*ours, our_mask, **options)
    if mask is not None and mask.is_floating_point():
        mask = mask.double()
    with sdpa_kernel(SDPBackend.MATH):
        expected = torch.nn.functional.scaled_dot_product_attention(*exact, mask, **options)
    seed = torch.randn(expected.shape).to(query.dtype)
    if mask is not None and mask.requires_grad:
        assert actual.grad_fn.name() in ("TiledAttentionBackward0", "CloneBackward0")
        ours, exact = [*ours, our_mask], [*exact, mask]
    results = [actual, *flow.autograd.grad(actual, ours, to_flow(seed, "cuda"))]
    references = [expected, *torch.autograd.grad(expected, exact, seed.double())]
    names = ("result", "query", "key", "value", "mask")[: len(results)]
    for name, result, reference in zip(names, results, references, strict=True):
        error = abs(as_array(result) - as_array(reference)).max()
        largest = max(reference.abs().max().item(), 1)
        assert error <= slack * TOLERANCES[query.dtype] * largest, (name, error, largest)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("queries, keys", [(1, 1), (1, 2100), (5, 700), (77, 50), (197, 197)])
@pytest.mark.parametrize(
    "dtype, size, value_size",
    [
        (torch.bfloat16, 64, 64),
        (torch.float16, 128, 104),
        (torch.bfloat16, 256, 256),
        (torch.float16, 7, 21),
        (torch.float32, 64, 40),
    ],
)
def test_any_lengths_with_grouped_heads(dtype, size, value_size, queries, keys, causal):
    query, key = heads(2, 6, queries, size, dtype), heads(2, 2, keys, size, dtype)
    compare(query, key, heads(2, 2, keys, value_size, dtype), is_causal=causal, enable_gqa=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("queries, keys", [(1, 1100), (70, 144), (131, 67)])
@pytest.mark.parametrize("varies", ["bhqk", "bk", "qk", "hk", "bq"])
@pytest.mark.parametrize("kind", ["bool", "additive"])
def test_any_mask(kind, varies, queries, keys, dtype):
    sizes = dict(zip("bhqk", (2, 4, queries, keys), strict=True))
    seen = torch.rand([size if axis in varies else 1 for axis, size in sizes.items()]) < 0.6
    # Whole tiles are masked, and some rows see no key.
    seen[0, 0, :, : keys * 3 // 4] = seen[-1, -1, 0] = False
    mask = seen if kind == "bool" else torch.randn(seen.shape).masked_fill(~seen, -math.inf)
    key, value = (heads(2, 2, keys, 64, dtype) for _ in range(2))
    compare(heads(2, 4, queries, 64, dtype), key, value, mask, enable_gqa=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("queries, keys", [(1, 300), (131, 67)])
@pytest.mark.parametrize("varies", ["bhqk", "hqk", "bk"])
def test_a_learned_mask_gets_its_gradient(varies, queries, keys, dtype):
    sizes = dict(zip("bhqk", (2, 4, queries, keys), strict=True))
    mask = torch.randn([size if axis in varies else 1 for axis, size in sizes.items()])
    mask[..., 5:9] = -math.inf
    key, value = (heads(2, 2, keys, 64, dtype) for _ in range(2))
    query = heads(2, 4, queries, 64, dtype)
    compare(query, key, value, mask.to(dtype).requires_grad_(), enable_gqa=True)


@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"dropout_p": 0.3}])
def test_only_the_mask_learns_and_is_differentiable_twice(options):
    query, key, value, seed = flow.randn(4, 2, 3, 2, 150, 16, device="cuda")
    mask = flow.randn(150, 150, 1, 3, device="cuda", requires_grad=True).permute(3, 2, 0, 1)
    result = attend(query, key, value, mask, **options)
    (tiled,) = flow.autograd.grad(result, mask, seed, retain_graph=True)
    (composed,) = flow.autograd.grad(result, mask, seed, create_graph=True)
    flow.testing.assert_close(tiled, composed)
    if not options:
        plain = (query @ key.mT / 4 + mask).softmax(-1) @ value
        (expected,) = flow.autograd.grad(plain, mask, seed, create_graph=True)
        seconds = (flow.autograd.grad(x.square().sum(), mask) for x in (composed, expected))
        flow.testing.assert_close(*seconds, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("batch, length", [(1, 64), (1, 192), (16, 1088)])
def test_scores_far_below_zero_have_finite_gradients(batch, length, masked):
    """cuDNN's gradient is NaN for an odd multiple of 64 keys."""
    query, key, value = (heads(batch, 2, length, 64, torch.float16) for _ in range(3))
    query.data[..., 0], key.data[..., 0] = 32, -30
    compare(query, key, value, torch.ones(length, length).tril().bool() if masked else None, 16)


def test_the_first_keys_masked_by_a_finite_number():
    mask = torch.full((64, 64), -math.inf).triu(1).half()
    mask[:, :9] -= 100
    compare(*(heads(1, 2, 64, 64, torch.float16) for _ in range(3)), mask)


@pytest.mark.parametrize("queries, keys", [(70, 64), (1, 64)])
def test_dropout_keeps_its_share_and_the_gradients_follow_its_mask(queries, keys):
    query, key = (to_flow(heads(8, 4, n, 64, torch.float32), "cuda") for n in (queries, keys))
    identity = flow.eye(64, device="cuda").repeat(8, 4, 1, 1).requires_grad_()
    inputs = (query, key, identity)
    weights = attend(*inputs, dropout_p=0.25)
    kept = weights != 0
    assert abs(kept.float().mean().item() - 0.75) < 2 / math.sqrt(kept.numel())
    for axis in (0, 1, 3):
        agreement = (kept == kept.roll(1, axis)).float().mean().item()
        assert abs(agreement - 0.625) < 2.5 / math.sqrt(kept.numel())
    assert not flow.equal(kept, attend(*inputs, dropout_p=0.25) != 0)
    composed = ((query @ key.mT / 8).softmax(-1) * kept / 0.75) @ identity
    seed = flow.randn_like(weights)
    expected = flow.autograd.grad(composed, inputs, seed)
    flow.testing.assert_close(weights, composed)
    for twice in (False, True):
        actual = flow.autograd.grad(weights, inputs, seed, retain_graph=True, create_graph=twice)
        flow.testing.assert_close(actual, expected)


def test_new_lengths_need_no_compilation_and_no_room_for_the_scores(run_script, tmp_path):
    done = run_script(
        """
        for length in (20, 33, 64, 500, 8000):
            x = flow.ones(1, 8, length, 64, device="cuda", requires_grad=True)
            seen = flow.ones(length, dtype=flow.bool, device="cuda")
            flow.nn.functional.scaled_dot_product_attention(x, x, x, seen).backward(x)
        print(flow.cuda.max_memory_allocated() < 8 * x.nbytes)
        """,
        os.environ | {"ONEFLOW_CACHE_DIR": str(tmp_path), "GLOG_v": "1"},
    )
    # One kernel for the result, and two for the gradients.
    assert (done.stdout, done.stderr.count("compiling attention")) == ("True\n", 3), done.stderr


def test_a_shape_that_keeps_coming_back_goes_to_cudnn_but_not_between_a_checkpoints_runs(
    run_script,
):
    done = run_script(
        """
        from oneflow.utils.checkpoint import checkpoint
        attend = flow.nn.functional.scaled_dot_product_attention
        x = flow.randn(128, 8, 200, 64, device="cuda", dtype=flow.bfloat16, requires_grad=True)
        early = checkpoint(attend, x, x, x, use_reentrant=False)
        for _ in range(200):
            late = attend(x, x, x)
        grads = [flow.autograd.grad(y, x, x.detach())[0].float() for y in (early, late)]
        print(early.grad_fn.name(), late.grad_fn.name())
        print(((grads[0] - grads[1]).norm() / grads[0].norm()).item() < 0.02)
        """,
        os.environ | {"ONEFLOW_AUTOTUNE": "1"},
    )
    assert done.stdout == "TiledAttentionBackward0 FlashAttentionBackward0\nTrue\n", done.stderr
