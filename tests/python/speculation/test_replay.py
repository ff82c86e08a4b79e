"""tools/replay, on a tiny model: a replay must go as the run that it recorded."""

import json
import re
import subprocess

import numpy as np
import pytest

TOPICS = ["rivers and rivers and rivers", "rivers and hills", "a b a b a b a b"]


@pytest.fixture(scope="module")
def replay(build, scripted_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("replay")
    lines = [json.dumps({"messages": [{"role": "user", "content": text}]}) for text in TOPICS]
    (folder / "requests").write_text("\n".join(lines))

    def run(*arguments, trace="trace", status=0):
        command = [build / "replay", scripted_model, trace, "context=1024", *map(str, arguments)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    sampling = ["temperature=1.5", "max_tokens=40", "ignore_eos=true"]
    run.recorded = run("--record", "requests", "--each", "--rows", 4, *sampling)
    run.folder = folder
    return run


def figure(report, unit):
    return float(re.search(rf"all:.*?([\d.]+) {unit}", report, re.DOTALL)[1])


def test_a_replay_reports_what_its_recording_did(replay):
    assert figure(replay.recorded, "tokens") == 39 * len(TOPICS)
    assert replay("--each", "--rows", 4) == replay.recorded
    assert figure(replay("--users", 3, "--answers", "2,0-1"), "tokens") == 39 * len(TOPICS)


def test_time_follows_the_costs(replay, scripted_model):
    assert figure(replay("spec=none", "--pass-ms", "1:20,2:30"), "a second") == 50
    itself = [f"draft_model={scripted_model}", "--pass-ms", "1:20,64:40"]
    cheap, dear = (replay(*itself, "--step-ms", ms) for ms in ("1:0.1,64:1", "1:90,64:900"))
    assert figure(cheap, "steps") > 1 > 5 * figure(dear, "steps")
    assert figure(cheap, "a second") > figure(dear, "a second")


def test_there_is_an_example_for_each_token(replay):
    replay("--rows", 4, "--examples", "examples")
    words = np.fromfile(replay.folder / "examples", np.int32)
    at, examples = 3, 0
    while at < len(words):
        assert -1 <= words[at + 1] < words[at]
        at, examples = at + 2 + words[0] + words[at] * words[1], examples + 1
    assert at == len(words)
    assert 38 * len(TOPICS) <= examples <= 39 * len(TOPICS)  # a last token has no tree


def test_mistakes_are_named(replay):
    assert "left the trace" in replay("spec=none", "temperature=100", "min_p=0", status=2)
    assert "from 0 to 2" in replay("--answers", "1-3", status=2)
    assert "ROWS:MS" in replay("--pass-ms", "4:76,1:51", status=2)
    assert "not a trace" in replay(trace="requests", status=2)
