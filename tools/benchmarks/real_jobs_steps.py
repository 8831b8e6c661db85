"""The jobs of real_jobs.py: the libraries' own models, in the loops that their users write."""

from framework import flow  # isort: split

import importlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from gpt2_model import GPT2, Size
from real_jobs_models import GraphNetwork, UNet

nn = flow.nn
# So many numbers are drawn, and the weights repeat them. It is a prime, so rows do not repeat.
DRAWN_WEIGHTS = 4_194_301
PROMPT_TOKENS = 64


@dataclass
class Work:
    """`step(number)` does one step, and returns numbers that both frameworks should agree on."""

    step: Callable[[int], list[float]]
    # A step's time is given for each of so many tokens.
    units: int = 1


@dataclass
class Setup:
    device: str
    tiny: bool
    # torch.compile's mode, if it is used.
    compile_mode: str | None

    def seeded(self, make: Callable[[], Any], dtype: flow.dtype = flow.float32) -> Any:
        """Draws the weights with NumPy, so that both frameworks start from the same numbers."""
        with flow.device(self.device):
            model = make().to(dtype)
        drawn = self.put(np.random.default_rng(0).standard_normal(DRAWN_WEIGHTS, np.float32))
        for place, (name, parameter) in enumerate(model.named_parameters()):
            values = parameter.detach().view(-1)
            if parameter.dim() == 1:
                values.fill_(0 if "bias" in name else 1)
                continue
            deviation = math.sqrt(1 / parameter[0].numel()) if parameter.dim() == 4 else 0.02
            own = drawn.roll(7919 * place) * deviation
            for piece in values.split(DRAWN_WEIGHTS):
                piece.copy_(own[: len(piece)])
        return model

    def put(self, array: np.ndarray[Any, Any]) -> flow.Tensor:
        return flow.from_numpy(array).to(self.device)

    def training(
        self, model: Any, batches: Iterator[Any], loss_of: Callable[..., Any], autocast: bool = True
    ) -> Work:
        optimizer = flow.optim.AdamW(model.parameters(), lr=2e-5)
        schedule = flow.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step / 100))
        if self.compile_mode:
            loss_of = flow.compile(loss_of, mode=self.compile_mode)

        def step(number: int) -> list[float]:
            # The frameworks draw different masks, so the first loss is taken without dropout.
            if number < 2:
                for layer in model.modules():
                    layer.training = number > 0 or isinstance(layer, nn.BatchNorm2d)
            batch = [self.put(array) for array in next(batches)]
            with flow.autocast(self.device, flow.bfloat16, enabled=autocast):
                loss = loss_of(*batch)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            return [loss.item()]

        return Work(step)


def llama_of(setup: Setup, dtype: flow.dtype) -> Any:
    transformers = importlib.import_module("transformers")
    width, layers, words = (64, 1, 99) if setup.tiny else (2048, 16, 128256)
    config = transformers.LlamaConfig(
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
        vocab_size=words,
        tie_word_embeddings=True,
    )
    return setup.seeded(partial(transformers.LlamaForCausalLM, config), dtype)


