"""Accelerator's training loop with its checkpoints, and weights that are offloaded to disk."""

import json
from pathlib import Path

import accelerate
import torch
import transformers
from shared import DEVICE, llama, report, weights

accelerator = accelerate.Accelerator(cpu=DEVICE == "cpu", gradient_accumulation_steps=2)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2)
data = torch.utils.data.TensorDataset(torch.randn(16, 4), torch.randn(16, 1))
loader = torch.utils.data.DataLoader(data, 4, shuffle=True)
model, optimizer, loader, schedule = accelerator.prepare(model, optimizer, loader, schedule)
for _ in range(2):
    for x, y in loader:
        with accelerator.accumulate(model):
            loss = torch.nn.functional.mse_loss(model(x), y)
            accelerator.backward(loss)
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        report(loss=accelerator.gather(loss.detach()))
    accelerator.save_state("state")
    accelerator.wait_for_everyone()
    accelerator.load_state("state")
report(weights=weights(model))

if accelerator.is_main_process:
    tokens = torch.tensor([[4, 5, 6]], device=DEVICE)
    llama().save_pretrained("base")
    places = dict.fromkeys(("model.embed_tokens", "model.rotary_emb", "lm_head"), DEVICE)
    places |= {"model.layers.0": "disk", "model.layers.1": "cpu", "model.norm": "disk"}
    load = transformers.AutoModelForCausalLM.from_pretrained
    spread = load("base", device_map=places, offload_folder="spread")
    with accelerate.init_empty_weights():
        empty = llama()
    filled = accelerate.load_checkpoint_and_dispatch(empty, "base", places, offload_folder="filled")
    on_disk = accelerate.disk_offload(load("base"), "disk", torch.device(DEVICE))
    on_host = accelerate.cpu_offload(load("base"), torch.device(DEVICE))
    with torch.no_grad():
        report(logits=[each(tokens).logits[0, -1] for each in (spread, filled, on_disk, on_host)])
    report(index=json.loads(Path("disk/index.json").read_text()))
accelerator.end_training()
