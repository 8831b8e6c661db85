"""Each family's rule keeps tensors split: the result's SBP, and all that is sent, are pinned."""

import numpy as np

import oneflow as flow
from oneflow import _C
from oneflow.nn import functional as F
from rank_cases import assert_close, case, numbers
from rank_cases.spreads import B, P, S, boxing_steps, communication, line, meshes, naming, spread

LABELS = np.array([0, 6, 3, -100, 2])
IDS = np.array([[0, 6, 3], [6, 1, 2], [5, 5, 4], [2, 0, 1], [3, 3, 6]])


def check(me, function, arguments, result_sbp, largest_sent=0, placement=None):
    """An argument is (shape or array, SBP). `largest_sent` is in logical elements."""
    arrays = [
        numbers(i, *value) if isinstance(value, tuple) else value
        for i, (value, _) in enumerate(arguments)
    ]
    floats = [array.dtype.kind == "f" for array in arrays]
    locals = [me.tensor(a).requires_grad_(f) for a, f in zip(arrays, floats, strict=True)]
    globals = [
        spread(me, array, placement or line(me), sbp, tracked)
        for array, (_, sbp), tracked in zip(arrays, arguments, floats, strict=True)
    ]
    with naming(function, [sbp for _, sbp in arguments]):
        with boxing_steps() as steps:
            result = function(*globals)
        expected = function(*locals)
        assert result.sbp == (result_sbp if placement else (result_sbp,)), result.sbp
        sizes = [np.prod(shape) for _, shape in communication(steps)]
        assert max(sizes, default=0) == largest_sent, steps
        assert_close(result.numpy(), expected)
        if expected.requires_grad:
            result.sin().sum().backward()
            expected.sin().sum().backward()
            grads = [None if each.grad is None else each.grad.numpy() for each in globals]
            assert_close(grads, [each.grad for each in locals], 1e-9)


@case
def pointwise_ops(me):
    check(me, lambda a, b: F.gelu(a * b + 1), [((7, 5), S(0)), ((5,), B)], S(0))
    check(me, flow.maximum, [((7, 5), B), ((5,), S(0))], S(1))
    check(me, lambda a, b: (a - b) * 3, [((7, 5), P), ((5,), B)], P)
    check(me, lambda a, b: a / b, [((7, 5), P), ((5,), B)], P)
    check(me, lambda a, b: a + b, [((7, 5), P), ((7, 5), S(1))], S(1), 35)
    check(me, lambda a: a + 1, [((), P)], B, 1)


@case
def a_partial_sum_overflows_to_an_infinity_and_not_to_nan(me):
    x = spread(me, np.array([-3.0, 0.125]), line(me), P)

    assert (x / 0).tolist() == (x * np.inf).tolist() == [-np.inf, np.inf]


@case
def a_call_is_inferred_once(me):
    def plans_for_a_step(rows, sbp):
        x = spread(me, numbers(0, rows, 13), line(me), sbp, requires_grad=True)
        before = _C._global_plans_made()
        (x @ x.t()).softmax(1).square().sum().backward()
        return _C._global_plans_made() - before

    calls = [(11, S(0)), (11, S(1)), (17, S(0))]
    assert all(plans_for_a_step(*call) > 0 for call in calls)
    assert [plans_for_a_step(*call) for call in calls] == [0, 0, 0]


@case
def products(me):
    check(me, flow.matmul, [((7, 5), S(0)), ((5, 6), B)], S(0))
    check(me, flow.matmul, [((7, 5), B), ((5, 6), S(1))], S(1))
    check(me, flow.matmul, [((7, 1), S(1)), ((1, 6), S(0))], P)
    check(me, flow.matmul, [((3, 5, 2, 4), S(1)), ((5, 4, 2), S(0))], S(1))
    check(me, F.linear, [((2, 7, 5), B), ((6, 5), S(0)), ((6,), S(0))], S(2))
    check(me, F.linear, [((2, 7, 5), S(2)), ((6, 5), S(1)), ((6,), B)], P)
    check(me, flow.addmm, [((7, 6), B), ((7, 5), S(1)), ((5, 6), S(0))], P)
    if me.size == 4:
        arguments = [((7, 5), (S(0), S(1))), ((6, 5), (B, S(1))), ((6,), (B, B))]
        check(me, F.linear, arguments, (S(0), P), placement=meshes(me)[1])


