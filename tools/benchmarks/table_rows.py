"""The rows that table.py measures, and what each requires."""

from dataclasses import dataclass

# `cold` is oneflow on an empty kernel cache. `ours` comes next, and finds what that left.
OUR_MODES = ("cold", "ours")
PYTORCH_MODES = ("plain", "tuned", "compile")

# Seconds from the first step to full speed.
COLD_LIMIT = 20
WARM_LIMIT = 5
# The aim beyond the requirements: this speed-up over PyTorch's best mode.
AIM = 1.3


@dataclass(frozen=True)
class Row:
    name: str
    network: str
    batch: int
    # Each is a least speed-up, and the PyTorch modes whose fastest it is taken over.
    speed: tuple[tuple[float, tuple[str, ...]], ...]
    # How far the first losses may be from plain PyTorch's.
    tolerance: float
    bfloat16: bool = False
    on_cpu: bool = False
    # The most memory, as a share of plain PyTorch's.
    memory: float = 1

    def needs(self, mode: str) -> bool:
        return mode in (*OUR_MODES, "plain") or any(mode in modes for _, modes in self.speed)


# resnet50.py explains the float32 tolerances. In bfloat16 a loss of 7 to 11 has a last bit of 0.03
# to 0.06, and it is a mean over many such terms. IEEE 754 fixes the result of every add.
ROWS = (
    *(
        Row(f"resnet-{batch}", "resnet", batch, ((4, ("plain",)), (0.9, ("tuned",))), 2e-3)
        for batch in (1, 2, 4)
    ),
    *(Row(f"resnet-{batch}", "resnet", batch, ((1.1, ("tuned",)),), 2e-3) for batch in (8, 16)),
    Row("resnet-bf16", "resnet", 256, ((1.1, ("tuned", "compile")),), 2e-2, bfloat16=True),
    Row(
        "gpt2",
        "gpt2",
        16,
        ((1.25, ("plain",)), (0.95, ("compile",))),
        2e-2,
        bfloat16=True,
        memory=0.75,
    ),
    Row("adds", "adds", 1, ((4, ("plain",)),), 0),
    Row("resnet-cpu", "resnet", 4, ((1.2, ("plain",)),), 2e-4, on_cpu=True),
)
