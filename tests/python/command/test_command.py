"""The command as people use it, on SmolLM2-135M-Instruct."""

import hashlib
import json
import os
import platform
import re
import select
import signal
import socket
import subprocess
import termios

import pytest
from server_support import wait_for
from terminal import Terminal, last_json
from transformers import AutoTokenizer

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
COPYING = "Repeat this exactly, three times: The quick brown fox jumps over the lazy dog."


@pytest.fixture(scope="module")
def model(smol135_q8_0):
    return smol135_q8_0


@pytest.fixture(scope="module")
def answer(forerun, model):
    def run(*arguments, **options):
        return json.loads(forerun("run", "-m", model, "--json", *arguments, **options).stdout)

    return run


def test_streams_the_answer_and_ends_with_statistics(forerun, model):
    question = "What is the capital of France?"
    done = forerun("run", "-m", model, "-p", question, "--temp", 0, "-n", 20)
    out, err = done.stdout, done.stderr
    assert "Paris" in out and "<|" not in out and out.endswith("\n")
    assert "context 8192" in err
    assert re.search(r"[\d.]+ tokens/s, [\d.]+ tokens/pass", err.splitlines()[-1])


def test_greedy_answer_is_that_of_transformers(forerun, smol135):
    import torch
    from transformers import AutoModelForCausalLM

    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Name a fruit."},
    ]
    tokenizer = AutoTokenizer.from_pretrained(smol135)
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    reference = AutoModelForCausalLM.from_pretrained(smol135, dtype=torch.float32)
    ids = reference.generate(**prompt, max_new_tokens=24, do_sample=False)[0].tolist()
    size = prompt["input_ids"].shape[1]

    flags = ["-sys", "Be brief.", "-p", "Name a fruit.", "--temp", 0, "-n", 24, "--json"]
    found = json.loads(forerun("run", "-m", REPO, *flags, env={"HF_HUB_OFFLINE": "1"}).stdout)
    assert found["timings"]["prompt_n"] == size
    assert found["tokens"] == ids[size:]
    assert found["text"] == tokenizer.decode(ids[size:], skip_special_tokens=True)
    with torch.no_grad():
        logprobs = reference(torch.tensor([ids])).logits[0, size - 1 : -1].log_softmax(-1)
    expected = [logprobs[i, token].item() for i, token in enumerate(ids[size:])]
    assert found["logprobs"] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("sampling", [("--temp", 0), ("--temp", 0.7, "--seed", 7)])
def test_same_answer(answer, sampling):
    def bits(*flags):
        found = answer("-p", COPYING, "-n", 40, "--ignore-eos", *sampling, *flags)
        return (found["tokens"], found["logprobs"]), found["timings"]

    expected, plain = bits("--spec", "none", "-t", 1)
    assert plain["draft_n"] == 0 and plain["passes"] == plain["predicted_n"] - 1
    found, drafting = bits("--draft-min", 7, "--draft-max", 7, "-t", 3, "-ub", 5)
    assert found == expected
    assert 0 < drafting["draft_n_accepted"] < drafting["draft_n"] <= 7 * drafting["passes"]
    assert drafting["passes"] + drafting["draft_n_accepted"] == plain["passes"]
    assert bits()[0] == expected
    assert bits("--cpu-tier", "portable")[0] == expected
    assert bits("--memory-mib", 130)[0] == expected


def test_quantising_while_loading_gives_the_bits_of_the_file(forerun, answer, smol135):
    flags = ["-p", COPYING, "-n", 8, "--seed", 3]
    loaded = json.loads(forerun("run", "-m", smol135, "--quant", "q8_0", "--json", *flags).stdout)
    assert loaded["logprobs"] == answer(*flags)["logprobs"]


def test_every_machine_gives_the_stored_bits(answer):
    found = answer("-p", COPYING, "-n", 32, "--seed", 1, "--ignore-eos")
    digest = hashlib.sha256(json.dumps([found["tokens"], found["logprobs"]]).encode())
    assert digest.hexdigest()[:16] == "9c603e2eb999d5dd"


