"""Times whole answers with and without speculation, and checks that their bits are equal.

    bench_answers.py MODEL.gguf QUESTIONS.jsonl

QUESTIONS is Spec-Bench's file. Every answer comes from a new process, so nothing is learned from
earlier prompts. See docs/performance.md.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from bench import FORERUN, run_json

GROUPS = ["chat", "translation", "summarization", "qa", "math_reasoning", "rag"]
TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def record(**fields: object) -> dict[str, object]:
    required = list(fields)
    return {
        "properties": fields,
        "required": required,
        "type": "object",
        "additionalProperties": False,
    }


def three(item: object) -> dict[str, object]:
    return {"type": "array", "items": item, "minItems": 3, "maxItems": 3}


FORMS = {
    "Name three European capitals": three(record(city=TEXT, country=TEXT, population=NUMBER)),
    "Invent an employee": record(
        first_name=TEXT, last_name=TEXT, age=NUMBER, job_title=TEXT, skills=three(TEXT)
    ),
    "Recommend three novels": three(record(title=TEXT, author=TEXT, year_published=NUMBER)),
}


def prompts_by_group(path: Path, per_group: int) -> dict[str, list[str]]:
    """Evenly spaced first turns. MT-Bench's categories together are "chat"."""
    found: dict[str, list[str]] = {group: [] for group in GROUPS}
    for row in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
        found.get(row["category"], found["chat"]).append(row["turns"][0])
    return {
        group: [turns[i * len(turns) // per_group] for i in range(per_group)]
        for group, turns in found.items()
    }


def compare(model: Path, threads: int, *flags: str) -> tuple[Any, Any]:
    """The timings without speculation and with it."""
    common = [FORERUN, "run", "-m", model, "-t", threads, "--temp", 0, "-n", 128, "--json", *flags]
    plain, default = run_json(*common, "--spec", "none"), run_json(*common)
    if (plain["tokens"], plain["logprobs"]) != (default["tokens"], default["logprobs"]):
        sys.exit(f"speculation changed the answer to {flags}")
    return plain["timings"], default["timings"]


def row(label: str, pairs: list[tuple[Any, Any]]) -> str:
    tokens = sum(plain["predicted_n"] - 1 for plain, _ in pairs)
    before, after = (tokens / sum(pair[i]["predicted_ms"] for pair in pairs) * 1e3 for i in (0, 1))
    per_pass = tokens / sum(default["passes"] for _, default in pairs)
    return f"| {label} | {before:.1f} | {after:.1f} | {after / before:.2f} | {per_pass:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("questions", type=Path)
    parser.add_argument("--per-group", type=int, default=2)
    parser.add_argument("--threads", type=int, default=2)
    given = parser.parse_args()

    print("| Prompts | `--spec none`, tokens/s | Default, tokens/s | Ratio | Tokens a pass |")
    print("|---|--:|--:|--:|--:|")
    everything = []
    for group, prompts in prompts_by_group(given.questions, given.per_group).items():
        pairs = [compare(given.model, given.threads, "-p", prompt) for prompt in prompts]
        everything += pairs
        print(row(group, pairs), flush=True)
    print(row("**All six groups**", everything))

    free, filled = [], []
    for task, schema in FORMS.items():
        free.append(compare(given.model, given.threads, "-p", f"{task}."))
        flags = ["-p", f"{task}, as JSON.", "--json-schema", json.dumps(schema)]
        filled.append(compare(given.model, given.threads, *flags))
    print(row("Three tasks in free text", free))
    print(row("The same under a JSON Schema", filled))


if __name__ == "__main__":
    main()
