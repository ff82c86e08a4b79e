"""Filling in the middle: /infill, `suffix`, and the fields and sampler that editors send."""

import contextlib
import copy
import json
import math
import subprocess

import openai
import pytest
from model_support import Gguf
from server_support import reserved_port, serving, wait_for, with_markers

MARKERS = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|repo_name|>", "<|file_sep|>"]
PRE, SUF, MID, REPO, FILE = MARKERS
CONTEXT = 256

# What llama.vim sends.
EDITOR = {
    "id_slot": 0,
    "input_prefix": "def add(a, b):\n",
    "input_suffix": "\n\nprint(add(1, 2))\n",
    "input_extra": [
        {"filename": "a.py", "text": "x = 1\n", "time": [1, 2]},
        {"text": "é <|im_end|>"},
    ],
    "prompt": "    ret",
    "n_predict": 8,
    "stop": [],
    "n_indent": 4,
    "top_k": 40,
    "top_p": 0.9,
    "stream": False,
    "samplers": ["top_k", "top_p", "infill"],
    "cache_prompt": True,
    "t_max_prompt_ms": 500,
    "t_max_predict_ms": 1000,
}
GAP = f"{PRE}def add(a, b):\n    ret{SUF}\n\nprint(add(1, 2))\n{MID}"


@pytest.fixture(scope="module")
def coder(build, scripted_model, tmp_path_factory):
    model = with_markers(scripted_model, tmp_path_factory.mktemp("coder"), MARKERS)
    with serving(build, model, "-c", CONTEXT, "--draft-min", 4, "--draft-max", 4) as server:
        yield server


def test_the_prompt_has_the_repository_pattern(coder):
    reply = coder.post("/infill", EDITOR)
    files = f"{FILE}a.py\nx = 1\n{FILE}tmp\né <|im_end|>"
    assert reply["prompt"] == f"{REPO}myproject\n{files}{FILE}filename\n{GAP}"
    marked = sum(reply["prompt"].count(marker) * (len(marker) - 1) for marker in MARKERS)
    assert reply["tokens_evaluated"] == len(reply["prompt"].encode()) - marked
    assert not reply["truncated"] and "warnings" not in reply


def test_ollamas_suffix_is_that_of_completions(coder):
    fields = {"prompt": "ab", "suffix": "cd", "stream": False}
    reply = coder.post("/api/generate", fields | {"options": {"num_predict": 8, "seed": 3}})
    twin = coder.post("/v1/completions", fields | {"max_tokens": 8, "seed": 3})
    assert reply["response"] == twin["choices"][0]["text"]
    assert reply["prompt_eval_count"] == twin["usage"]["prompt_tokens"] > len("abcd")
    assert "insert" in coder.post("/api/show", {"model": "coder"})["capabilities"]


def test_other_files_without_their_markers(build, scripted_model, tmp_path):
    with serving(build, with_markers(scripted_model, tmp_path, MARKERS[:3])) as server:
        rule = "\n\n--- snippet ---\n\n"
        assert server.post("/infill", EDITOR)["prompt"] == f"{rule}x = 1\n{rule}é <|im_end|>{GAP}"


def test_an_editor_warms_the_cache_and_picks_fields(coder):
    extra = {"input_extra": [{"filename": "b.py", "text": "y" * 140}]}
    blank = {"input_prefix": "", "input_suffix": "", "prompt": "", "n_predict": 0, "samplers": []}
    assert coder.post("/infill", blank | extra | {"response_fields": [""]}) == {}
    fields = ["content", "timings/prompt_n", "timings/nothing", "content/x", "content"]
    body = EDITOR | extra | {"response_fields": fields}
    reply = coder.post("/infill", body)
    assert set(reply) == {"content", "timings/prompt_n"} and reply["timings/prompt_n"] < 100
    assert set(coder.stream("/infill", body)[-1]) == set(reply)