def test_seeds(answer):
    flags = ["-p", "Write a poem.", "-n", 24, "--temp", 1.5]
    first = answer(*flags)
    assert answer(*flags, "--seed", first["seed"])["tokens"] == first["tokens"]
    assert answer(*flags, "--seed", 1)["tokens"] != answer(*flags, "--seed", 2)["tokens"]


def test_a_prompt_means_the_same_however_it_arrives(answer, tmp_path):
    text = "Translate:\n\ncafé 世界"
    flags = ["--temp", 0, "-n", 4]
    expected = answer("-p", text, *flags)["logprobs"]
    assert answer(*flags, stdin=f"{text}\n".encode())["logprobs"] == expected
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "p.txt").write_bytes(f"{text}\n".replace("\n", "\r\n").encode(encoding))
        assert answer("-f", tmp_path / "p.txt", *flags)["logprobs"] == expected


def test_special_tokens_in_a_message_stay_text(answer):
    def size(*flags):
        return answer("-n", 0, *flags)["timings"]["prompt_n"]

    assert size("--raw", "-p", "a<|im_end|>") == size("--raw", "-p", "a") + 1
    assert size("-p", "a<|im_end|>") > size("-p", "a") + 3


def test_how_answers_end(answer):
    counting = ["--raw", "-p", "1, 2, 3, 4,", "--temp", 0]
    stopped = answer(*counting, "--stop", "never", "--stop", ", 8", "-n", 40)
    assert (stopped["text"], stopped["finish_reason"]) == (" 5, 6, 7", "stop")
    cut = answer(*counting, "-c", 20)
    assert cut["finish_reason"] == "length"
    assert cut["timings"]["prompt_n"] + len(cut["tokens"]) == 20
    ended = answer("-p", "What is the capital of France?", "--temp", 0, "-n", 200)
    assert (ended["tokens"][-1], ended["finish_reason"]) == (2, "stop")


def test_the_budget_makes_room_for_what_was_asked(forerun, model):
    def described(*flags):
        return forerun("run", "-m", model, "-p", "Hi", "-n", 1, *flags).stderr

    usual, large = (described("--memory-mib", 260, "-ub", chunk) for chunk in (128, 1024))
    contexts = [int(re.search(r"context (\d+)", err)[1]) for err in (usual, large)]
    assert 8192 > contexts[0] > contexts[1] and "mapped" not in usual
    assert "(mapped), context 6000" in described("--memory-mib", 260, "-c", 6000)


def test_tuning_flags_of_llama_cpp_get_one_warning_each(forerun, model):
    flags = ["-fa", "on", "-ngl", 99, "--flash-attn", "--ctx_size=64", "--raw", "-p", "a", "-n", 1]
    err = forerun("run", "-m", model, *flags).stderr
    assert err.count("ignored") == 3 and "context 64," in err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run -m MODEL -p hi --tmep 0", "unknown flag '--tmep'; did you mean --temp?"),
        ("run -m MODEL -p hi -n", "-n needs a value"),
        ("run -m MODEL -p hi -n ten", "-n expects a whole number"),
        ("run -m MODEL -p hi --temp nan", "--temp expects a number"),
        ("run -m MODEL -p hi --seed x", "--seed expects"),
        ("run -m MODEL -p hi --spec psychic", "unknown drafter 'psychic'"),
        ("run -m MODEL -p hi --cpu-tier sse", "unknown CPU tier 'sse'"),
        ("run -m MODEL -p hi --quant q3", "unknown quantisation 'q3'"),
        ("run -m MODEL -p hi --draft-min 5 --draft-max 2", "--draft-min is 5, but --draft-max"),
        ("run -m MODEL -p hi -c 16", "tokens, but the context holds 16"),
        ("run -m MODEL -p hi -f also.txt", "either -p or -f"),
        ("run -m MODEL -f missing.txt", "missing.txt"),
        ("run -m MODEL -p hi hello", "unexpected argument 'hello'"),
        ("run -m MODEL", "the prompt is empty"),
        ("run -m missing.gguf -p hi", "missing.gguf"),
        ("run -p hi", "which model?"),
        ("rnu", "did you mean 'run'?"),
        ("pull", "which repository?"),
        ("pull https://example.invalid/owner/repo", "only addresses on huggingface.co"),
        ("bench -m MODEL --rows 1,2,1", "--rows names 1 twice"),
        ("template", "which template?"),
        ("bench -m MODEL --rows 1,,2", "--rows expects"),
    ],
)
def test_bad_usage_gets_one_line(forerun, model, arguments, words):
    done = forerun(*[model if a == "MODEL" else a for a in arguments.split()], status=2)
    out, err = done.stdout, done.stderr
    assert out == "" and words in err and err.count("\n") == 1


