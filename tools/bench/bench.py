"""Times forerun beside native builds of its peers and another forerun, and writes tables.

The engines take turns, round after round, on the same GGUF files. Every figure is a median over
the rounds, and every ratio a median of ratios from one round. See docs/performance.md.
"""

import argparse
import json
import platform
import signal
import socket
import statistics
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from operator import methodcaller
from pathlib import Path
from typing import Any

from bench_plot import Curves, Limits, plot

ROOT = Path(__file__).resolve().parents[2]
FORERUN = ROOT / "build" / "forerun"
QUESTIONS = ROOT.parent / "shared" / "data" / "spec-bench" / "questions.jsonl"
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
ROWS = [1, 2, 4, 8, 16]
PREFILL = 512
DEPTH = 2048
LOADING = 503
FIRST_PROMPT = "The quickest way to learn a language is"

# Milliseconds by kind of work: a count of rows, "prefill", "deep" or "first".
Times = dict[str, float]
WORK = {
    **{str(rows): f"{rows} row{'s' * (rows > 1)}" for rows in ROWS},
    "prefill": f"Prefill of {PREFILL}",
    "deep": f"1 row after {DEPTH:,}",
    "first": "Start to first token",
}


@dataclass
class Work:
    """Passes of these sizes and a prompt, each after `depth` tokens."""

    rows: list[int]
    prefill: int = 0
    depth: int = 0
    repeats: int = 7

    def labels(self) -> dict[str, str]:
        rows = {str(rows): f"{rows} row{'s' * (rows > 1)}" for rows in self.rows}
        return rows | {"prefill": f"Prefill of {self.prefill}"}


