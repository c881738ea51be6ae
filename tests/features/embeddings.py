"""Real sentence embeddings for the tests, computed once and cached in .servers/.

The encoder is sentence-transformers/all-MiniLM-L6-v2 (Apache 2.0), run in numpy so that the tests
need no inference runtime. The sentences come from documentation that is already installed: the
Python language reference, and the docstrings of scipy.stats as a second topic.
"""

import os
import re
from collections import defaultdict
from pydoc_data.topics import topics

import numpy as np
import scipy.special
import scipy.stats

from tests.servers.process import DOWNLOADS, ServerNotInstalledError

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
CACHE_PATH = DOWNLOADS / "sentence-embeddings.npz"
LAYER_COUNT = 6
HEAD_COUNT = 12


def extract_sentences(texts):
    """Return the distinct prose sentences of `texts`, in a seeded random order."""
    paragraphs = (" ".join(part.split()) for text in texts for part in text.split("\n\n"))
    sentences = sorted(
        {
            sentence
            for paragraph in paragraphs
            for sentence in re.split(r"(?<=\.) ", paragraph)
            if re.fullmatch(r"[A-Z][^=>|\\{]{30,300}\.", sentence) and "---" not in sentence
        }
    )
    return np.random.default_rng(0).permutation(sentences).tolist()


def get_python_sentences():
    return extract_sentences(topics.values())


def get_statistics_sentences():
    return extract_sentences(
        getattr(scipy.stats, name).__doc__ or "" for name in scipy.stats.__all__
    )


def encode_sentences(sentences):
    """Return unit-length embeddings: the mean of the last layer's token vectors."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    weights = load_file(hf_hub_download(MODEL, "model.safetensors"))
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.padding = None
    compiled_tokenizer = tokenizer.compile()
    token_ids = [compiled_tokenizer.encode(sentence).ids for sentence in sentences]
    rows_by_length = defaultdict(list)  # Sentences of one length need no attention mask.
    for row, ids in enumerate(token_ids):
        rows_by_length[len(ids)].append(row)
    embeddings = np.empty((len(sentences), 384), np.float32)
    for rows in rows_by_length.values():
        for start in range(0, len(rows), 64):
            block = rows[start : start + 64]
            embeddings[block] = run_bert(weights, np.array([token_ids[row] for row in block]))
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)


def run_bert(weights, token_ids):
    row_count, length = token_ids.shape

    def apply_dense(name, inputs):
        return inputs @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def apply_layer_norm(name, inputs):
        scaled = (inputs - inputs.mean(-1, keepdims=True)) / inputs.std(-1, keepdims=True)
        return scaled * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    hidden = (
        weights["embeddings.word_embeddings.weight"][token_ids]
        + weights["embeddings.position_embeddings.weight"][:length]
        + weights["embeddings.token_type_embeddings.weight"][0]
    )
    hidden = apply_layer_norm("embeddings", hidden.reshape(row_count * length, -1))
    for index in range(LAYER_COUNT):
        layer = f"encoder.layer.{index}"
        query, key, value = (
            apply_dense(f"{layer}.attention.self.{name}", hidden)
            .reshape(row_count, length, HEAD_COUNT, -1)
            .swapaxes(1, 2)
            for name in ("query", "key", "value")
        )
        attention = scipy.special.softmax(query @ key.mT / query.shape[-1] ** 0.5, axis=-1)
        context = (attention @ value).swapaxes(1, 2).reshape(hidden.shape)
        hidden += apply_dense(f"{layer}.attention.output.dense", context)
        hidden = apply_layer_norm(f"{layer}.attention.output", hidden)
        inner = apply_dense(f"{layer}.intermediate.dense", hidden)
        inner *= scipy.special.ndtr(inner)  # GELU.
        hidden += apply_dense(f"{layer}.output.dense", inner)
        hidden = apply_layer_norm(f"{layer}.output", hidden)
    return hidden.reshape(row_count, length, -1).mean(axis=1)


def download():
    """Download the model, and cache the embeddings of both topics."""
    if CACHE_PATH.exists():
        return
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    sentences = {
        "python": get_python_sentences()[:2000],
        "statistics": get_statistics_sentences()[:250],
    }
    try:
        embeddings = {topic: encode_sentences(texts) for topic, texts in sentences.items()}
    except OSError as error:
        raise ServerNotInstalledError(f"cannot download {MODEL}: {error}") from error
    DOWNLOADS.mkdir(exist_ok=True)
    np.savez(CACHE_PATH, **embeddings)


def load_embeddings():
    """Return the embeddings by topic: "python" and "statistics"."""
    if not CACHE_PATH.exists():
        raise ServerNotInstalledError("the sentence embeddings are not computed: make servers")
    return dict(np.load(CACHE_PATH))
