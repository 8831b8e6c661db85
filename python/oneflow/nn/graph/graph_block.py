"""How graphs treat one module."""

from __future__ import annotations

from oneflow import _C
from oneflow.nn.graph.graph_config import check_count, check_flag
from oneflow.nn.modules import Module

# The attribute in which a module keeps its GraphModule.
SETTINGS = "_graph_module"


class GraphModule:
    """What `module.to(GraphModule)` returns. It holds in every graph, and not in eager calls."""

    def __init__(self) -> None:
        self._stage_id: int | None = None
        self._placement: _C.placement | None = None
        self._checkpointing = False

    @classmethod
    def _of_module(cls, module: Module) -> GraphModule:
        settings: GraphModule = vars(module).setdefault(SETTINGS, cls())
        return settings

    def set_stage(self, stage_id: int | None = None, placement: _C.placement | None = None) -> None:
        """Puts the module in a pipeline's stage, counting from 0.

        With a placement, the global tensors among the module's arguments are moved there.
        """
        if stage_id is not None:
            check_count("set_stage", "stage_id", stage_id, 0)
        if not isinstance(placement, _C.placement | None):
            raise TypeError(f"set_stage: expected a placement, not {type(placement).__name__}")
        self._stage_id, self._placement = stage_id, placement

    @property
    def stage_id(self) -> int | None:
        return self._stage_id

    @property
    def stage_placement(self) -> _C.placement | None:
        return self._placement

    @property
    def activation_checkpointing(self) -> bool:
        """Whether the backward pass computes the module's activations again, to save memory."""
        return self._checkpointing

    @activation_checkpointing.setter
    def activation_checkpointing(self, mode: bool) -> None:
        self._checkpointing = check_flag("activation_checkpointing", mode)

    def __repr__(self) -> str:
        return (
            f"GraphModule(stage_id={self._stage_id}, placement={self._placement}, "
            f"activation_checkpointing={self._checkpointing})"
        )


def settings_of(module: Module) -> GraphModule:
    settings: GraphModule = vars(module).get(SETTINGS) or GraphModule()
    return settings
