"""The options of a graph."""

from oneflow import _C


def check_flag(caller: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{caller}: expected a bool, but got {type(value).__name__}")
    return value


def check_count(caller: str, name: str, value: object, least: int) -> int:
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{caller}: {name} must be an int, not {type(value).__name__}")
    if value < least:
        raise ValueError(f"{caller}: {name} must be at least {least}, but is {value}")
    return value


class GraphConfig:
    """A graph's `config`. After a change, the next call records a new plan."""

    def __init__(self) -> None:
        self.amp_dtype: _C.dtype | None = None
        self.accumulation_steps = 1
        self.zero_stage = 0
        self.zero_shard_min_size = 1024

    def enable_amp(self, mode: bool = True, *, dtype: _C.dtype = _C.float16) -> None:
        """Runs `build` under `autocast` to `dtype`, on whichever devices it uses."""
        if dtype not in (_C.float16, _C.bfloat16):
            raise ValueError(f"enable_amp: dtype must be float16 or bfloat16, not {dtype}")
        self.amp_dtype = dtype if check_flag("enable_amp", mode) else None

    def set_gradient_accumulation_steps(self, value: int) -> None:
        """Cuts the inputs into `value` micro-batches along axis 0, and averages their gradients."""
        caller = "set_gradient_accumulation_steps"
        self.accumulation_steps = check_count(caller, "the number of steps", value, 1)

    def enable_zero(
        self,
        mode: bool = True,
        *,
        stage: int = 2,
        shard_min_size: int = 1024,
        shard_restore_level: int = 1,
    ) -> None:
        """Shards what data-parallel ranks would each hold a copy of.

        Stage 1 shards the optimizer's state, stage 2 the gradients too, and stage 3 the parameters
        too. A parameter stays whole if a shard would have fewer than `shard_min_size` elements.
        """
        if check_count("enable_zero", "stage", stage, 1) > 3:
            raise ValueError(f"enable_zero: stage must be 1, 2 or 3, but is {stage}")
        if shard_restore_level not in (1, 2):
            raise NotImplementedError(
                "enable_zero: ops always see whole parameters, so shard_restore_level must be 1 or "
                f"2, but it is {shard_restore_level!r}"
            )
        check_count("enable_zero", "shard_min_size", shard_min_size, 1)
        self.zero_stage = stage if check_flag("enable_zero", mode) else 0
        self.zero_shard_min_size = shard_min_size

    def allow_fuse_model_update_ops(self, mode: bool = True) -> None:
        """A speed hint that changes nothing: the VM's passes fuse what they can."""
        check_flag("GraphConfig", mode)

    allow_fuse_add_to_output = allow_fuse_cast_scale = allow_fuse_model_update_ops

    def __repr__(self) -> str:
        return (
            f"GraphConfig(amp={self.amp_dtype}, accumulation_steps={self.accumulation_steps}, "
            f"zero_stage={self.zero_stage})"
        )