@case
def convolution_and_pooling(me):
    image, filters = (3, 5, 4, 4), (6, 5, 3, 3)
    check(me, F.conv2d, [(image, S(0)), (filters, B), ((6,), B)], S(0))
    check(me, F.conv2d, [(image, B), (filters, S(0)), ((6,), S(0))], S(1))
    check(me, F.conv2d, [(image, S(1)), (filters, S(1)), ((6,), B)], P)
    check(me, F.conv_transpose2d, [(image, B), ((5, 6, 2, 2), S(1))], S(1))
    check(me, lambda x: F.max_pool2d(x, 2), [(image, S(1))], S(1))
    check(me, lambda x: F.adaptive_avg_pool2d(x, 1), [(image, S(0))], S(0))


@case
def norms(me):
    def batch_norm(x, weight, bias):
        means, variances = flow.zeros_like(bias), flow.ones_like(bias)
        result = F.batch_norm(x, means, variances, weight, bias, training=True)
        return result * variances.view(5, 1) + means.view(5, 1)

    affine = [((5,), B), ((5,), B)]
    check(me, lambda x, w, b: F.layer_norm(x, (5,), w, b), [((3, 7, 5), S(1)), *affine], S(1))
    check(me, lambda x, w: F.rms_norm(x, (5,), w), [((3, 5), S(0)), affine[0]], S(0))
    check(me, batch_norm, [((3, 5, 4), S(0)), *affine], S(0), 5)
    check(me, batch_norm, [((3, 5, 4), S(1)), ((5,), S(0)), ((5,), S(0))], S(1))
    check(me, lambda x: F.group_norm(x, 2), [((5, 4, 3), S(0))], S(0))


@case
def reductions(me):
    k, x = me.size, [((7, 5, 3), S(1))]
    check(me, lambda x: x.sum(0), x, S(0))
    check(me, lambda x: x.sum((1, 2)), x, P)
    check(me, lambda x: x.mean(), x, P)
    check(me, lambda x: x.var(2, keepdim=True), x, S(1))
    check(me, lambda x: x.var(1, correction=2), x, B, 21)
    check(me, lambda x: flow.stack(flow.std_mean(x, (0, 1), False)), x, B, 3 * k)
    check(me, lambda x: x.argmax(0), x, S(0))
    check(me, lambda x: x.norm(), x, B, k)
    check(me, lambda x: x.detach().amax((0, 1)), x, B, 3 * k)
    check(me, lambda x: x.logsumexp((0, 1)), x, B, 3 * k)
    check(me, lambda x: x.softmax(2), x, S(1))
    check(me, lambda x: x.softmax(1), [((2, 9), S(1))], S(1), 2 * k)
    check(me, lambda x: x.log_softmax(1), [((2, 9), S(1))], S(1), 2 * k)


@case
def reshapes(me):
    x = [((12, 5, 24), S(0))]
    check(me, lambda x: x.reshape(-1, 24), x, S(0))
    check(me, lambda x: x.permute(2, 0, 1).unsqueeze(0), x, S(2))
    check(me, lambda x: x.view(12, 5, 12, 2).transpose(1, 2), [((12, 5, 24), S(2))], S(1))
    check(me, lambda x: x.flatten(1), [((7, 5, 2), S(0))], S(0))
    check(me, lambda x: x[:, 1:, None, 0].roll(1, 1), x, S(0))
    check(me, lambda x: flow.cat(x.chunk(2, 2), 1), x, S(0))
    check(me, lambda x: flow.stack(x.unbind(1)), x, S(1))
    check(me, lambda x: x.squeeze(), [((me.size, 1, 2), S(0))], S(0))
    check(me, lambda x: x.expand(2, -1, 3), [((me.size, 1), S(0))], S(1))
    check(me, lambda x: x.t().flatten(), [((7, 5), P)], P)
    # Of 7 rows of 2 and of 14 elements, the ranks do not hold the same ones.
    check(me, lambda x: x.flatten(), [((7, 2), S(0))], B, 14)


