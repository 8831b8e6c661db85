"""Recording one step of a graph."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from oneflow import _C, autograd, env
from oneflow._C import Tensor
from oneflow.amp import autocast
from oneflow.nn.graph import _micro_batches
from oneflow.nn.graph._instrumenting import instrumented
from oneflow.nn.graph._signature import Frame, take_apart
from oneflow.nn.graph._text import printable
from oneflow.nn.graph._training import Training, grads_set_aside
from oneflow.nn.graph._updates import PlannedGroup
from oneflow.nn.graph.graph_config import GraphConfig
from oneflow.nn.modules import Module


@dataclass
class Subject:
    """What is recorded."""

    name: str
    build: Callable[..., Any]
    modules: dict[str, Module]  # by path, each once
    config: GraphConfig
    training: Training

    def members(self) -> dict[str, Tensor]:
        return {
            f"{path}.{name}": tensor
            for path, module in self.modules.items()
            for name, tensor in (*module._parameters.items(), *module._buffers.items())
            if tensor is not None
        }


@dataclass
class Step:
    program: _C.Program
    results: Frame
    groups: list[list[PlannedGroup]]  # of each optimizer
    survivors: _C.Survivors  # the tensors that `build` has made and left with the program

    def run(self, inputs: list[Tensor], training: Training) -> Any:
        return self.results.fill(training.run(self.program, inputs, self.groups))


@contextlib.contextmanager
def _autocast(dtype: _C.dtype | None) -> Iterator[None]:
    """A cached cast must neither come from outside a micro-batch nor outlive it."""
    kinds = () if dtype is None else ("cpu", "cuda") if _C._cuda_device_count() else ("cpu",)
    _C._clear_autocast_cache()
    with contextlib.ExitStack() as stack:
        stack.callback(_C._clear_autocast_cache)
        for kind in kinds:
            stack.enter_context(autocast(kind, dtype))
        yield


class _Recording:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._training = subject.training
        self._count = subject.config.accumulation_steps
        self._recorder = _C.Recorder()
        self._micro_batch = 0
        self._has_backward = False

    def record(self, inputs: list[Tensor], arguments: Frame) -> Step:
        subject, recorder = self._subject, self._recorder
        members = subject.members()
        state = {tensor: f"parameter {i}" for i, tensor in enumerate(self._training.params())}
        state |= {tensor: printable(name) for name, tensor in reversed(members.items())}
        try:
            with (
                grads_set_aside(tensor for tensor in state if tensor.is_leaf),
                instrumented(subject.modules, recorder),
            ):
                recorder.start()
                for tensor, name in state.items():
                    recorder.add_state(tensor, name)
                results, groups = self._trace(inputs, arguments)
            self._check_members(members)
            if recorder.survivors():
                gc.collect()
            survivors = recorder.survivors()
            order = list(range(2 * self._count + 2))
            program = recorder.finish(order, printable(subject.name), env.get_rank())
        finally:
            recorder.abandon()
        return Step(program, results, groups, survivors)

    def _check_members(self, before: dict[str, Tensor]) -> None:
        now = self._subject.members()
        for name, tensor in before.items():
            if now.get(name) is not tensor:
                raise RuntimeError(
                    f"nn.Graph: build replaced {name} with another tensor, which later calls "
                    "would not do again. Change it in place, for example with copy_()"
                )

    def _trace(
        self, inputs: list[Tensor], arguments: Frame
    ) -> tuple[Frame, list[list[PlannedGroup]]]:
        recorder = self._recorder
        stand_ins = [recorder.add_input(tensor, f"input {i}") for i, tensor in enumerate(inputs)]
        batches = _micro_batches.cut(stand_ins, self._count)
        results = []
        for index in range(self._count):
            self._micro_batch = index
            recorder.set_section(1 + 2 * index)
            results.append(self._build(*arguments.fill(next(batches))))
        frame = results[0][1]
        if any(other.key() != frame.key() for _, other in results):
            raise RuntimeError("nn.Graph: build returned different things for two micro-batches")
        recorder.set_section(1 + 2 * self._count)
        with autograd.no_grad():
            for place, parts in enumerate(zip(*(tensors for tensors, _ in results), strict=True)):
                recorder.add_output(_micro_batches.join(parts), f"output {place}")
            groups = self._training.record_updates(recorder) if self._training.optimizers else []
        return frame, groups

    def _build(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Tensor], Frame]:
        trains = bool(self._training.optimizers)
        self._has_backward = False
        with (
            autograd._backward_through(self._backward),
            autograd.set_grad_enabled(trains),
            _autocast(self._subject.config.amp_dtype),
        ):
            result = self._subject.build(*args, **kwargs)
        if trains and not self._has_backward:
            raise RuntimeError(
                "nn.Graph: the graph has an optimizer, so build must call backward() on its loss"
            )
        tensors, frame = take_apart(result, "the results of build")
        return [tensor.detach() for tensor in tensors], frame

    def _backward(self, losses: tuple[Tensor, ...], run: Callable[..., None]) -> None:
        if not self._training.optimizers:
            raise RuntimeError(
                "nn.Graph: build calls backward(), but the graph has no optimizer. Call "
                "add_optimizer() in __init__, or use autograd.grad() under enable_grad()"
            )
        self._has_backward = True
        with autograd.enable_grad():
            if self._count > 1:
                losses = tuple(loss / self._count for loss in losses)
            losses = tuple(self._training.scale(loss, self._recorder) for loss in losses)
        self._recorder.set_section(2 + 2 * self._micro_batch)
        with contextlib.ExitStack() as stack:
            # As in an eager step, hooks and custom gradients run outside the region.
            for kind in ("cpu", "cuda") if self._subject.config.amp_dtype else ():
                stack.enter_context(autocast(kind, enabled=False))
            run(losses)


def record(subject: Subject, inputs: list[Tensor], arguments: Frame) -> Step:
    """Runs `build` without running its ops. An error leaves all tensors as they were."""
    return _Recording(subject).record(inputs, arguments)