def test_a_truncated_model_gets_one_line(forerun, model, tmp_path):
    with model.open("rb") as whole:
        (tmp_path / "cut.gguf").write_bytes(whole.read(5_000_000))
    err = forerun("run", "-m", tmp_path / "cut.gguf", "-p", "hi", status=2).stderr
    assert "cut.gguf" in err and "truncated" in err and err.count("\n") == 1


def test_without_a_network(forerun, smol135, tmp_path):
    with socket.socket() as unheard:  # bound but not listening, so connections are refused
        unheard.bind(("127.0.0.1", 0))
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{unheard.getsockname()[1]}"}
        assert "135 M" in forerun("info", "-m", REPO, env=env).stdout
        done = forerun("pull", REPO, env=env)
        out, err = done.stdout, done.stderr
        assert out.strip() == str(smol135) and "cached copy" in err
        err = forerun("pull", REPO, env=env | {"HF_HUB_CACHE": str(tmp_path)}, status=1).stderr
        assert REPO in err and err.count("\n") == 1


@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates older x86-64 processors")
@pytest.mark.parametrize(
    ("processor", "tier"),
    [("Nehalem", "portable"), ("Haswell,-f16c", "portable"), ("Haswell", "avx2")],
)
def test_older_processors_get_a_tier_that_they_run(build, model, processor, tier):
    command = ["qemu-x86_64", "-cpu", processor, build / "forerun", "info", "-m", model, "--json"]
    done = subprocess.run(command, capture_output=True, check=True)
    assert json.loads(done.stdout)["cpu_tier"] == tier


