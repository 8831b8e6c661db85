"""Streams text from a small pretrained language model, and prints how many tokens come a second.

It is a plain PyTorch program, which needs the transformers package:

    python -m oneflow.mock_torch examples/generate.py "The tide comes in"
    python examples/generate.py "The tide comes in"    # the same under PyTorch
"""

import argparse
import importlib
import time
from typing import Any

torch: Any = importlib.import_module("torch")
transformers: Any = importlib.import_module("transformers")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("prompt", nargs="?", default="Once upon a time")
    add("--model", default="openai-community/gpt2", help="a name on the hub, or a folder")
    add("--tokens", type=int, default=100, help="the most to generate")
    add("--temperature", type=float, default=0.8, help="0 always takes the likeliest token")
    add("--seed", type=int, default=0)
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    if not options.prompt or options.tokens < 1 or not options.temperature >= 0:
        parser.error("it needs a prompt, at least one token, and a temperature of 0 or more")
    return options


def main() -> None:
    options = parse_options()
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model).to(options.device)
    prompt = tokenizer(options.prompt, return_tensors="pt").to(options.device)
    settings: dict[str, Any] = {"do_sample": False, "pad_token_id": tokenizer.eos_token_id}
    if options.temperature > 0:
        settings |= {"do_sample": True, "temperature": options.temperature, "top_k": 50}

    # The first tokens wait for kernels to be loaded.
    model.generate(**prompt, max_new_tokens=min(options.tokens, 4), **settings)
    torch.manual_seed(options.seed)
    streamer = transformers.TextStreamer(tokenizer, skip_special_tokens=True)
    began = time.perf_counter()
    text = model.generate(**prompt, max_new_tokens=options.tokens, streamer=streamer, **settings)
    seconds = time.perf_counter() - began
    count = text.shape[1] - prompt["input_ids"].shape[1]
    print(f"\n{count} tokens on {options.device}, {count / seconds:.1f} a second")


if __name__ == "__main__":
    main()
