"""An embedding model that is trained, saved and loaded."""

import json
from pathlib import Path

import sentence_transformers as st
import torch
from sentence_transformers.sentence_transformer import losses, modules
from shared import DEVICE, SENTENCES, bert, report, tokenizer

bert().save_pretrained("base")
tokenizer().save_pretrained("base")
layers = [modules.Transformer("base"), modules.Pooling(16), modules.Dense(16, 8)]
model = st.SentenceTransformer(modules=layers, device=DEVICE)
loss = losses.MultipleNegativesRankingLoss(model)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(2):
    halves = (model.preprocess(texts) for texts in (SENTENCES[:4], SENTENCES[4:8]))
    value = loss([st.util.batch_to_device(half, DEVICE) for half in halves], None)
    value.backward()
    optimizer.step()
    optimizer.zero_grad()
    report(loss=value.item())

model.save("saved")
report(dense=json.loads(Path("saved/2_Dense/config.json").read_text()))
for each in (model, st.SentenceTransformer("saved", device=DEVICE)):
    embeddings = each.encode(SENTENCES[:3])
    report(embeddings=embeddings, similarity=each.similarity(embeddings, embeddings))
