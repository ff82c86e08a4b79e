"""Slash commands, quoted messages and saved chats, on a tiny model."""

import json
import re
import shutil

import pytest
from server_support import says
from terminal import Terminal, last_json

FLAGS = ["-t", 1, "-n", 6, "-s", 1, "--json", "--no-warm-cache", "--ignore-eos"]
QUOTES = '"""'
SAVED = {
    "forerun_chat": 1,
    "model": "some/other",
    "think": "false",
    "parameters": {"temperature": "0.5", "stop": ["é", "a b"]},
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Café?"},
        {"role": "assistant", "content": "Oui.\n"},
    ],
}


@pytest.fixture
def chat(build, scripted_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stores = ("XDG_DATA_HOME", "XDG_CACHE_HOME", "HF_HUB_CACHE", "OLLAMA_MODELS")
    env = {name: str(tmp_path / name) for name in stores} | {"HF_HUB_OFFLINE": "1"}
    terminals = []

    def start(*flags):
        command = [build.absolute() / "forerun", "run", scripted_model, *FLAGS, *flags]
        terminals.append(Terminal(*command, env=env))
        terminals[-1].prompt()
        return terminals[-1]

    yield start
    for terminal in terminals:
        terminal.close()


@pytest.fixture(scope="module")
def once(forerun, scripted_model):
    return lambda *words: json.loads(forerun("run", scripted_model, *FLAGS, *words).stdout)


def bits(terminal, *lines):
    return last_json(terminal.enter(*lines))["logprobs"]


def saved(terminal):
    assert "saved in" in terminal.enter("/save ./now.json")
    with open("now.json") as file:
        return json.load(file)


def sent(terminal):
    return [m["content"] for m in saved(terminal)["messages"] if m["role"] == "user"]


@pytest.mark.parametrize(
    ("lines", "flags"),
    [
        (["/set system Be  brief."], ["-sys", "Be  brief."]),
        (['/set system "Be brief."'], ["-sys", "Be brief."]),
        ([f"/set system {QUOTES}Be", f"brief.{QUOTES}"], ["-sys", "Be\nbrief."]),
        (["/set parameter temperature 0"], ["--temp", 0]),
        (["/set parameter temp 9", "/set parameter top-k 0"], ["--temp", 9, "--top-k", 0]),
        (["/set parameter num_predict 2"], ["-n", 2]),
        (["/set parameter seed 7"], ["-s", 7]),
        (["/set format json"], ["-j", '{"type": "object"}']),
        (['/set format {"const": "abcdefgh"}'], ["-j", '{"const": "abcdefgh"}']),
    ],
)
def test_set_gives_the_bits_of_the_flag(chat, forerun, scripted_model, once, lines, flags):
    status = 1 if "-j" in flags else 0  # the token limit cuts its JSON
    done = forerun("run", scripted_model, "Hi", *FLAGS, *flags, status=status)
    assert (
        bits(chat(), *lines, "Hi") == json.loads(done.stdout)["logprobs"] != once("Hi")["logprobs"]
    )


def test_what_was_set_can_be_taken_back(chat, once):
    terminal = chat("-sys", "Shout.", "--format", "json")
    terminal.enter("/set parameter top_k 1", "/set parameter top_k default")
    assert bits(terminal, "/set nosystem", "/set noformat", "Hi") == once("Hi")["logprobs"]


def test_think_reaches_the_template(chat, forerun, scripted_model):
    template = [
        "--chat-template",
        "{{ raise_exception(enable_thinking ~ ':' ~ reasoning_effort) }}",
    ]
    terminal = chat(*template)
    for line, flag, seen in [
        ("/set think", "--think", "True:"),
        ("/set think high", "--think=high", "True:high"),
        ("/set nothink", "--think=false", "False:"),
    ]:
        assert re.search(rf"{seen}\s", terminal.enter(line, "Hi"))
        assert re.search(
            rf"{seen}\s", forerun("run", scripted_model, flag, "Hi", *template, status=2).stderr
        )


def test_hidethinking(forerun, scripted_model):
    ((token, bias),) = says("thought")["logit_bias"].items()
    run = ["run", scripted_model, "Hi", "-t", 1, "-l", f"{token}+{bias}"]
    shown, hidden = forerun(*run), forerun(*run, "--hidethinking")
    assert shown.stdout == hidden.stdout == "It is four.\n"
    assert "Let me see." in shown.stderr and "Let me" not in hidden.stderr


def test_mistakes_are_named_and_change_nothing(chat, once):
    terminal = chat()
    for line, message in {
        "/frobnicate now": "unknown command '/frobnicate'; /? lists them",
        "/claer": "did you mean /clear?",
        "/set sytem x": "unknown command '/set sytem'; did you mean /set system?",
        "/show nothing": "unknown command '/show nothing'",
        "/set": "/set nothink",
        "/? show": "/show template",
        "/bye now": "/bye takes nothing",
        "/save": "/save takes NAME",
        "/set parameter top_k": "top_k needs a value",
        "/set parameter top_k many": "top_k expects a whole number",
        "/set parameter top_k 1 2": "takes one value",
        "/set parameter temperture 1": "did you mean temperature?",
        "/set parameter stop 'a": "a quote is not closed",
        "/set parameter num_gpu 9": "--device cuda",
        "/set parameter quant q4_0": "start with --quant",
        "/set parameter num_ctx big": "num_ctx expects a whole number",
        "/set think hard": "think expects",
        "/set format yaml": "format expects json",
        '/set format {"type": "nonsense"}': "#/type",
        "/load nothing": "no chat is saved under that name",
    }.items():
        screen = terminal.enter(line)
        assert message in screen and '"text"' not in screen, line
    assert bits(terminal, "Hi") == once("Hi")["logprobs"]
    terminal.type("/bye\r")
    assert terminal.exit_status() == 0


def test_show(chat):
    terminal = chat("--top-k", 7, "-c", 512)
    terminal.enter("/set parameter stop a 'b c'", "/set parameter min_p 0.25", "/set system Hush.")
    screen = terminal.enter("/show parameters")
    for row in ("top_k +7", "min_p +0.25", 'stop +"a" "b c"', "seed +1", "num_ctx +512"):
        assert re.search(rf"\n  {row}\r", screen), screen
    assert "Hush." in terminal.enter("/show system")
    assert "add_generation_prompt" in terminal.enter("/show template")
    assert "llama" in terminal.enter("/show info")
    assert "no license" in terminal.enter("/show license")


def test_a_message_may_start_with_a_path(chat):
    messages = [
        "/etc/hosts is empty",
        "/tmp is full",
        "/notes.txt?",
        "// why",
        "/ 2",
        "/no_think Hi",
    ]
    terminal = chat()
    terminal.enter(*messages, f"{QUOTES}/bye{QUOTES}")
    assert sent(terminal) == [*messages, "/bye"]


def test_quoted_messages(chat):
    terminal = chat()
    code = ["def f():", f"    {QUOTES}Doc.{QUOTES}", "", "    return 1 \\", "/bye"]
    terminal.enter(QUOTES, *code, QUOTES)
    terminal.enter(f"{QUOTES}one", f"two{QUOTES} ")
    terminal.enter(f"\x1b[200~{QUOTES}Doc.{QUOTES}\rimport os\x1b[201~")
    terminal.enter(QUOTES * 2, f"{QUOTES}never mind")
    terminal.type("\x03")
    terminal.prompt()
    terminal.enter(f"a {QUOTES} b")
    expected = ["\n".join(code), "one\ntwo", f"{QUOTES}Doc.{QUOTES}\nimport os", f"a {QUOTES} b"]
    assert sent(terminal) == expected


def test_a_loaded_chat_goes_on_as_the_saved_one_does(chat, tmp_path):
    first = chat()
    first.enter("/set system Hush.", "/set parameter seed 5", "/set parameter temperature 2")
    first.enter("/set parameter stop xx 'y y'", "Hi", "/save my work")
    (path,) = (tmp_path / "XDG_DATA_HOME/forerun/chats").iterdir()
    assert path.name == "my work.json"
    assert [p.stat().st_mode & 0o777 for p in (path, path.parent)] == [0o600, 0o700]
    second = chat()
    assert "loaded 2 messages" in second.enter("Unrelated", '/load "my work"')
    assert bits(second, "More") == bits(first, "More") != bits(chat(), "More")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_loads_whole(chat, tmp_path, scripted_model, encoding):
    text = json.dumps(SAVED, indent=2, ensure_ascii=False).replace('"0.5"', "0.5")
    (tmp_path / "old.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    terminal = chat()
    assert "/load some/other" in terminal.enter("/load old.json")
    assert saved(terminal) == SAVED | {"model": str(scripted_model)}


def test_a_damaged_file_leaves_the_chat_alone(chat, tmp_path):
    terminal = chat()
    terminal.enter("Mine")
    system, user, answer = SAVED["messages"]
    for change, message in [
        ({"forerun_chat": 3}, "needs a later release"),
        ({"forerun_chat": None}, "not a saved chat"),
        ({"images\x1b[2J": []}, 'unknown member "images\\x1b[2J"'),
        ({"parameters": {"top_k": "x"}}, "top_k expects"),
        ({"parameters": {"prefix_cache": "x"}}, "prefix_cache is fixed"),
        ({"messages": [system, user]}, "has no answer"),
        ({"messages": [user, user]}, 'messages[1]: expected the role "assistant"'),
        ({"messages": [user, answer | {"tool_calls": []}]}, "tool_calls"),
        (None, "line 1"),
    ]:
        (tmp_path / "bad.json").write_text(json.dumps(SAVED | change) if change else "{")
        assert message in terminal.enter("/load bad.json")
    assert sent(terminal) == ["Mine"]


def test_save_replaces_only_a_chat_and_asks_unless_it_is_this_one(chat, tmp_path):
    terminal = chat()
    (tmp_path / "config.json").write_text("{}")
    assert "will not overwrite" in terminal.enter("Hi", "/save config.json")
    assert (tmp_path / "config.json").read_text() == "{}"

    path = tmp_path / "old.json"
    path.write_text(json.dumps(SAVED))
    for answer, kept in (("", True), ("y", False)):
        terminal.type("/save old.json\r")
        terminal.read_to(r"\[y/N\] ")
        terminal.type(f"{answer}\r")
        terminal.prompt()
        assert (json.loads(path.read_text()) == SAVED) == kept
    assert "saved in" in terminal.enter("Again", "/save old.json")
    assert len(json.loads(path.read_text())["messages"]) == 4


def test_save_asks_if_another_name_reaches_this_chats_file(chat, tmp_path):
    terminal = chat()
    assert "saved in" in terminal.enter("Hi", "/save a.json")
    assert "saved in" in terminal.enter("/save ./a.json")
    (tmp_path / "A.json").symlink_to("a.json")  # as on a disk that ignores case
    terminal.enter("Again")
    terminal.type("/save A.json\r")
    assert "saved in" not in terminal.read_to(r"\[y/N\] |saved in")
    terminal.type("\r")
    terminal.prompt()
    assert len(json.loads((tmp_path / "a.json").read_text())["messages"]) == 2


def test_a_chat_longer_than_the_context_is_answered_and_saved_whole(chat, tmp_path):
    long = SAVED | {"messages": SAVED["messages"][1:] * 200, "parameters": {}}
    (tmp_path / "long.json").write_text(json.dumps(long))
    terminal = chat("-c", 256)
    screen = terminal.enter("/load long.json", "Hi")
    timings = last_json(screen)["timings"]
    assert "forgotten" in screen and 128 - 40 < timings["cache_n"] + timings["prompt_n"] < 128
    assert len(saved(terminal)["messages"]) == 402
    screen = terminal.enter("/set parameter num_ctx 2048", "Hi")
    timings = last_json(screen)["timings"]
    assert "context 2048" in screen and timings["cache_n"] + timings["prompt_n"] > 900


def test_load_changes_the_model_and_survives_a_broken_one(chat, scripted_model, tmp_path):
    for name, old, new in (
        ("other", '"hidden_size"', '"rope_theta": 50, "hidden_size"'),
        ("broken", "64", "32"),
    ):
        config = shutil.copytree(scripted_model, tmp_path / name) / "config.json"
        config.write_text(config.read_text().replace(old, new))
    staying, changing, failing = chat(), chat(), chat()
    expected = bits(staying, "Hi", "More")
    assert bits(changing, "Hi", "/load ./other", "More") != expected
    assert sent(changing) == ["Hi", "More"] and saved(changing)["model"] == "./other"
    assert bits(failing, "Hi", "/load ./broken", "More") == expected
