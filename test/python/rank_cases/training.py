"""Twenty steps of DDP with SyncBatchNorm. The test runs `train` in PyTorch on the whole batch."""

import numpy as np

import oneflow as flow
from rank_cases import as_array, case, numbers

STEPS = 20
# It divides evenly among 2, 3 and 4 ranks.
BATCH = 12


def make_model(framework):
    nn = framework.nn
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(72, 16),
        nn.BatchNorm1d(16, momentum=None),
        nn.Tanh(),
        nn.Linear(16, 5),
    ).double()
    with framework.no_grad():
        for index, parameter in enumerate(model.parameters()):
            parameter.copy_(framework.tensor(0.3 * numbers(index, *parameter.shape)))
    return model


def train(framework, model, rows, device):
    optimizer = framework.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=1e-3)
    losses = []
    for step in range(STEPS):
        images = framework.tensor(numbers(step, BATCH, 3, 6, 6)[rows], device=device)
        labels = framework.tensor((np.arange(BATCH)[rows] + step) % 5, device=device)
        optimizer.zero_grad()
        loss = framework.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@case
def twenty_steps(me):
    module = flow.nn.SyncBatchNorm.convert_sync_batchnorm(make_model(flow)).to(me.device)
    model = flow.nn.parallel.DistributedDataParallel(module, bucket_cap_mb=0.002)
    losses = train(flow, model, slice(me.rank, None, me.size), me.device)
    return losses, {name: as_array(value) for name, value in module.state_dict().items()}