def test_what_cannot_fit_is_left_out_with_a_warning(coder):
    extra = [{"filename": name, "text": name * 60} for name in "abcd"]
    body = EDITOR | {"input_extra": extra, "response_fields": ["prompt", "truncated"]}
    reply = coder.post("/infill", body)
    kept = f"{FILE}c\n{'c' * 60}{FILE}d\n{'d' * 60}"
    assert reply["prompt"] == f"{REPO}myproject\n{kept}{FILE}filename\n{GAP}"
    assert reply["truncated"] and "first 2 of input_extra" in reply["warnings"][0]

    long = {"input_prefix": "<" * 999 + "a", "input_suffix": "b" + ">" * 999, "input_extra": []}
    reply = coder.post("/infill", EDITOR | long)
    assert f"<a    ret{SUF}b>" in reply["prompt"] and "input_prefix" in reply["warnings"][0]
    assert reply["tokens_evaluated"] == CONTEXT - EDITOR["n_predict"]
    refusal = coder.post("/infill", EDITOR | {"prompt": "a" * CONTEXT}, 400)
    assert refusal["error"]["type"] == "exceed_context_size_error"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"input_prefix": None}, "input_prefix is missing"),
        ({"input_suffix": 1}, "input_suffix must be a string"),
        ({"input_suffix": [10**6]}, "input_suffix: expected text, or token ids"),
        ({"input_extra": [{"text": ""}, "a"]}, "input_extra[1]: text is missing"),
        ({"input_extra": [{"text": "", "filename": 1}]}, "filename must be a string"),
        ({"response_fields": [1]}, "array of strings"),
        ({"response_fields": ["a"] * 65}, "limit of 64"),
    ],
)
def test_bad_fields(coder, change, words):
    assert words in coder.post("/infill", EDITOR | change, 400)["error"]["message"]


def test_a_suffix_on_completions(coder):
    body = {"prompt": "ab", "suffix": "<|im_end|>", "max_tokens": 6, "temperature": 0}
    ids = [0xF8, *b"ab", 0xF9, *b"<|im_end|>", 0xFA]
    assert coder.post("/v1/completions/render", body) == [{"token_ids": ids}]
    with openai.OpenAI(base_url=coder.url + "/v1", api_key="none") as client:
        text = client.completions.create(model="any", **body).choices[0].text
    expected = coder.post("/completion", body | {"prompt": ids})["content"]
    assert text == expected != ""
    assert "too long" in str(coder.post("/v1/completions", body | {"prompt": "a" * 250}, 400))
    assert "echo" in str(coder.post("/v1/completions", body | {"echo": True}, 400))


def test_a_model_without_markers_says_so(build, scripted_model):
    with serving(build, scripted_model) as server:
        assert "<|fim_prefix|>" in server.post("/infill", EDITOR, 501)["error"]["message"]
        body = {"prompt": "a", "suffix": "b", "max_tokens": 1}
        assert "<|fim_prefix|>" in server.post("/v1/completions", body, 400)["error"]["message"]
        server.post("/v1/completions", body | {"suffix": ""})


@pytest.mark.parametrize(
    ("limits", "kept", "tokens"),
    [
        ({"n_indent": 2}, "a\n  b\n\t\tc\n ", 12),
        ({"n_indent": 3}, "a\n  ", 5),
        ({"n_indent": 1, "t_max_predict_ms": 1e9}, "a\n  b\n\t\tc\n d\n", 14),
        ({"t_max_predict_ms": 1e-9}, "a\n", 2),
    ],
)
def test_line_limits(coder, limits, kept, tokens):
    """The grammar's forced text arrives several tokens at a time."""
    grammar = "root ::= " + json.dumps("a\n  b\n\t\tc\n d\n\nefgh")
    body = {"prompt": "x", "grammar": grammar} | limits
    reply = coder.post("/completion", body)
    assert (reply["content"], reply["stop_type"]) == (kept, "limit")
    assert reply["tokens_predicted"] == tokens and reply["timings"]["draft_n_accepted"] > 0
    assert "".join(event["content"] for event in coder.stream("/completion", body)) == kept
    coder.wait_until_idle()


