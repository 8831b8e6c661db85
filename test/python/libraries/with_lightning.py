"""Lightning with its default logger, callbacks and strategy, and with DDP if it is given ranks."""

import sys

import lightning
import torch
import torchmetrics
from shared import DEVICE, report, weights


class Classifier(lightning.LightningModule):
    def __init__(self, rate=0.05):
        super().__init__()
        self.save_hyperparameters()
        self.net = torch.nn.Sequential(
            torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 3)
        )
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=3)

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch, index):
        loss = torch.nn.functional.cross_entropy(self(batch[0]), batch[1])
        self.log("loss", loss, on_epoch=True, sync_dist=True)
        return loss

    def validation_step(self, batch, index):
        self.accuracy(self(batch[0]), batch[1])
        self.log("accuracy", self.accuracy)

    test_step = validation_step

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), self.hparams.rate)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


class ByHand(Classifier):
    """Two steps for each batch, of which the second passes gradients between the ranks."""

    def training_step(self, batch, index):
        for measure in (lambda y: y, lambda y: self.all_gather(y, sync_grads=True).sum(0)):
            self.optimizers().zero_grad()
            self.manual_backward(measure(self(batch[0])).square().mean())
            self.optimizers().step()


lightning.seed_everything(0)
data = torch.utils.data.TensorDataset(torch.randn(32, 4), torch.randint(0, 3, (32,)))
train, held_out = (torch.utils.data.DataLoader(data, 4, shuffle) for shuffle in (True, False))
ranks = int(sys.argv[3]) if sys.argv[3:] else 1
checkpoint = None
for epochs in (2, 3):
    model = Classifier()
    trainer = lightning.Trainer(accelerator=DEVICE, devices=ranks, max_epochs=epochs)
    trainer.fit(model, train, held_out, ckpt_path=checkpoint)
    checkpoint = trainer.checkpoint_callback.best_model_path
    report(metrics=dict(trainer.callback_metrics), weights=weights(model))
report(logger=type(trainer.logger).__name__, strategy=type(trainer.strategy).__name__)
report(tested=trainer.test(Classifier.load_from_checkpoint(checkpoint), held_out))

model = ByHand()
model.automatic_optimization = False
lightning.Trainer(accelerator=DEVICE, devices=ranks, max_steps=4).fit(model, train)
report(weights=weights(model))
