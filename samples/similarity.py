"""Rank sentences by how close they are in meaning to the first, with a pretrained MiniLM.

    pip install 'relaylite[onnx]' 'transformers>=5'
    python samples/similarity.py ["a question" "an answer" "another answer" ...]

The first run downloads 90 MB from Hugging Face.
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer

import relaylite

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 256  # what the model was trained for
EXAMPLE = [
    "How do I make my program run faster?",
    "The recipe needs two eggs and a cup of flour.",
    "Profile the code, then optimise its slowest loop.",
    "She ran the marathon in under three hours.",
    "A good compiler speeds up software.",
]


def embed(sentences: list[str]) -> np.ndarray:
    """One unit vector for each sentence: the mean over its tokens."""
    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)
    encoded = tokenizer(sentences, padding=True, truncation=True, max_length=MOST_TOKENS)
    ids, mask = (np.array(encoded[name], "int64") for name in ("input_ids", "attention_mask"))

    module = relaylite.from_onnx(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    model = relaylite.compile(module)  # for any batch and length
    states = model(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))

    sums = (states * mask[:, :, None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main() -> None:
    query, *candidates = sys.argv[1:] or EXAMPLE
    vectors = embed([query, *candidates])
    print(query)
    for score, sentence in sorted(zip(vectors[1:] @ vectors[0], candidates), reverse=True):
        print(f"{score:6.2f}  {sentence}")


if __name__ == "__main__":
    main()