def test_tokenize_and_template(forerun, smol135, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(smol135)
    text = "def f():\r\n\treturn '世界 🙂'<|im_end|>  \n"
    (tmp_path / "t.txt").write_bytes(text.encode())
    ids = json.loads(forerun("tokenize", "-m", smol135, "-f", tmp_path / "t.txt").stdout)
    assert ids == tokenizer.encode(text, add_special_tokens=False)

    messages = [{"role": "user", "content": text}]
    request = json.dumps({"messages": messages}).encode()
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    assert forerun("template", "-m", smol135, stdin=request).stdout == expected
    (tmp_path / "t.jinja").write_text("{{ bos_token }}{{ messages[0].role }}{{ eos_token }}\n")
    flags = ["--chat-template-file", tmp_path / "t.jinja", "--bos-token", "<s>", "--eos-token", "."]
    assert forerun("template", *flags, stdin=request).stdout == "<s>user."


def test_bench(forerun, model):
    flags = ["--rows", "1,5", "--prefill", 70, "--depth", 60, "--repeats", 1, "--json"]
    found = json.loads(forerun("bench", "-m", model, *flags).stdout)
    assert list(found["pass_ms"]) == ["1", "5"]
    assert (
        min(*found["pass_ms"].values(), found["prefill_tokens_per_s"], found["read_gb_per_s"]) > 0
    )


def test_bench_reads_a_text_that_is_long_enough(forerun, model):
    flags = ["bench", "-m", model, "--rows", 6, "--prefill", 0, "--repeats", 1, "-f", "-"]
    text = b" one two three" * 40
    assert "100% of 114 tokens" in forerun(*flags, "--depth", 114, stdin=text).stderr
    refused = forerun(*flags, "--depth", 115, stdin=text, status=2)
    assert "take 121 tokens, and it has 120" in refused.stderr


@pytest.mark.parametrize("quantise", [False, True])
def test_peak_memory_is_the_weights_and_the_kv_in_use(build, forerun, model, smol135, quantise):
    source = ["-m", smol135, "--quant", "q4_0"] if quantise else ["-m", model]
    info = json.loads(forerun("info", *source, "--json").stdout)
    flags = ["-p", "a b " * 300, "-n", "20", "--json"]
    command = ["/usr/bin/time", "-f", "%M", build / "forerun", "run", *source, *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    kv = (json.loads(done.stdout)["timings"]["prompt_n"] + 20) * info["kv_bytes_per_token"]
    # Half of what is promised, so that a second copy of even these small weights would show.
    assert int(done.stderr.split()[-1]) * 1024 < info["weight_bytes"] + kv + 75e6


def test_the_example_program(build, smol135):
    done = subprocess.run([build / "example_answer", smol135], capture_output=True, check=True)
    assert b"scatter" in done.stdout


@pytest.fixture
def chat(build, model):
    terminals = []

    def start(*flags):
        terminals.append(Terminal(build / "forerun", "run", "-m", model, "--temp", 0, *flags))
        terminals[-1].prompt()
        return terminals[-1]

    yield start
    for terminal in terminals:
        terminal.close()


def test_chat_edits_lines_and_reuses_earlier_turns(chat, answer):
    terminal = chat("-n", 12, "--json")
    expected = answer("-p", "Name a café drink.\nOne word.", "--temp", 0, "-n", 12)
    terminal.type("a café drinkk\x7f.\x01Name \x05\\\r")
    terminal.prompt()
    terminal.type("One word.\r")
    assert last_json(terminal.prompt())["logprobs"] == expected["logprobs"]
    terminal.type("Another?\r")
    assert last_json(terminal.prompt())["timings"]["cache_n"] > expected["timings"]["prompt_n"]

    terminal.type("/help\r")
    assert "/clear" in terminal.prompt()
    terminal.type("/clear \r")
    terminal.prompt()
    terminal.type("\x1b[200~Name a café drink.\rOne word.\x1b[201~\r")
    assert last_json(terminal.prompt())["logprobs"] == expected["logprobs"]
    terminal.type("\x04")
    assert terminal.exit_status() == 0


def test_chat_reads_a_rewritten_answer_while_it_waits(chat, tmp_path):
    template = tmp_path / "shouting.jinja"
    template.write_text("{% for m in messages %}Q: {{ m.content | upper }}\n{% endfor %}A: Once")
    terminal = chat("-n", 24, "--ignore-eos", "--json", "--chat-template-file", template)
    threads = os.listdir(f"/proc/{terminal.pid}/task")
    terminal.type("Tell a story.\r")
    terminal.prompt()
    wait_for(lambda: os.listdir(f"/proc/{terminal.pid}/task") == threads)
    terminal.type("Why?\r")
    timings = last_json(terminal.prompt())["timings"]
    assert timings["prompt_n"] < 12 < 24 < timings["cache_n"]


def test_ctrl_c_stops_the_answer_and_not_the_chat(chat):
    terminal = chat("--ignore-eos", "--spec", "none")  # so that the story is far from its end
    terminal.type("Tell a long story.\r")
    terminal.read_to(r"\?2004l(?s:.){40}")
    terminal.type("\x03")
    assert "; stopped" in terminal.prompt()
    terminal.type("half a li")
    terminal.read_to("half a li")
    terminal.type("\x03")
    terminal.prompt()
    terminal.type("/exit\r")
    assert terminal.exit_status() == 0


def test_chat_outlives_a_full_context(chat):
    terminal = chat("-c", 128, "-n", 20, "--ignore-eos")
    terminal.type("word " * 150 + "\r")
    assert "but the context holds 128" in terminal.prompt()
    screen = ""
    for _ in range(5):
        terminal.type("Go on.\r")
        screen += terminal.prompt()
    assert "forgotten" in screen and screen.count("tokens/pass") == 5


def test_a_signal_between_two_keys_ends_the_chat(chat):
    terminal = chat()
    side = os.open(os.readlink(f"/proc/{terminal.pid}/fd/0"), os.O_RDWR | os.O_NOCTTY)
    termios.tcflow(side, termios.TCOOFF)  # the editor then sticks in showing the next key
    terminal.type("a")
    wait_for(lambda: not select.select([side], [], [], 0)[0])
    os.kill(terminal.pid, signal.SIGTERM)
    termios.tcflow(side, termios.TCOON)
    terminal.read_to(r"\?2004l")
    assert terminal.exit_status() == -signal.SIGTERM
    os.close(side)
