"""What PyTorch's users do to a plain training step to make it fast."""

from framework import flow  # isort: split

import fcntl
import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from table_steps import Training

torch: Any = flow
Step = Callable[..., flow.Tensor]

# These make the optimizer's state and let cuDNN choose, neither of which can be captured.
STEPS_BEFORE_CAPTURE = 3


def tune(training: Training) -> None:
    torch.backends.cudnn.benchmark = True
    training.model.to(memory_format=torch.channels_last)
    training.batches = [
        tuple(x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x for x in batch)
        for batch in training.batches
    ]


class Captured:
    """A whole step as one CUDA graph."""

    def __init__(self, step: Step, example: tuple[flow.Tensor, ...]) -> None:
        self.step = step
        self.inputs = [tensor.clone() for tensor in example]
        self.stream = torch.cuda.Stream()
        self.graph = torch.cuda.CUDAGraph()
        self.calls = 0

    def __call__(self, *batch: flow.Tensor) -> flow.Tensor:
        for fixed, given in zip(self.inputs, batch, strict=True):
            fixed.copy_(given)
        self.calls += 1
        if self.calls <= STEPS_BEFORE_CAPTURE:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.loss = self.step(*self.inputs)
            torch.cuda.current_stream().wait_stream(self.stream)
            return self.loss
        if self.calls == STEPS_BEFORE_CAPTURE + 1:
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.loss = self.step(*self.inputs)
        self.graph.replay()
        return self.loss


def tuned_step(training: Training, bfloat16: bool, device: str) -> Step:
    tune(training)
    if device == "cpu":
        return training.plain_step(bfloat16, fused=True)
    make = training.make_optimizer
    # Only the optimizers that count their steps have the option.
    options = {"capturable": True} if make and "capturable" in make().defaults else {}
    return Captured(training.plain_step(bfloat16, fused=True, **options), training.batches[0])


def compiled_step(training: Training, bfloat16: bool, mode: str) -> Step:
    """The loss is compiled with the model, which lets the two be fused."""
    tune(training)
    training.loss_of = torch.compile(training.loss_of, mode=mode, dynamic=False)
    return training.plain_step(bfloat16, fused=True)


@contextmanager
def taking_turns(lock_path: str) -> Iterator[None]:
    """Lets processes compile side by side but run one at a time, so they tune on an idle GPU."""
    callbacks = importlib.import_module("torch._dynamo.callback")
    compiling = (callbacks.CallbackTrigger.DYNAMO, callbacks.CallbackTrigger.LAZY_BACKWARD)
    with open(lock_path, "a") as lock:

        def release(event: Any) -> None:
            if event.callback_trigger in compiling:
                fcntl.flock(lock, fcntl.LOCK_UN)

        callbacks.on_compile_start(release)
        callbacks.on_compile_end(lambda event: fcntl.flock(lock, fcntl.LOCK_EX))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        finally:
            callbacks.callback_handler.clear()
            fcntl.flock(lock, fcntl.LOCK_UN)