def generation(batch: int, sampled: bool, setup: Setup) -> Work:
    model = llama_of(setup, flow.bfloat16).eval()
    tokens = 4 if setup.tiny else 64
    options: dict[str, Any] = {"max_new_tokens": tokens, "min_new_tokens": tokens}
    if sampled:
        options |= {"do_sample": True, "temperature": 0.7, "top_k": 50, "top_p": 0.9}
    if setup.compile_mode:
        # generate() compiles the model by itself when the cache is static.
        options["cache_implementation"] = "static"
    rng = np.random.default_rng(0)

    def step(number: int) -> list[float]:
        # No call has the lengths of the one before, and the first prompt is the longest.
        length = PROMPT_TOKENS - number % 16
        padding = rng.integers(0, length // 2, (batch, 1)) * (batch > 1)
        real = (np.arange(length) >= padding).astype(np.int64)
        prompts = setup.put(rng.integers(3, model.config.vocab_size, (batch, length)) * real)
        text = model.generate(prompts, attention_mask=setup.put(real), pad_token_id=0, **options)
        new: list[float] = text[0, length:].tolist()
        return [] if sampled else new

    return Work(step, tokens)


def language_modelling(model: Any, batch: int, length: int, setup: Setup, autocast: bool) -> Work:
    rng = np.random.default_rng(0)
    shape = (2, 8) if setup.tiny else (batch, length)
    batches = ([rng.integers(0, model.config.vocab_size, shape)] for _ in count())
    return setup.training(
        model, batches, lambda text: model(text, labels=text, use_cache=False).loss, autocast
    )


def llama_training(setup: Setup) -> Work:
    return language_modelling(llama_of(setup, flow.float32), 4, 2048, setup, True)


def experts(setup: Setup) -> Work:
    transformers = importlib.import_module("transformers")
    width, layers, words = (64, 1, 99) if setup.tiny else (1024, 6, 32000)
    config = transformers.Qwen3MoeConfig(
        hidden_size=width,
        moe_intermediate_size=width * 3 // 4,
        num_hidden_layers=layers,
        num_attention_heads=16,
        num_key_value_heads=4,
        num_experts=32,
        num_experts_per_tok=4,
        vocab_size=words,
    )
    model = setup.seeded(partial(transformers.Qwen3MoeForCausalLM, config), flow.bfloat16)
    return language_modelling(model, 8, 1024, setup, False)


def bert(lengths: tuple[int, int], setup: Setup) -> Work:
    transformers = importlib.import_module("transformers")
    small = {"num_hidden_layers": 1, "vocab_size": 99} if setup.tiny else {}
    config = transformers.BertConfig(**small)
    model = setup.seeded(partial(transformers.BertForSequenceClassification, config))
    rng, size = np.random.default_rng(0), 2 if setup.tiny else 32

    def batch() -> list[Any]:
        length = rng.integers(*lengths, endpoint=True)
        real = (np.arange(length) < rng.integers(length // 2, length, (size, 1))).astype(np.int64)
        tokens = rng.integers(1, config.vocab_size, (size, length)) * real
        return [tokens, real, rng.integers(0, 2, size)]

    return setup.training(
        model,
        (batch() for _ in count()),
        lambda tokens, mask, labels: model(tokens, attention_mask=mask, labels=labels).loss,
    )


def segmentation(setup: Setup) -> Work:
    models = importlib.import_module("torchvision.models.segmentation")
    model = setup.seeded(partial(models.deeplabv3_resnet50, weights_backbone=None))
    size, least, most = (2, 16, 24) if setup.tiny else (4, 320, 560)
    rng = np.random.default_rng(0)
    images = rng.standard_normal(size * 3 * most * most, np.float32)
    labels = rng.integers(0, 21, size * most * most)

    def batch() -> list[Any]:
        height, width = rng.integers(least, most, 2, endpoint=True)
        pixels = size * height * width
        return [
            images[: 3 * pixels].reshape(size, 3, height, width),
            labels[:pixels].reshape(size, height, width),
        ]

    return setup.training(
        model,
        (batch() for _ in count()),
        lambda image, mask: nn.functional.cross_entropy(model(image)["out"], mask),
    )


def diffusion(setup: Setup) -> Work:
    model = setup.seeded(partial(UNet, (32,) if setup.tiny else (64, 128, 256, 256)))
    rng, (size, side) = np.random.default_rng(0), (2, 8) if setup.tiny else (64, 64)
    images, noise = map(setup.put, rng.standard_normal((2, size, 3, side, side), np.float32))

    def loss_of(steps: flow.Tensor) -> Any:
        share = (steps / 1000)[:, None, None, None]
        noisy = (1 - share).sqrt() * images + share.sqrt() * noise
        return nn.functional.mse_loss(model(noisy, steps), noise)

    return setup.training(model, ([rng.integers(0, 1000, size)] for _ in count()), loss_of)


def graph_network(setup: Setup) -> Work:
    nodes, count_of_edges, width = (50, 200, 8) if setup.tiny else (169_343, 2_315_598, 256)
    model = setup.seeded(partial(GraphNetwork, (128, width, width, width, 40)))
    rng = np.random.default_rng(0)
    features = setup.put(rng.standard_normal((nodes, 128), np.float32))
    edges = setup.put(rng.integers(0, nodes, (2, count_of_edges)))
    weights = setup.put(rng.random(count_of_edges, np.float32) / 4)
    labels = setup.put(rng.integers(0, 40, nodes))
    return setup.training(
        model,
        ([] for _ in count()),
        lambda: nn.functional.cross_entropy(model(features, edges, weights), labels),
        autocast=False,
    )


def inference(setup: Setup) -> Work:
    models = importlib.import_module("torchvision.models")
    model = setup.seeded(models.resnet50, flow.float16).eval()
    shape = (1, 3, 32, 32) if setup.tiny else (128, 3, 224, 224)
    images = setup.put(np.random.default_rng(0).standard_normal(shape, np.float32)).half()
    if setup.compile_mode:
        model = flow.compile(model, mode=setup.compile_mode)

    def step(number: int) -> list[float]:
        with flow.inference_mode():
            return [model(images).float().logsumexp(1).mean().item()]

    return Work(step)


def gpt2(setup: Setup) -> Work:
    size, batch = (Size(99, 8, 32, 2, 1), 2) if setup.tiny else (Size(vocabulary=50304), 16)
    model = setup.seeded(partial(GPT2, size))
    rng = np.random.default_rng(0)
    shape = (2, batch, size.context)
    return setup.training(
        model,
        (rng.integers(0, size.vocabulary, shape) for _ in count()),
        lambda text, labels: nn.functional.cross_entropy(
            model(text).flatten(0, 1), labels.view(-1)
        ),
    )


def convnext(setup: Setup) -> Work:
    model = setup.seeded(importlib.import_module("torchvision.models").convnext_tiny)
    rng, (size, side) = np.random.default_rng(0), (2, 32) if setup.tiny else (128, 224)
    images = setup.put(rng.standard_normal((size, 3, side, side), np.float32))
    return setup.training(
        model,
        ([rng.integers(0, 1000, size)] for _ in count()),
        lambda labels: nn.functional.cross_entropy(model(images), labels),
    )


def t5(setup: Setup) -> Work:
    transformers = importlib.import_module("transformers")
    small = {"num_layers": 1, "vocab_size": 99} if setup.tiny else {}
    config = transformers.T5Config(decoder_start_token_id=0, **small)
    model = setup.seeded(partial(transformers.T5ForConditionalGeneration, config))
    rng = np.random.default_rng(0)
    shapes = ((2, 8), (2, 4)) if setup.tiny else ((32, 512), (32, 128))
    return setup.training(
        model,
        ([rng.integers(1, config.vocab_size, shape) for shape in shapes] for _ in count()),
        lambda text, labels: model(text, labels=labels, use_cache=False).loss,
    )


def whisper(setup: Setup) -> Work:
    transformers = importlib.import_module("transformers")
    layers, size, frames, tokens = (1, 2, 16, 4) if setup.tiny else (4, 16, 3000, 128)
    config = transformers.WhisperConfig(
        encoder_layers=layers, decoder_layers=layers, max_source_positions=frames // 2
    )
    model = setup.seeded(partial(transformers.WhisperForConditionalGeneration, config))
    rng = np.random.default_rng(0)
    sound = setup.put(rng.standard_normal((size, config.num_mel_bins, frames), np.float32))
    return setup.training(
        model,
        ([rng.integers(0, 50000, (size, tokens))] for _ in count()),
        lambda labels: model(sound, labels=labels, use_cache=False).loss,
    )


def gemma(setup: Setup) -> Work:
    transformers = importlib.import_module("transformers")
    width, layers, words = (64, 1, 99) if setup.tiny else (1024, 6, 32000)
    config = transformers.Gemma2Config(
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        head_dim=width // 8,
        vocab_size=words,
        attn_implementation="eager",
    )
    model = setup.seeded(partial(transformers.Gemma2ForCausalLM, config))
    return language_modelling(model, 8, 1024, setup, True)


def clip(setup: Setup) -> Work:
    transformers = importlib.import_module("transformers")
    small = {"num_hidden_layers": 1} if setup.tiny else {}
    config = transformers.CLIPConfig(text_config=small, vision_config=small)
    model = setup.seeded(partial(transformers.CLIPModel, config))
    rng, size = np.random.default_rng(0), 2 if setup.tiny else 128
    images = setup.put(rng.standard_normal((size, 3, 224, 224), np.float32))
    return setup.training(
        model,
        ([rng.integers(0, 49408, (size, 77))] for _ in count()),
        lambda text: model(text, images, return_loss=True).loss,
    )


JOBS: dict[str, Callable[[Setup], Work]] = {
    "greedy": partial(generation, 1, False),
    "sampled": partial(generation, 1, True),
    "batched": partial(generation, 16, False),
    "bert": partial(bert, (16, 200)),
    "bert-fixed": partial(bert, (108, 108)),
    "experts": experts,
    "segmentation": segmentation,
    "llama": llama_training,
    "diffusion": diffusion,
    "graph": graph_network,
    "inference": inference,
    "gpt2": gpt2,
    "convnext": convnext,
    "t5": t5,
    "whisper": whisper,
    "gemma": gemma,
    "clip": clip,
}
