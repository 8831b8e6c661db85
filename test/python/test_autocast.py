"""Autocast regions, the cast cache, and training under autocast."""

import copy
import threading

import pytest
import torch

import oneflow as flow
from twins import assert_same, copy_state, gradients, to_flow

both_libraries = pytest.mark.parametrize("lib", [torch, flow], ids=["torch", "oneflow"])


def product_dtype(lib=flow, device="cpu"):
    return (lib.ones(2, 2, device=device) @ lib.ones(2, 2, device=device)).dtype


@both_libraries
def test_regions_nest_and_restore_what_they_found(lib):
    with lib.autocast("cpu"):
        assert product_dtype(lib) == lib.bfloat16
        with lib.amp.autocast(device_type="cpu", dtype=lib.float16, cache_enabled=False):
            assert product_dtype(lib) == lib.get_autocast_dtype("cpu") == lib.float16
            with lib.autocast("cpu", enabled=False):
                assert product_dtype(lib) == lib.float32
                with lib.autocast("cpu"):
                    assert product_dtype(lib) == lib.float16
                    assert not lib.is_autocast_cache_enabled()
        with pytest.raises(KeyError), lib.autocast("cpu", enabled=False):
            raise KeyError
        assert lib.is_autocast_enabled("cpu") and lib.is_autocast_cache_enabled()
        assert not lib.is_autocast_enabled() and lib.get_autocast_dtype("cuda") == lib.float16
        assert product_dtype(lib) == lib.bfloat16
    assert product_dtype(lib) == lib.float32


def test_older_spellings():
    with flow.cpu.amp.autocast(dtype=flow.float16):
        assert flow.is_autocast_cpu_enabled() and flow.get_autocast_cpu_dtype() == flow.float16
    with flow.cuda.amp.autocast(False, flow.bfloat16):
        assert not flow.is_autocast_enabled() and flow.get_autocast_gpu_dtype() == flow.bfloat16
    flow.set_autocast_enabled(True)
    assert flow.is_autocast_enabled("cuda") and product_dtype() == flow.float32
    flow.set_autocast_enabled("cuda", False)
    assert flow.cuda.is_bf16_supported() == flow.cuda.is_available()


def test_a_decorated_function_may_recurse():
    @flow.autocast("cpu")
    def dtypes(depth):
        return [*(dtypes(depth - 1) if depth else []), product_dtype()]

    assert dtypes(2) == [flow.bfloat16] * 3
    assert not flow.is_autocast_enabled("cpu")


def test_other_threads_are_not_affected():
    seen = []
    with flow.autocast("cpu"):
        thread = threading.Thread(target=lambda: seen.append(product_dtype()))
        thread.start()
        thread.join()
    assert seen == [flow.float32]


def test_bad_settings():
    with pytest.raises(ValueError, match="device_type"):
        flow.autocast(flow.device("cpu"))
    with pytest.raises(RuntimeError, match="abacus"):
        flow.autocast("abacus")
    with pytest.raises(TypeError, match="dtype"):
        flow.autocast("cpu", "bfloat16")
    with pytest.warns(UserWarning, match="Disabling"), flow.autocast("cpu", flow.float64):
        assert product_dtype() == flow.float32
    if not flow.cuda.is_available():
        with pytest.warns(UserWarning, match="CUDA is not available"), flow.autocast("cuda"):
            assert not flow.is_autocast_enabled()


@both_libraries
def test_out_and_float64_are_left_alone(lib):
    x = lib.full((1, 1), 1.001)
    with lib.autocast("cpu"):
        assert lib.mm(x, x, out=lib.empty(1, 1)).item() == pytest.approx(1.002001)
        assert (x.double() @ x.double()).dtype == lib.float64


def test_backward_has_the_forward_dtypes_wherever_it_is_called(device):
    x = flow.full((1, 1), 1.001, device=device, requires_grad=True)
    loss = (x @ x).sum()
    with flow.autocast(device, flow.bfloat16):
        loss.backward()
    assert x.grad.item() == pytest.approx(2.002)


@both_libraries
@pytest.mark.parametrize("cast", [False, True])
def test_custom_functions_keep_their_forward_settings(lib, cast):
    seen = []

    class Product(lib.autograd.Function):
        @staticmethod
        @lib.amp.custom_fwd(device_type="cpu", cast_inputs=lib.float32 if cast else None)
        def forward(ctx, x, others):
            seen.extend([x.dtype, others["y"][0].dtype, product_dtype(lib)])
            return x * 2

        @staticmethod
        @lib.amp.custom_bwd(device_type="cpu")
        def backward(ctx, grad):
            seen.append(product_dtype(lib))
            return grad * 2, None

    x = lib.ones(2, dtype=lib.float16, requires_grad=True)
    with lib.autocast("cpu", lib.float16):
        y = Product.apply(x, {"y": [x.detach()]})
    y.sum().backward()
    assert seen == [lib.float32 if cast else lib.float16] * 4
    assert x.grad.tolist() == [2, 2]


