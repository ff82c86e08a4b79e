"""Measures the mean KL divergence from transformers in float32, over answers about pictures.

    PYTHONPATH=python image_quality.py FOLDER PICTURE... [--gguf MODEL.gguf MMPROJ.gguf]...

Each engine resizes the picture and renders the prompt by itself. forerun writes a greedy answer,
and transformers scores it. See docs/performance.md.
"""

import argparse
import copy
from pathlib import Path
from typing import Any

import forerun
import numpy as np
import torch
import transformers
from bench_images import QUESTION, about
from numpy.typing import NDArray
from PIL import Image

ANSWER_TOKENS = 48
TOP = 1000  # the most that forerun reports; all other tokens count as one


class Reference:
    """transformers, having read a picture and all but the last token of the question."""

    def __init__(self, network: Any, processor: Any, picture: Path) -> None:
        parts = [{"type": "image"}, {"type": "text", "text": QUESTION}]
        chat = [{"role": "user", "content": parts}]
        text = processor.apply_chat_template(chat, add_generation_prompt=True)
        inputs = processor(text=text, images=[Image.open(picture)], return_tensors="pt")
        self.network, self.prompt = network, inputs.pop("input_ids")
        del inputs["attention_mask"]
        self.cache = network(self.prompt[:, :-1], **inputs, use_cache=True).cache

    def logprobs(self, answer: list[int]) -> NDArray[np.float64]:
        ids = torch.tensor([[int(self.prompt[0, -1]), *answer[:-1]]])
        logits = self.network(ids, cache=copy.deepcopy(self.cache)).logits[0]
        return np.asarray(logits.double().log_softmax(-1))


def divergence(base: NDArray[np.float64], top: dict[int, float]) -> float:
    p, q = np.exp(base[list(top)]), np.exp(list(top.values()))
    p, q = (np.append(chances, max(1 - chances.sum(), 1e-7)) for chances in (p, q))
    p, q = p / p.sum(), q / q.sum()
    return float(p @ np.log(p / q))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("pictures", type=Path, nargs="+")
    parser.add_argument("--gguf", type=Path, nargs=2, action="append", default=[])
    given = parser.parse_args()

    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    processor = transformers.AutoProcessor.from_pretrained(given.folder)
    network = transformers.AutoModelForImageTextToText.from_pretrained(
        given.folder, dtype="float32"
    )
    models = {"Folder": forerun.Model(given.folder)}
    models |= {file.name: forerun.Model(file, mmproj=mmproj) for file, mmproj in given.gguf}

    print(f"| Picture | {' | '.join(models)} |\n|---|{'--:|' * len(models)}")
    for picture in given.pictures:
        reference, cells = Reference(network, processor, picture), []
        for model in models.values():
            answer = model.generate(
                [about(picture)], temperature=0, max_tokens=ANSWER_TOKENS, top_logprobs=TOP
            )
            rows = zip(reference.logprobs(answer.tokens), answer.top_logprobs, strict=True)
            cells.append(f"{np.mean([divergence(base, top) for base, top in rows]):.2g}")
        print(f"| {picture.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
