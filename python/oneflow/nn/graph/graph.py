"""The base class of graphs."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from oneflow import _C, env
from oneflow.amp import GradScaler
from oneflow.nn.graph._cache import PlanCache
from oneflow.nn.graph._signature import form_of, switches, take_apart
from oneflow.nn.graph._step import Subject
from oneflow.nn.graph._training import Training
from oneflow.nn.graph._zero import Zero
from oneflow.nn.graph.graph_block import SETTINGS
from oneflow.nn.graph.graph_config import GraphConfig
from oneflow.nn.graph.plan import Plan
from oneflow.nn.modules import Module
from oneflow.nn.modules.lazy import LazyModuleMixin
from oneflow.optim import Optimizer
from oneflow.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau


class Graph:
    """A step of a model that is recorded once, and from then on runs without its Python.

    A subclass puts modules in attributes, and calls them in `build`. With an optimizer, `build`
    calls `backward()`, and each call of the graph is a whole training step.
    """

    # The plans watch `__dict__`. From inside it, they would keep a dropped graph's tensors alive.
    __slots__ = ("__dict__", "__plans", "__verbosity", "__weakref__")

    config: GraphConfig

    def __init__(self) -> None:
        self.config = GraphConfig()
        self.__training = Training()
        self.__zero = Zero()
        self.__plans = PlanCache()
        self.__verbosity: int | None = None

    def build(self, *args: Any, **kwargs: Any) -> Any:
        """The step's ops. Its tensors have shapes, but no values yet."""
        raise NotImplementedError(
            f'{type(self).__name__} was called, but defines no "build" method'
        )

    def __getattr__(self, name: str) -> Any:
        if "_Graph__training" not in vars(self):
            raise AttributeError(f"{type(self).__name__}: call super().__init__() first")
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def add_optimizer(
        self, optim: Optimizer, *, lr_sch: LRScheduler | None = None, is_sparse: bool = False
    ) -> None:
        """Steps `optim`, and then `lr_sch`, at the end of each call.

        A parameter group with "clip_grad_max_norm" has its gradients clipped to that norm first.
        """
        if not isinstance(optim, Optimizer):
            raise TypeError(f"add_optimizer: expected an Optimizer, not {type(optim).__name__}")
        if is_sparse:
            raise NotImplementedError("add_optimizer: there are no sparse gradients")
        if optim in self.__training.optimizers:
            raise ValueError("add_optimizer: the graph has this optimizer already")
        if isinstance(lr_sch, ReduceLROnPlateau):
            raise ValueError("add_optimizer: ReduceLROnPlateau needs a metric, so step it yourself")
        if lr_sch is not None:
            if not isinstance(lr_sch, LRScheduler):
                raise TypeError(f"add_optimizer: lr_sch is a {type(lr_sch).__name__}")
            if lr_sch.optimizer is not optim:
                raise ValueError("add_optimizer: lr_sch belongs to another optimizer")
            self.__training.schedulers.append(lr_sch)
        self.__training.optimizers.append(optim)

    def set_grad_scaler(self, grad_scaler: GradScaler | None = None) -> None:
        """Scales the loss, unscales the gradients, and skips the steps that overflow."""
        if not isinstance(grad_scaler, GradScaler | None):
            raise TypeError(
                f"set_grad_scaler: expected a GradScaler, not {type(grad_scaler).__name__}"
            )
        self.__training.scaler = grad_scaler

    def debug(
        self, v_level: int = 0, *, ranks: int | list[int] | None = None, mode: bool = True
    ) -> None:
        """Prints each plan as it is recorded: one line at level 0, and above that all its steps.

        Rank 0 prints, unless `ranks` names others, or is -1 for all.
        """
        chosen = ranks if isinstance(ranks, list) else [ranks or 0]
        prints = mode and v_level >= 0 and (-1 in chosen or env.get_rank() in chosen)
        self.__verbosity = v_level if prints else None

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def training(self) -> bool:
        """Whether the graph has an optimizer."""
        return bool(self.__training.optimizers)

    @property
    def is_compiled(self) -> bool:
        return bool(self.__plans.steps())

    @property
    def plans(self) -> list[Plan]:
        """This rank's plans, starting with the one that ran last."""
        return [Plan(step.program.plan()) for step in self.__plans.steps()]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _C._is_recording():
            raise RuntimeError("nn.Graph: a graph cannot be called inside build. Call its modules")
        training = self.__training
        inputs, arguments = take_apart((args, kwargs), "the arguments")
        if training.optimizers and any(tensor.requires_grad for tensor in inputs):
            raise RuntimeError(
                "nn.Graph: an input requires grad, but gradients do not leave a graph. Detach it"
            )
        key = arguments.key(), list(map(form_of, inputs)), training.key(), switches()
        if (step := self.__plans.find(key)) is None:
            modules = self.__all_modules()
            subject = Subject(self.name, self.build, modules, self.config, training, self.__zero)
            step = self.__plans.record(key, subject, self.__owners(subject), inputs, arguments)
            if self.__verbosity is not None:
                plan = Plan(step.program.plan())
                print(plan if self.__verbosity else repr(plan))
        return step.run(inputs, training)

    def __children(self) -> Iterator[tuple[str, Module]]:
        for name, value in vars(self).items():
            if isinstance(value, Module):
                yield name, value
            elif isinstance(value, list | tuple | dict):
                items = value.items() if isinstance(value, dict) else enumerate(value)
                yield from ((f"{name}.{k}", item) for k, item in items if isinstance(item, Module))

    def __all_modules(self) -> dict[str, Module]:
        seen: set[Module] = set()
        modules = {
            path: module
            for name, child in self.__children()
            for path, module in child.named_modules(seen, name)
        }
        for path, module in modules.items():
            if isinstance(module, LazyModuleMixin) and module.has_uninitialized_params():
                raise RuntimeError(f"nn.Graph: {path} is lazy. Call it once outside the graph")
            # By name, because importing the class would import oneflow.distributed.
            if any(kind.__name__ == "DistributedDataParallel" for kind in type(module).__mro__):
                raise NotImplementedError(
                    f"nn.Graph: {path} is a DistributedDataParallel, whose ranks agree on each "
                    "step as it runs. Use global tensors for data parallelism in a graph"
                )
        return modules

    def __owners(self, subject: Subject) -> dict[str, object]:
        owners: dict[str, object] = {self.name: self, "config": self.config, **subject.modules}
        for path, module in subject.modules.items():
            if SETTINGS in vars(module):
                owners[f"{path}.to(GraphModule)"] = vars(module)[SETTINGS]
        return owners

    def __stateful(self) -> dict[str, Any]:
        training = self.__training
        parts: dict[str, Any] = dict(self.__children())
        parts |= {f"optimizer:{i}": each for i, each in enumerate(training.optimizers)}
        parts |= {f"lr_sch:{i}": each for i, each in enumerate(training.schedulers)}
        return parts if training.scaler is None else parts | {"grad_scaler:0": training.scaler}

    def state_dict(self) -> dict[str, Any]:
        """The state dicts of the modules, by attribute, and of what trains them."""
        return {name: part.state_dict() for name, part in self.__stateful().items()}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> None:
        """Takes what `state_dict` returned. Unless `strict`, parts may be missing or extra."""
        parts = self.__stateful()
        if strict and parts.keys() != state_dict.keys():
            raise RuntimeError(
                f"load_state_dict: the graph has {list(parts)}, but got {list(state_dict)}"
            )
        for name, part in parts.items():
            if name in state_dict:
                part.load_state_dict(state_dict[name], *[strict] * isinstance(part, Module))

    def __repr__(self) -> str:
        parts = [f"(config): {self.config}"]
        parts += [f"({name}): {module}" for name, module in self.__children()]
        steps = self.__plans.steps()
        parts.append(f"(plan): {Plan(steps[0].program.plan()) if steps else 'not recorded yet'}")
        body = textwrap.indent("\n".join(parts), "  ")
        return f"{self.name}(\n{body}\n)"
