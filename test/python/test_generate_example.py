"""examples/generate.py, on a tiny model in a folder."""

import subprocess
import sys
from pathlib import Path

import tokenizers
import torch
import transformers

EXAMPLE = Path(__file__).parents[2] / "examples" / "generate.py"


def test_it_streams_pytorchs_tokens(tmp_path, device):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{n}": n for n in range(50)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 50}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=2, eos_token_id=None)
    model = transformers.LlamaForCausalLM(config)
    model.save_pretrained(tmp_path)
    expected = model.generate(torch.tensor([[7, 8]]), max_new_tokens=12, do_sample=False)

    options = ["w7 w8", "--model", tmp_path, "--tokens=12", "--temperature=0", f"--device={device}"]
    command = [sys.executable, "-m", "oneflow.mock_torch", EXAMPLE, *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    text, *_, speed = done.stdout.splitlines()
    assert text == " ".join(f"w{n}" for n in expected[0].tolist())
    assert speed.startswith(f"12 tokens on {device}, ")
