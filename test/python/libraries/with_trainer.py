"""transformers' Trainer with evaluation and a resumed run, on one rank or on several."""

import transformers
from shared import SENTENCES, bert, losses, report, tokenizer, training_options, weights

words = tokenizer()
rows = [words(text) | {"labels": i % 2} for i, text in enumerate(SENTENCES)]


def metrics(prediction):
    return {"accuracy": (prediction.predictions.argmax(-1) == prediction.label_ids).mean()}


for checkpoint in (None, "output/checkpoint-3"):
    options = training_options(
        eval_strategy="steps",
        eval_steps=3,
        save_steps=3,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        gradient_checkpointing=True,
        report_to="tensorboard",
    )
    trainer = transformers.Trainer(
        bert("ForSequenceClassification"),
        transformers.TrainingArguments(**options),
        train_dataset=rows,
        eval_dataset=rows[:7],
        processing_class=words,
        compute_metrics=metrics,
    )
    trainer.train(resume_from_checkpoint=checkpoint)
    report(losses=losses(trainer), weights=weights(trainer.model))
report(logits=trainer.predict(rows[:5]).predictions, score=trainer.evaluate()["eval_accuracy"])
trainer.save_model()
