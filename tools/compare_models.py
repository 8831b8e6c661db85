"""Runs packaged models on PyTorch and, unchanged, on oneflow, and compares outputs and gradients.

Usage: python tools/compare_models.py [--device cuda] [--dtype float32] [LIBRARY:MODEL...]
With no names it runs one model of every family. PyTorch always runs on the CPU.
"""

import argparse
import copy
import importlib
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

import torch

FAMILIES = {
    "torchvision": """alexnet convnext_tiny densenet121 efficientnet_b0 efficientnet_v2_s googlenet
        inception_v3 maxvit_t mnasnet0_5 mobilenet_v2 mobilenet_v3_small regnet_y_400mf resnet18
        resnext50_32x4d shufflenet_v2_x0_5 squeezenet1_1 swin_t swin_v2_t vgg11_bn vit_b_32""",
    "timm": """resnet18d vit_tiny_patch16_224 swin_tiny_patch4_window7_224 convnext_atto
        efficientnet_b0 tf_efficientnet_b0""",
    "transformers": "bert gpt2 distilbert roberta llama t5 bart vit whisper wav2vec2",
}
TOLERANCES = {"float64": 1e-6, "float32": 2e-3}

# The models that cannot take 64 x 64 images as they are.
SIDES = {"inception_v3": 96, "maxvit_t": 224}
OPTIONS: dict[str, dict[str, Any]] = {
    "torchvision:googlenet": {"init_weights": False},
    "torchvision:inception_v3": {"init_weights": False},
    "torchvision:vit_b_32": {"image_size": 64},
    "timm:vit_tiny_patch16_224": {"img_size": 64, "depth": 2},
    "timm:swin_tiny_patch4_window7_224": {"img_size": 64, "depths": (2, 2), "num_heads": (3, 6)},
}
# What shrinks a transformers model: for each size, the names that configurations give it.
SMALL_SIZES = {
    0: "pad_token_id bos_token_id eos_token_id decoder_start_token_id",
    2: """num_hidden_layers num_layers num_decoder_layers encoder_layers decoder_layers
        num_key_value_heads num_experts_per_tok""",
    4: """num_attention_heads encoder_attention_heads decoder_attention_heads num_experts
        num_local_experts rotary_dim""",
    8: "head_dim d_kv num_mel_bins max_source_positions",
    32: "hidden_size",
    48: "intermediate_size moe_intermediate_size d_ff encoder_ffn_dim decoder_ffn_dim ffn_dim",
    64: "image_size",
    99: "vocab_size",
}


def small_config(kind: Any) -> Any:
    usual = kind()
    sizes = {name: size for size, names in SMALL_SIZES.items() for name in names.split()}
    return kind(**{k: size for k, size in sizes.items() if type(getattr(usual, k, None)) is int})


def build(name: str) -> Any:
    library, _, model = name.partition(":")
    package = importlib.import_module(library)
    if library == "transformers":
        config = small_config(package.CONFIG_MAPPING[model])
        return package.AutoModel.from_config(config)
    make = package.create_model if library == "timm" else package.models.get_model
    return make(model, num_classes=10, **OPTIONS.get(name, {}))


def draw_inputs(name: str, model: Any, dtype: torch.dtype) -> dict[str, torch.Tensor]:
    side = SIDES.get(name.partition(":")[2], 64)
    shapes = {"input_features": (2, 8, 16), "input_values": (2, 800)}
    kind = getattr(model, "main_input_name", "images")
    if kind == "input_ids":
        mask = torch.arange(9) < torch.tensor([[9], [6]])
        inputs = {kind: torch.randint(3, 99, (2, 9)), "attention_mask": mask.long()}
    else:
        inputs = {kind: torch.randn(shapes.get(kind, (2, 3, side, side)), dtype=dtype)}
    if kind != "images" and model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = torch.randint(3, 99, (2, 5))
    return inputs


def step(model: Any, inputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The output, gradients and buffers after a training step without dropout."""
    model.eval()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.train()
    output = model(inputs["images"]) if "images" in inputs else model(**inputs)[0]
    weights = torch.arange(output.numel(), device=output.device, dtype=output.dtype).cos()
    (output.flatten() * weights).sum().backward()
    gradients = {k: p.grad for k, p in model.named_parameters() if p.grad is not None}
    return {"output": output.detach(), **gradients, **dict(model.named_buffers())}


def record(name: str, dtype: torch.dtype, path: Path) -> None:
    torch.manual_seed(0)
    model = build(name).to(dtype)
    # A layer that starts at zero would hide all that lies before it.
    for parameter in model.parameters():
        parameter.data += 0.02 * torch.randn(parameter.shape)
    state = copy.deepcopy(model.state_dict())
    inputs = draw_inputs(name, model, dtype)
    torch.save((state, inputs, step(model, inputs)), path)


def check(name: str, dtype: torch.dtype, path: Path, device: str) -> tuple[float, str]:
    """The largest error, relative to its tensor or to a typical tensor if that is larger."""
    torch.backends.cudnn.allow_tf32 = False
    state, inputs, expected = torch.load(path)
    model = build(name).to(dtype)
    model.load_state_dict(state)
    actual = step(model.to(device), {key: value.to(device) for key, value in inputs.items()})
    assert actual.keys() == expected.keys(), actual.keys() ^ expected.keys()
    sizes = {key: value.double().norm().item() for key, value in expected.items()}
    typical = sorted(sizes.values())[len(sizes) // 4]
    errors = []
    for key, value in expected.items():
        assert (actual[key].shape, actual[key].dtype) == (value.shape, value.dtype), key
        error = (actual[key].cpu().double() - value.double()).norm().nan_to_num(torch.inf).item()
        errors.append((error / max(sizes[key], typical, 1e-3), key))
    return max(errors)


def check_each_recording(device: str, dtype: str) -> int:
    failures = 0
    for line in sys.stdin:
        name, _, path = line.rstrip("\n").partition(" ")
        try:
            error, key = check(name, getattr(torch, dtype), Path(path), device)
            passed, detail = error <= TOLERANCES[dtype], f"error {error:.1e} in {key}"
        except Exception:
            passed, detail = False, traceback.format_exc()
        Path(path).unlink()
        failures += not passed
        print("ok    " if passed else "FAILED", name, detail, flush=True)
    return min(failures, 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="LIBRARY:MODEL")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float64", choices=TOLERANCES)
    parser.add_argument("--check", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.check:
        return check_each_recording(given.device, given.dtype)

    every = [f"{library}:{model}" for library, text in FAMILIES.items() for model in text.split()]
    command = [sys.executable, "-m", "oneflow.mock_torch", __file__, "--check", *sys.argv[1:]]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as checker,
    ):
        for number, name in enumerate(given.names or every):
            path = Path(folder, f"{number}.pt")
            record(name, getattr(torch, given.dtype), path)
            print(name, path, file=checker.stdin, flush=True)
    return checker.returncode


if __name__ == "__main__":
    sys.exit(main())
