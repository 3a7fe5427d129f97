"""Generate text with a pretrained decoder: one executable, and a new shape for every token.

    pip install 'relaylite[onnx]' torch 'transformers>=5'
    python samples/generate.py [--model NAME] [--tokens N] ["a prompt"]

The first run downloads the model from Hugging Face (270 MB for the default) and exports it to
ONNX, in the folder that `--folder` names. PyTorch is needed only for that.
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import platformdirs

import relaylite

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FOLDER = platformdirs.user_cache_path("relaylite") / "decoders"


def cache_layout(name: str) -> tuple[list[str], tuple[int, ...]]:
    """The inputs that hold the keys and values of earlier tokens, and their shape when empty."""
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(name)
    heads = config.num_attention_heads
    size = getattr(config, "head_dim", None) or config.hidden_size // heads
    names = [f"{kind}_{n}" for n in range(config.num_hidden_layers) for kind in ("keys", "values")]
    return names, (1, getattr(config, "num_key_value_heads", heads), 0, size)


def export(name: str, path: Path) -> None:
    """Write one step: from new tokens and the cache, to the next token's scores and the cache."""
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

        def forward(self, tokens: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
            cache, before = DynamicCache(), past[0].shape[2]
            for layer, (keys, values) in enumerate(zip(past[::2], past[1::2])):
                cache.update(keys, values, layer)
            every = torch.arange(before + tokens.shape[1])
            new = every[before:]
            hidden = torch.where(every > new[:, None], torch.finfo(torch.float32).min, 0.0)
            scores = self.model(
                tokens,
                attention_mask=hidden[None, None],
                position_ids=new[None],
                past_key_values=cache,
                logits_to_keep=1,
            ).logits
            return scores, *[part for layer in cache.layers for part in (layer.keys, layer.values)]

    names, (_, heads, _, size) = cache_layout(name)
    example = torch.tensor([[1, 2]]), *[torch.zeros(1, heads, 3, size) for _ in names]
    axes = {"tokens": {1: "new"}} | {input: {2: "past"} for input in names}
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        options = {"input_names": ["tokens", *names], "dynamic_axes": axes, "dynamo": False}
        torch.onnx.export(Step().eval(), example, path, opset_version=17, **options)


def exported(name: str, folder: Path = FOLDER) -> Path:
    """The model's ONNX file. An export that is interrupted leaves nothing behind."""
    home = folder / name.strip("./").replace("/", "--")
    if not home.exists():
        print(f"exporting {name} to {home}", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder) as scratch:
            (unfinished := Path(scratch, "model")).mkdir()
            export(name, unfinished / "step.onnx")
            unfinished.rename(home)
    return home / "step.onnx"


def continuation(
    step: Callable[[dict[str, Any]], Sequence[Any]], prompt: Sequence[int], cache: dict[str, Any]
) -> Iterator[int]:
    """The likeliest token, again and again. The prompt is one call, and each token another."""
    tokens = list(prompt)
    while True:
        scores, *grown = step({"tokens": np.array([tokens], "int64"), **cache})
        tokens, cache = [int(scores.argmax())], dict(zip(cache, grown))
        yield tokens[0]


def empty_cache(name: str) -> dict[str, Any]:
    names, shape = cache_layout(name)
    return dict.fromkeys(names, np.empty(shape, "float32"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("prompt", nargs="?", default="What does a compiler do?")
    parser.add_argument("--model", default=MODEL, help="its name on Hugging Face, or a folder")
    parser.add_argument("--tokens", type=int, default=100, help="the most to generate")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="where exports are kept")
    options = parser.parse_args()
    from transformers import AutoTokenizer, TextStreamer

    tokenizer, text = AutoTokenizer.from_pretrained(options.model), options.prompt
    if tokenizer.chat_template:
        turn = [{"role": "user", "content": text}]
        text = tokenizer.apply_chat_template(turn, add_generation_prompt=True, tokenize=False)
    if not (prompt := tokenizer.encode(text)):
        parser.error("the prompt is empty")

    step = relaylite.compile(relaylite.from_onnx(exported(options.model, options.folder)))
    screen, times = TextStreamer(tokenizer), []
    tokens = continuation(step, prompt, empty_cache(options.model))
    for _, token in zip(range(options.tokens), tokens):
        if token == tokenizer.eos_token_id:
            break
        screen.put(np.array([token]))
        times.append(time.perf_counter())
    screen.end()
    if len(times) > 1:
        print(f"{(len(times) - 1) / (times[-1] - times[0]):.0f} tokens a second", file=sys.stderr)


if __name__ == "__main__":
    main()
