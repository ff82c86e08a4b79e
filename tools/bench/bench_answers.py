"""Times whole answers with and without speculation, and checks that their bits are equal.

    bench_answers.py MODEL.gguf QUESTIONS.jsonl [--parts groups,sampled,...]

QUESTIONS is Spec-Bench's file. Every answer comes from a new process, so nothing is learned from
earlier prompts. See docs/performance.md.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import FORERUN, ROOT, run_json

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


EIGHT_ROWS = ["--draft-min", "7", "--draft-max", "7"]
UNGUESSABLE = ["--temp", "2", "--top-k", "0", "--top-p", "1", "--min-p", "0", "--ignore-eos"]
PARTS = ["groups", "sampled", "unguessable", "turns", "rewrite", "schema", "eight", "warm"]

# The timings without speculation, if it was run, and with it.
Pair = tuple[Any, Any]
Row = tuple[str, list[Pair]]


def questions_by_group(
    path: Path, per_group: int, groups: list[str] = GROUPS
) -> dict[str, list[list[str]]]:
    """The turns of evenly spaced questions. MT-Bench's categories together are "chat"."""
    found: dict[str, list[list[str]]] = {group: [] for group in GROUPS}
    for row in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
        found.get(row["category"], found["chat"]).append(row["turns"])
    return {
        group: [turns[i * len(turns) // per_group] for i in range(per_group)]
        for group, turns in found.items()
        if group in groups
    }


@dataclass
class Bench:
    model: Path
    threads: int
    questions: dict[str, list[list[str]]]

    def answer(self, *flags: str, warm: bool = False) -> Any:
        common = ["-m", self.model, "-t", self.threads, "--temp", 0, "-n", 128, "--seed", 1]
        return run_json(
            FORERUN, "run", *common, "--json", *flags, *["--no-warm-cache"] * (not warm)
        )

    def compare(self, *flags: str) -> Pair:
        plain, default = self.answer(*flags, "--spec", "none"), self.answer(*flags)
        if (plain["tokens"], plain["logprobs"]) != (default["tokens"], default["logprobs"]):
            sys.exit(f"speculation changed the answer to {flags}")
        return plain["timings"], default["timings"]

    def prompts(self, *groups: str) -> list[str]:
        return [turns[0] for group in groups or GROUPS for turns in self.questions[group]]

    def groups(self) -> Iterator[Row]:
        everything = []
        for group in GROUPS:
            pairs = [self.compare("-p", prompt) for prompt in self.prompts(group)]
            everything += pairs
            yield group, pairs
        yield "**All six groups**", everything

    def sampled(self) -> Iterator[Row]:
        yield "Default sampling", [self.compare("-p", p, "--temp", "0.8") for p in self.prompts()]

    def unguessable(self) -> Iterator[Row]:
        pairs = [self.compare("-p", p, *UNGUESSABLE) for p in self.prompts("chat", "qa")]
        yield "Temperature 2, no truncation", pairs

    def turns(self) -> Iterator[Row]:
        pairs = []
        for first, second in self.questions["chat"]:
            said = [("user", first), ("assistant", self.answer("-p", first)["text"])]
            messages = [{"role": r, "content": c} for r, c in [*said, ("user", second)]]
            prompt = subprocess.check_output(
                [FORERUN, "template", "-m", self.model],
                input=json.dumps({"messages": messages}),
                text=True,
            )
            pairs.append(self.compare("--raw", "-p", prompt))
        yield "A conversation's second turn", pairs

    def rewrite(self) -> Iterator[Row]:
        lines = (ROOT / "tools" / "bench" / "bench.py").read_text().splitlines(keepends=True)[6:106]
        task = "Rename PREFILL to PROMPT_TOKENS, and write out the whole file again."
        prompt = f"```python\n{''.join(lines)}```\n\n{task}"
        yield "Rewriting a 100-line file", [self.compare("-p", prompt, "-n", "1200")]

    def schema(self) -> Iterator[Row]:
        yield "Three tasks in free text", [self.compare("-p", f"{task}.") for task in FORMS]
        flags = [("-p", f"{t}, as JSON.", "-j", json.dumps(form)) for t, form in FORMS.items()]
        yield "The same under a JSON Schema", [self.compare(*each) for each in flags]

    def eight(self, warm: bool = False) -> Iterator[Row]:
        answers = [self.answer("-p", p, *EIGHT_ROWS, warm=warm) for p in self.prompts()]
        yield f"Always 8 rows{', warm cache' * warm}", [(None, a["timings"]) for a in answers]

    def warm(self) -> Iterator[Row]:
        return self.eight(warm=True)


def format_row(label: str, pairs: list[Pair]) -> str:
    tokens = sum(guessed["predicted_n"] - 1 for _, guessed in pairs)
    per_pass = tokens / sum(guessed["passes"] for _, guessed in pairs)
    if pairs[0][0] is None:
        return f"| {label} | | | | {per_pass:.2f} |"
    before, after = (tokens / sum(pair[i]["predicted_ms"] for pair in pairs) * 1e3 for i in (0, 1))
    return f"| {label} | {before:.1f} | {after:.1f} | {after / before:.2f} | {per_pass:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("questions", type=Path)
    parser.add_argument("--per-group", type=int, default=2)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--parts", default=",".join(PARTS), help="default: %(default)s")
    given = parser.parse_args()
    parts = given.parts.split(",")
    if unknown := set(parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(unknown)}")

    bench = Bench(given.model, given.threads, questions_by_group(given.questions, given.per_group))
    print("| Prompts | `--spec none`, tokens/s | Default, tokens/s | Ratio | Tokens a pass |")
    print("|---|--:|--:|--:|--:|")
    for part in parts:
        for label, pairs in getattr(bench, part)():
            print(format_row(label, pairs), flush=True)


if __name__ == "__main__":
    main()
