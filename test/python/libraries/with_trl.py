"""Supervised fine-tuning and direct preference optimization."""

import datasets
import trl
from shared import SENTENCES, llama, losses, report, tokenizer, training_options, weights

llama().save_pretrained("base")
tokenizer().save_pretrained("base")
answers = [" " + text for text in SENTENCES]
pairs = {"prompt": SENTENCES, "chosen": answers[::-1], "rejected": answers}

for kind, config, columns in [
    (trl.SFTTrainer, trl.SFTConfig, {"text": SENTENCES}),
    (trl.DPOTrainer, trl.DPOConfig, pairs),
]:
    options = config(**training_options(bf16=False))
    trainer = kind("base", args=options, train_dataset=datasets.Dataset.from_dict(columns))
    trainer.train()
    report(losses=losses(trainer), weights=weights(trainer.model))
