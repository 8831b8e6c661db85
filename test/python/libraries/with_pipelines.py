"""transformers' pipelines for text and images, on models that were saved and loaded."""

import numpy as np
import PIL.Image
import transformers
from shared import DEVICE, SENTENCES, bert, llama, report, tokenizer


def pipeline(task, model, processor):
    model.save_pretrained(task)
    processor.save_pretrained(task)
    return transformers.pipeline(task, task, device=DEVICE)


for task, head in [
    ("text-classification", "ForSequenceClassification"),
    ("token-classification", "ForTokenClassification"),
    ("feature-extraction", "Model"),
]:
    report(**{task: pipeline(task, bert(head), tokenizer())(SENTENCES[:3], batch_size=2)})
report(filled=pipeline("fill-mask", bert("ForMaskedLM"), tokenizer())("the [mask] sat"))

generate = pipeline("text-generation", llama(), tokenizer())
for beams in (1, 3):
    report(text=generate(SENTENCES[:2], max_new_tokens=5, do_sample=False, num_beams=beams))

sizes = {"hidden_size": 12, "num_hidden_layers": 1, "intermediate_size": 8, "image_size": 32}
vit = transformers.ViTForImageClassification(transformers.ViTConfig(**sizes))
classify = pipeline("image-classification", vit, transformers.ViTImageProcessor(size=32))
pixels = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
report(classes=classify(PIL.Image.fromarray(pixels)))