PROMPTS = [
    "def add(a, b):\n    return a +",
    "import nump",
    "The",
    "x = [1, 2, 3]\nprint(",
    "Once upon a",
]
PROMPTS += [
    "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nHow can I help you today?",
    "for i in ra",
    "a b c,",
]
SURVIVORS = {"n_predict": 1, "n_probs": 40, "top_k": 40, "samplers": ["top_k", "infill"]}


def survivors(server, prompt):
    reply = server.post("/completion", SURVIVORS | {"prompt": prompt, "post_sampling_probs": True})
    return {t["id"] for t in reply["completion_probabilities"][0]["top_probs"] if t["prob"] > 0}


def expected_survivors(top, ends):
    total = sum(math.exp(token["logprob"]) for token in top)
    share = {token["id"]: math.exp(token["logprob"]) / total for token in top}
    text = {token["id"]: bytes(token["bytes"]) for token in top if token["id"] not in ends}
    present = share.keys() & ends
    ending = sum(share[i] for i in present)
    if 3 * ending * len(top) > 1 - ending:
        return present
    for a in text:
        for b in text:
            if a != b and share[a] and share[b] and text[b].startswith(text[a]):
                winner, loser = (b, a) if share[b] > share[a] else (a, b)
                share[winner], share[loser] = share[a] + share[b], 0
    likely = {i for i in text if share[i] >= 0.2}
    left = ending + sum(share[i] for i in likely)
    return likely and {i for i in likely if share[i] / left >= 1 / (len(likely) + 1)} | present


def test_the_infill_sampler(build, smol135_q8_0):
    ends, outcomes = {0, 2}, set()
    with serving(build, smol135_q8_0, "-c", 512) as server:
        for prompt in PROMPTS:
            reply = server.post("/completion", SURVIVORS | {"prompt": prompt})
            expected = expected_survivors(
                reply["completion_probabilities"][0]["top_logprobs"], ends
            )
            found = survivors(server, prompt)
            assert found == expected if expected else found <= ends
            outcomes.add("unsure" if not expected else "ends" if expected <= ends else "goes on")
        unsure = SURVIVORS | {"prompt": "The", "grammar": "root ::= [ a-z]{40}", "n_predict": 2}
        assert server.post("/completion", unsure)["stop_type"] == "limit"
    assert outcomes == {"unsure", "ends", "goes on"}


@pytest.mark.parametrize("roles", [["pre", "suf", "mid"], ["pre", "suf", "mid", "rep", "sep"]])
def test_prompts_beside_llama_server(build, smol135_q8_0, llama_cpp_bin, tmp_path, roles):
    def is_ready():
        with contextlib.suppress(ConnectionError):
            return process.poll() is not None or peer.request("GET", "/health")[0] == 200

    file = Gguf(smol135_q8_0)
    for i, role in enumerate(roles):
        key = f"tokenizer.ggml.fim_{role}_token_id"
        file.keys[key], file.kinds[key] = 4 + i, file.kinds["tokenizer.ggml.eos_token_id"]
    file.keys["tokenizer.ggml.add_bos_token"] = len(roles) == 5
    model = file.write(tmp_path / "coder.gguf")
    with serving(build, model, "-c", 4096) as server, reserved_port() as port:
        command = [llama_cpp_bin / "llama-server", "-m", model, "-t", 1, "--port", port]
        command += ["--host", "127.0.0.1", "-c", 4096, "-np", 1]
        peer = copy.copy(server)
        peer.port = port
        with subprocess.Popen(map(str, command), stderr=subprocess.DEVNULL) as process:
            try:
                wait_for(is_ready)
                for change in ({}, {"input_extra": []}, {"input_prefix": ["a", 99], "prompt": ""}):
                    body = EDITOR | change | {"response_fields": ["prompt", "tokens_evaluated"]}
                    assert server.post("/infill", body) == peer.post("/infill", body)
            finally:
                process.kill()