def run_json(*command: object) -> Any:
    done = subprocess.run(
        [str(word) for word in command], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode and not done.stdout:  # an answer that -n has cut short still counts
        sys.exit(f"{command[0]} failed: {done.stderr.strip()[-500:]}")
    return json.loads(done.stdout)


# Takes a route, a body and, unless the reply is JSON, a function that reads it.
Post = Callable[..., Any]


@contextmanager
def serving(*command: object) -> Iterator[Post]:
    """Starts a server on loopback. Gives a function that posts to it, once it is up."""
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    words = [str(word) for word in (*command, "--host", "127.0.0.1", "--port", port)]
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def post(route: str, body: object, read: Callable[[Any], Any] = json.load) -> Any:
        url, headers = f"http://127.0.0.1:{port}{route}", {"Content-Type": "application/json"}
        request = urllib.request.Request(url, json.dumps(body).encode(), headers)
        deadline = time.monotonic() + 300
        while process.poll() is None and time.monotonic() < deadline:
            try:
                return read(direct.open(request, timeout=3600))
            except OSError as failure:
                if isinstance(failure, urllib.error.HTTPError) and failure.code != LOADING:
                    sys.exit(f"{command[0]} gave {failure.code}: {failure.read().decode()}")
                time.sleep(0.02)
        sys.exit(f"{command[0]} did not answer")

    try:
        yield post
    finally:
        process.kill()
        process.wait()


@dataclass
class Forerun:
    name: str
    program: Path
    flags: tuple[object, ...]
    text: tuple[object, ...] = ()  # the flag that gives `bench` one

    def command(self, name: str, model: Path, *flags: object) -> list[str]:
        return list(map(str, (self.program, name, "-m", model, "--json", *self.flags, *flags)))

    def bench(self, model: Path, work: Work) -> list[str]:
        sizes = ["--rows", ",".join(map(str, work.rows)), "--prefill", work.prefill]
        return self.command(
            "bench", model, *sizes, "--depth", work.depth, "--repeats", work.repeats, *self.text
        )

    @staticmethod
    def times(found: Any, work: Work) -> Times:
        return {
            **found["pass_ms"],
            "prefill": work.prefill / (found["prefill_tokens_per_s"] or 1) * 1e3,
            "memory": found["weight_bytes"] / found["read_gb_per_s"] / 1e6,
            "arithmetic": found["parameters"] / (found["integer_gmac_per_s"] or 1e9) / 1e6,
        }

    def time(self, model: Path, work: Work) -> Times:
        return self.times(run_json(*self.bench(model, work)), work)

    @contextmanager
    def filled(self, model: Path, work: Work) -> Iterator[Callable[[], Times]]:
        """Stops `bench` once it has filled its context. Gives a function that lets it go on."""
        with subprocess.Popen(
            self.bench(model, work),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:

            def resume() -> Times:
                process.send_signal(signal.SIGCONT)
                out, messages = process.communicate()
                if process.returncode:
                    sys.exit(f"{self.program} failed: {messages}")
                return self.times(json.loads(out), work)

            try:
                for line in process.stderr or []:
                    print(line, end="", file=sys.stderr)
                    if line.startswith("filling the context: 100%"):
                        break
                else:
                    sys.exit(f"{self.program} did not fill its context")
                process.send_signal(signal.SIGSTOP)
                yield resume
            finally:
                process.kill()

    def first_token(self, model: Path) -> Times:
        start = time.perf_counter()
        run_json(*self.command("run", model, "--raw", "-p", FIRST_PROMPT, "-n", 1))
        return {"first": (time.perf_counter() - start) * 1e3}


@dataclass
class Peer:
    name: str
    folder: Path
    threads: int
    is_ik: bool

    def program(self, name: str) -> Path | None:
        return next(
            (p for p in (self.folder / "bin" / name, self.folder / name) if p.exists()), None
        )

    def bench(self, model: Path, *flags: object) -> Times:
        """The best median for each count of rows, among the settings that the flags list."""
        repack = ["-rtr", 1] if self.is_ik else []
        common = ["-m", model, "-t", self.threads, "-o", "json", *repack]
        times: Times = {}
        for test in run_json(self.program("llama-bench"), *common, *flags):
            ms = statistics.median(test["samples_ns"]) / 1e6 / max(1, test["n_gen"])
            rows = "1" if test["n_gen"] else str(test["n_prompt"])
            times[rows] = min(ms, times.get(rows, ms))
        return times

    def time(self, model: Path, work: Work) -> Times:
        if work.depth:  # each test would fill the context again, so there is only that of one row
            one = (
                ["-n", 0, "-gp", f"{work.depth},32"] if self.is_ik else ["-n", 32, "-d", work.depth]
            )
            attention = "0,1" if work.depth <= DEPTH else "1"  # deeper, only their default
            return self.bench(model, "-p", 0, "-r", 1, "-fa", attention, *one)
        times = self.bench(model, "-p", ",".join(map(str, work.rows[1:])), "-n", 8, "-r", 3)
        cold = ["-w", 0] if self.is_ik else ["--no-warmup"]
        prompt = self.bench(model, "-p", work.prefill, "-n", 0, "-r", 1, *cold)
        return times | {"prefill": prompt[str(work.prefill)]}

    def first_token(self, model: Path) -> Times:
        if not (server := self.program("llama-server")):
            return {}
        start = time.perf_counter()
        with serving(server, "-m", model, "-t", self.threads, "--no-warmup") as post:
            post("/completion", {"prompt": FIRST_PROMPT, "n_predict": 1})
            return {"first": (time.perf_counter() - start) * 1e3}


Engine = Forerun | Peer
Results = dict[str, list[Times]]  # by engine, then by round


def take_turns(engines: list[Engine], rounds: int, time_one: Callable[[Engine], Times]) -> Results:
    results: Results = {engine.name: [] for engine in engines}
    for index in range(rounds):
        for engine in engines:
            print(f"Round {index + 1}: {engine.name}", file=sys.stderr)
            results[engine.name].append(time_one(engine))
    return results


def time_everything(engines: list[Engine], model: Path, rounds: int, deep_rounds: int) -> Results:
    short, deep = Work(ROWS, PREFILL, repeats=5), Work([1], depth=DEPTH, repeats=32)
    results = take_turns(engines, rounds, lambda e: e.time(model, short) | e.first_token(model))
    for name, found in take_turns(engines, deep_rounds, lambda e: e.time(model, deep)).items():
        for times, more in zip(results[name], found, strict=False):
            times["deep"] = more["1"]
    return results


def time_at_depth(engines: list[Engine], model: Path, work: Work) -> Results:
    """A context takes minutes to fill, and the machine's speed drifts. So forerun waits with a
    full one, and is timed straight after the next engine."""
    ours, *others = engines
    assert isinstance(ours, Forerun)
    with ours.filled(model, work) as resume:
        nearest = take_turns(others[:1], 1, lambda e: e.time(model, work))
        results = {ours.name: [resume()]} | nearest
    return results | take_turns(others[1:], 1, lambda e: e.time(model, work))


def median_of(rounds: list[Times], work: str) -> float | None:
    found = [times[work] for times in rounds if work in times]
    return statistics.median(found) if found else None


def shares(rounds: list[Times], work: str) -> list[str]:
    """Of the limits that were measured in the same round."""
    if not work.isdigit():
        return ["", ""]
    peak = statistics.median(int(work) * times["arithmetic"] / times[work] for times in rounds)
    bandwidth = statistics.median(times["memory"] / times[work] for times in rounds)
    return [f"{peak:.0%}", f"{bandwidth:.0%}"]


def table(title: str, results: Results, labels: dict[str, str], with_shares: bool = False) -> str:
    peers = [name for name in results if name != "forerun"]
    heads = [
        *results,
        *(f"× {p}" for p in peers),
        *["Of the peak", "Of the bandwidth"] * with_shares,
    ]
    lines = [f"| {title}, ms | " + " | ".join(heads) + " |", "|---|" + "--:|" * len(heads)]
    for work, label in labels.items():
        if median_of(results["forerun"], work) is None:
            continue
        medians = [median_of(rounds, work) for rounds in results.values()]
        cells = ["" if ms is None else f"{ms:,.0f}" if ms >= 100 else f"{ms:.1f}" for ms in medians]
        for peer in peers:
            pairs = zip(results["forerun"], results[peer], strict=True)
            ratios = [theirs[work] / ours[work] for ours, theirs in pairs if work in theirs]
            cells.append(f"**{statistics.median(ratios):.2f}**" if ratios else "")
        if with_shares:
            cells += shares(results["forerun"], work)
        lines.append(f"| {label} | " + " | ".join(cells) + " |")
    limits = limits_of(results)
    lines.append(
        f"\nLimits: {limits.memory_ms:.1f} ms to read the weights, "
        f"{limits.row_ms:.1f} ms of multiply-adds a row."
    )
    return "\n".join(lines)


def limits_of(results: Results) -> Limits:
    memory, arithmetic = (median_of(results["forerun"], key) for key in ("memory", "arithmetic"))
    return Limits(memory or 0, arithmetic or 0)


def default_model(out: Path) -> Path:
    path = out / "SmolLM2-1.7B-Q4_0.gguf"
    if not path.exists():
        flags = ["-m", DEFAULT_MODEL, "--quant", "q4_0", "-o", str(path)]
        subprocess.run([FORERUN, "quantize", *flags], check=True)
    return path


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.machine()


def read_articles(questions: Path) -> str:
    """Spec-Bench's news articles, one after another."""
    rows = map(json.loads, questions.read_text(encoding="utf-8").splitlines())
    return "\n\n".join(row["turns"][0] for row in rows if row["category"] == "summarization")


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", type=Path, help="GGUF files for the table and the plot"
    )
    files: dict[str, Any] = {"nargs": "+", "type": Path, "default": [], "metavar": "GGUF"}
    parser.add_argument("--rows-of", **files, help="time 1 to 8 rows, as shares of the limits")
    parser.add_argument("--types-of", **files, help="time only 1 row, 4 rows and a short prefill")
    parser.add_argument("--depth-of", **files, help="time those once, after --depth tokens of text")
    parser.add_argument("--depth", type=int, default=12_000)
    parser.add_argument("--questions", type=Path, default=QUESTIONS, help="Spec-Bench's file")
    parser.add_argument("--against", type=Path, help="another forerun program")
    parser.add_argument("--llama", type=Path, help="llama.cpp's build folder")
    parser.add_argument("--ik", type=Path, help="ik_llama.cpp's build folder")
    parser.add_argument("--tier", help="a lower CPU tier of forerun's, to time as a peer")
    parser.add_argument("--cpu-tier", help="for both forerun and --against")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--deep-rounds", type=int, default=1, help="these take minutes each")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "bench")
    given = parser.parse_args()
    needed = [*given.models, *given.rows_of, *given.types_of, *given.depth_of, given.against]
    for path in [*needed, given.depth_of and given.questions]:
        if path and not path.is_file():
            parser.error(f"there is no file {path}")
    return given


def engines_of(given: argparse.Namespace) -> list[Engine]:
    def flags(tier: str | None) -> tuple[object, ...]:
        return ("-t", given.threads, *["--cpu-tier", tier] * bool(tier))

    text: tuple[object, ...] = ()
    if given.depth_of:
        text = ("-f", given.out / "articles.txt")
        (given.out / "articles.txt").write_text(read_articles(given.questions), encoding="utf-8")
    engines: list[Engine] = [Forerun("forerun", FORERUN, flags(given.cpu_tier), text)]
    if given.against:  # release 0.1.0 takes no text, and its attention costs the same on any
        program = given.against.resolve()
        takes_text = b"--file" in subprocess.check_output([program, "bench", "--help"])
        engines.append(Forerun("other forerun", program, flags(given.cpu_tier), text * takes_text))
    if given.tier:
        engines.append(Forerun(given.tier, FORERUN, flags(given.tier), text))
    for name, folder in (("llama.cpp", given.llama), ("ik_llama.cpp", given.ik)):
        if folder:
            peer = Peer(name, folder.expanduser(), given.threads, is_ik=name != "llama.cpp")
            if not peer.program("llama-bench"):
                sys.exit(f"there is no llama-bench in {folder}")
            engines.append(peer)
    return engines


def curves(results: Results, rows: list[int]) -> tuple[Curves, Limits]:
    found = {name: {r: median_of(t, str(r)) or 0 for r in rows} for name, t in results.items()}
    return found, limits_of(results)


def tables(given: argparse.Namespace) -> Iterator[tuple[str, Results]]:
    engines = engines_of(given)
    panels = {}

    def draw(model: Path, results: Results, rows: list[int]) -> None:
        panels[model.stem] = curves(results, rows)
        (given.out / "pass-cost.svg").write_text(plot(panels), encoding="utf-8")

    parts = given.models or given.rows_of or given.types_of or given.depth_of
    for model in given.models if parts else [default_model(given.out)]:
        results = time_everything(engines, model, given.rounds, given.deep_rounds)
        draw(model, results, ROWS)
        yield table(model.stem, results, WORK), results
    for models, rows in ((given.rows_of, list(range(1, 9))), (given.types_of, [1, 4])):
        work = Work(rows, prefill=128)
        for model in models:
            results = take_turns(engines, given.rounds, methodcaller("time", model, work))
            if models is given.rows_of:
                draw(model, results, rows)
            yield table(model.stem, results, work.labels(), with_shares=True), results
    work = Work([1, 4], prefill=256, depth=given.depth, repeats=21)
    for model in given.depth_of:
        results = time_at_depth(engines, model, work)
        yield table(f"{model.stem} after {work.depth:,}", results, work.labels()), results


def main() -> None:
    given = read_arguments()
    given.out.mkdir(parents=True, exist_ok=True)
    tier = f", forerun on {given.cpu_tier}" if given.cpu_tier else ""
    report = [f"{processor()}, {given.threads} threads{tier}."]
    print(report[0])
    everything = []
    for text, results in tables(given):
        print(f"\n{text}", flush=True)
        report.append(text)
        everything.append(results)
        (given.out / "table.md").write_text("\n\n".join(report) + "\n", encoding="utf-8")
        (given.out / "results.json").write_text(json.dumps(everything, indent=1))
    print(f"These and each round's times are in {given.out}", file=sys.stderr)


if __name__ == "__main__":
    main()
