"""A run that is stopped, and resumed in a new process, gives the bits of one that never stopped."""

import pytest

import oneflow as flow

# The sizes are such that fusion, replay and the layout pass all take part. They start afresh in the
# resumed process, at another step than in the uninterrupted one.
PROGRAM = """
from oneflow import nn

flow.use_deterministic_algorithms(True)
flow.manual_seed(SEED)

class Noisy(flow.utils.data.Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        return flow.randn(3, 16, 16) + index % 4, index % 4

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(3, 4, 1)
        )
        self.places = nn.Embedding(4, 16)
        self.block = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.2, batch_first=True)
        self.head = nn.Linear(16, 4)

    def forward(self, x):
        x = self.stem(x).flatten(2).mT + self.places(flow.arange(16, device=x.device) % 4)
        return self.head(self.block(x).mean(1))

model = Model().to(DEVICE)
optimizer = OPTIMIZER
parts = {
    "model": model,
    "optimizer": optimizer,
    "scheduler": flow.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=32),
    "scaler": flow.amp.GradScaler(DEVICE, 2.0**18, growth_interval=5, enabled=HALF),
}
generators = [flow] + [flow.cuda] * (DEVICE == "cuda")
loader = flow.utils.data.DataLoader(Noisy(), 8, shuffle=True, num_workers=WORKERS)
if FIRST:
    saved = flow.load(SOURCE)
    for name, part in parts.items():
        part.load_state_dict(saved[name])
    for generator, state in zip(generators, saved["random"]):
        generator.set_rng_state(state)
for epoch in range(FIRST, 4):
    for x, y in loader:
        with flow.autocast(DEVICE, flow.float16, enabled=HALF):
            loss = nn.functional.cross_entropy(model(x.to(DEVICE)), y.to(DEVICE))
        optimizer.zero_grad()
        parts["scaler"].scale(loss).backward()
        parts["scaler"].unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        parts["scaler"].step(optimizer)
        parts["scaler"].update()
        parts["scheduler"].step()
    state = {name: part.state_dict() for name, part in parts.items()}
    state["random"] = [generator.get_rng_state() for generator in generators]
    flow.save(state, f"{TARGET}-{epoch + 1}.pt")
"""


def bits(value):
    if isinstance(value, flow.Tensor):
        return value.flatten().view(flow.uint8).tolist()
    if isinstance(value, dict):
        return {key: bits(item) for key, item in value.items()}
    return [bits(item) for item in value] if isinstance(value, list | tuple) else value


@pytest.mark.parametrize(
    ("optimizer", "half", "workers"),
    [("AdamW(model.parameters())", True, 0), ("SGD(model.parameters(), momentum=0.9)", False, 2)],
)
def test_resuming_gives_the_same_bits(optimizer, half, workers, device, run_script, tmp_path):
    def run(name, **settings):
        settings |= {"DEVICE": device, "HALF": half, "WORKERS": workers}
        settings |= {"SOURCE": str(tmp_path / "whole-2.pt"), "TARGET": str(tmp_path / name)}
        source = PROGRAM.replace("OPTIMIZER", f"flow.optim.{optimizer}")
        process = run_script(f"globals().update({settings})\n{source}")
        assert process.returncode == 0, process.stderr
        return flow.load(tmp_path / f"{name}-4.pt", "cpu")

    whole, resumed = run("whole", SEED=0, FIRST=0), run("resumed", SEED=1, FIRST=2)
    assert bits(resumed) == bits(whole)
    halfway = flow.load(tmp_path / "whole-2.pt", "cpu")["model"]["head.weight"]
    assert (whole["model"]["head.weight"] - halfway).abs().min() > 0
