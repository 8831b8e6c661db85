"""LoRA adapters: trained, saved, loaded and merged."""

import peft
import torch
import transformers
from shared import DEVICE, SENTENCES, llama, losses, report, tokenizer, training_options, weights

words = tokenizer()
llama().save_pretrained("base")
batch = words(SENTENCES[:2], padding=True, return_tensors="pt").to(DEVICE)

for use_dora in (False, True):
    config = peft.LoraConfig(r=2, task_type="CAUSAL_LM", use_dora=use_dora)
    model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained("base"), config)
    trainer = transformers.Trainer(
        model,
        transformers.TrainingArguments(**training_options()),
        transformers.DataCollatorForLanguageModeling(words, mlm=False),
        train_dataset=[words(text) for text in SENTENCES],
    )
    trainer.train()
    model.save_pretrained("adapter")
    base = transformers.AutoModelForCausalLM.from_pretrained("base").to(DEVICE)
    loaded = peft.PeftModel.from_pretrained(base, "adapter")
    with torch.no_grad():
        logits = [loaded(**batch).logits[:, 1], loaded.merge_and_unload()(**batch).logits[:, 1]]
    report(losses=losses(trainer), weights=weights(model), logits=logits)