@case
def embeddings(me):
    check(me, F.embedding, [(IDS, S(0)), ((7, 4), B)], S(0))
    check(me, F.embedding, [(IDS, B), ((7, 4), S(1))], S(2))
    check(me, lambda i, w: F.embedding(i, w, padding_idx=-1), [(IDS, B), ((7, 4), S(0))], P)
    check(me, F.embedding, [(IDS * 0, B), ((1, 4), S(0))], P)
    check(me, lambda table, i: table[i], [((7, 4), S(1)), (IDS, B)], S(2))


@case
def attention(me):
    attend = F.scaled_dot_product_attention
    for dim in (0, 1):
        qkv = [((3, 5, 4, 8), S(dim))] * 3
        check(me, lambda *qkv: attend(*qkv, is_causal=True), qkv, S(dim))
        check(me, attend, [*qkv, ((5, 4, 4), B)], S(dim))
    check(me, attend, [((2, 7, 8), S(1)), ((2, 4, 8), B), ((2, 4, 8), B)], S(1))
    grouped = [((1, 24, 2, 4), S(1)), *[((1, 12, 2, 4), S(1))] * 2]
    check(me, lambda *qkv: attend(*qkv, enable_gqa=True), grouped, S(1))


@case
def attention_drops_other_weights_in_each_shard(me):
    heads = flow.ones(1, me.size, 16, 8, placement=line(me), sbp=S(1))

    result = F.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.5).numpy()

    assert not np.array_equal(result[0, 0], result[0, 1])
    assert abs(result.mean() - 1) < 0.25


@case
def cross_entropy(me):
    weights = np.linspace(0.5, 2, 7)
    for options in ({}, {"label_smoothing": 0.2}, {"reduction": "sum"}):

        def loss(x, labels, weight=None, options=options):
            return F.cross_entropy(x, labels, weight, **options)

        for weight in ([], [(weights, B)]):
            count = int("reduction" not in options)
            check(me, loss, [((5, 7), S(0)), (LABELS, S(0)), *weight], P, count)
            # By vocabulary: a maximum from each rank, and a sum, for each sample.
            check(me, loss, [((5, 7), S(1)), (LABELS, B), *weight], P, 5 * me.size)
    check(me, F.nll_loss, [((5, 7), S(1)), (LABELS, B)], P)
    if me.size == 4:
        arguments = [((5, 7), (S(0), S(1))), (LABELS, (S(0), B))]
        check(me, F.cross_entropy, arguments, (P, P), 10, meshes(me)[1])


@case
def autocast_gives_every_rank_the_same_dtypes(me):
    def block(x, weight):
        with flow.autocast(me.device, flow.bfloat16):
            hidden = F.linear(x, weight)
            normed = F.layer_norm(hidden, (8,))
            loss = F.cross_entropy(hidden, flow.arange(4, device=x.device))
            return [hidden, normed, hidden.softmax(1), hidden.sum(), hidden.exp(), loss]

    values = [numbers(0, 4, 6).astype("float32") / 4, numbers(1, 8, 6).astype("float32")]
    expected = block(*map(me.tensor, values))
    for placement in (line(me), flow.placement(me.device, [me.last])):
        x, weight = (
            spread(me, v, placement, s, True) for v, s in zip(values, (B, S(0)), strict=True)
        )
        results = block(x, weight)
        results[-1].backward()
        assert [each.dtype for each in results] == [each.dtype for each in expected]
        assert_close([each.float().numpy() for each in results], expected, 0.05)
        assert weight.grad.dtype == flow.float32