@pytest.mark.parametrize("cache", [True, False])
def test_a_parameter_is_cast_once_in_a_region(cache):
    weight, x = flow.ones(2, 2, requires_grad=True), flow.ones(2, 2)

    def cast_node():
        return (x @ weight).grad_fn.next_functions[1][0]

    with flow.autocast("cpu", cache_enabled=cache):
        first = cast_node()
        with flow.autocast("cpu"):
            pass
        assert (cast_node() is first) == cache
    with flow.autocast("cpu"):
        assert cast_node() is not first


def by_optimizer(weight):
    weight.grad = flow.full_like(weight, -1)
    flow.optim.SGD([weight], lr=1).step()


@pytest.mark.parametrize(
    "double",
    [
        by_optimizer,
        lambda weight: weight.mul_(2),
        lambda weight: weight.detach()[0].add_(1),
        lambda weight: weight.data.mul_(2),
        lambda weight: setattr(weight, "data", flow.full((1, 1), 2.0)),
        lambda weight: weight.detach().numpy().fill(2),
    ],
)
def test_the_cache_is_never_stale(double):
    weight, x = flow.ones(1, 1, requires_grad=True), flow.ones(1, 1)
    with flow.autocast("cpu"), flow.no_grad():
        assert (x @ weight).item() == 1
        double(weight)
        assert (x @ weight).item() == 2


def test_a_cast_made_without_gradients_is_not_used_with_them():
    weight = flow.ones(1, 1, requires_grad=True)
    with flow.autocast("cpu"):
        with flow.no_grad():
            weight @ weight
        (weight @ weight).backward()
    assert weight.grad.item() == 2


def convnet(nn):
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3, bias=False)),
        *(nn.PReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)),
    )


@pytest.mark.parametrize("low", ["bfloat16", "float16"])
def test_a_training_step_matches_pytorch(low, device):
    torch.manual_seed(0)
    theirs, ours = convnet(torch.nn), convnet(flow.nn)
    copy_state(ours, theirs)
    x, target = torch.randn(4, 3, 8, 8), torch.randn(4, 4)
    results = []
    for lib, model, place, data in (
        (flow, ours.to(device), device, (to_flow(x, device), to_flow(target, device))),
        (torch, theirs, "cpu", (x, target)),
    ):
        with lib.autocast(place, getattr(lib, low)):
            output = model(data[0])
            loss = lib.nn.functional.mse_loss(output, data[1])
        loss.backward()
        results.append([output, loss, gradients(model), model[1].running_var])
    assert_same(*results, 2 * torch.finfo(getattr(torch, low)).eps)


@pytest.mark.parametrize("own_update", [False, True])
def test_casts_cost_no_change_of_layout(own_update, device):
    model = convnet(flow.nn).to(device)
    optimizer = flow.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    x = flow.randn(4, 3, 8, 8, device=device)
    for _ in range(3):
        before = flow._C._layout_counters()
        optimizer.zero_grad()
        with flow.autocast(device, flow.bfloat16):
            loss = model[:4](x).float().square().mean()
        loss.backward()
        flow.nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        if own_update:
            model[0].weight.data.sub_(model[0].weight.grad)
        else:
            optimizer.step()
        model[0].weight.sum().item()
    after = flow._C._layout_counters()
    assert after["rewritten"] > before["rewritten"]
    assert (after["moved"], after["staged"]) == (before["moved"], before["staged"])
    assert copy.deepcopy(model)[0].weight.is_contiguous()


COMPOSED = {
    **dict.fromkeys(["l1_loss", "mse_loss", "smooth_l1_loss", "huber_loss"], ("float32",) * 2),
    "binary_cross_entropy_with_logits": ("float32", "float32"),
    "kl_div": ("float32", "float32"),
    "cosine_similarity": ("bfloat16", "float32"),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", COMPOSED)
def test_functions_written_in_python_follow_the_policy(name, device):
    x, y = torch.rand(2, 3, 4, generator=torch.Generator().manual_seed(0)).bfloat16()
    with flow.autocast(device, flow.bfloat16), torch.autocast("cpu"):
        ours = getattr(flow.nn.functional, name)(to_flow(x, device), to_flow(y, device))
        theirs = getattr(torch.nn.functional, name)(x, y)
    assert ours.dtype == getattr(flow, COMPOSED[name][device == "cuda"])
    assert_same(ours.float(), theirs.float(), 1e-5 if theirs.dtype == torch.float32 else 2e-2)


def test_binary_cross_entropy_is_float32_on_the_cpu_and_refused_on_cuda(device):
    x = flow.full((2,), 0.5, dtype=flow.bfloat16, device=device)
    with flow.autocast(device, flow.bfloat16):
        if device == "cpu":
            assert flow.nn.functional.binary_cross_entropy(x, x).dtype == flow.float32
        else:
            with pytest.raises(RuntimeError, match="unsafe to autocast"):
                flow.nn.functional.binary_cross_entropy(x, x)
