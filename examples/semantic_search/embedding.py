"""Sentence embeddings from a small ONNX model, for the target's transform and for queries alike."""

import os
from pathlib import Path

# Both libraries read these once, when they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import numpy
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, Truncation

MODEL = os.environ.get("EMBEDDING_MODEL") or "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256


def model_file(name):
    if Path(MODEL).is_dir():
        return str(Path(MODEL, name))
    try:
        return hf_hub_download(MODEL, name, local_files_only=True)
    except FileNotFoundError:
        return hf_hub_download(MODEL, name)


# Loaded on import, so a missing model stops the worker at its start and parks no lane.
tokenizer = Tokenizer.from_file(model_file("tokenizer.json")).compile()
session = onnxruntime.InferenceSession(
    model_file("onnx/model_quantized.onnx"), providers=["CPUExecutionProvider"]
)


def embed(text):
    """The mean of the text's token vectors. The collection's cosine distance ignores its length."""
    tokens = tokenizer.encode(text, padding=None, truncation=Truncation(MAX_TOKENS))
    inputs = {
        "input_ids": tokens.ids,
        "attention_mask": tokens.attention_mask,
        "token_type_ids": tokens.type_ids,
    }
    feed = {each.name: numpy.array([inputs[each.name]], numpy.int64) for each in session.get_inputs()}
    return session.run(None, feed)[0][0].mean(axis=0).tolist()


def add_vector(event):
    article = event.data
    return {**article, "embedding": embed(f"{article['title']}. {article['body']}")}
