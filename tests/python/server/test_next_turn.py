"""The prefix survives a turn: the agent benchmark's counts, and reading ahead while idle."""

import re
from dataclasses import replace

import family_models
import pytest
import tokenizer_support
from agent_session import CLIENTS, Server, read_session
from agent_support import CHAT, RESPONSES, assistant, rendered, user
from bench_agent import added_up, count_reading, dictation, plan_work, race
from server_support import serving, wait_for
from tokenizers import Tokenizer

TURNS, AHEAD = "forerun:read_ahead_turns", "forerun:read_ahead_tokens_total"
HEADING = 8  # tokens before the words of a message, at most

# template: a family with the same kinds of layer, the end token, and other markers
MODELS = {
    "smollm3": ("smollm3", "<|im_end|>", ""),
    "qwen3.5": ("qwen35", "<|im_end|>", ""),
    "gemma-4": (
        "gemma4-31b",
        "<turn|>",
        '<|turn> <|think|> <|channel> <channel|> <|tool> <tool|> <|tool_call> <tool_call|> <|"|> '
        "<|tool_response> <tool_response|>",
    ),
    "gpt-oss": (
        "gpt-oss",
        "<|return|>",
        "<|start|> <|end|> <|channel|> <|message|> <|constrain|> <|call|>",
    ),
}


@pytest.fixture(scope="module")
def model(smol135, shared_data, tmp_path_factory):
    """Gives random weights with a published template, and a real vocabulary."""
    made = {}

    def make(name):
        if name in made:
            return made[name]
        family, end, markers = MODELS[name]
        words = Tokenizer.from_file(str(smol135 / "tokenizer.json"))
        words.add_special_tokens([end, *markers.split()])
        words.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>"])
        sizes = {"vocab_size": words.get_vocab_size(), "max_position_embeddings": 16384}
        ends = {"bos_token_id": None, "eos_token_id": words.token_to_id(end)}
        small = {"hidden_size": 32, "num_attention_heads": 2, "tie_word_embeddings": True}
        folder = tmp_path_factory.mktemp("model")
        family_models.make(family, texts=(), **sizes, **ends, **small).save_pretrained(folder)
        template = (shared_data / "chat-templates" / f"{name}.jinja").read_text()
        settings = {"eos_token": end, "chat_template": template}
        made[name] = tokenizer_support.write_folder(folder, words, tokenizer_config=settings)
        return made[name]

    return make


def restartable(build, folder, cache):
    flags = ["-t", 1, "-c", 12000, "--no-warm-cache", "--spec", "grammar", "--prefix-cache", cache]
    return Server(build / "forerun", "serve", "-m", folder, *flags)


@pytest.mark.parametrize(
    ("name", "client", "thinks", "rewritten_at"),
    [
        ("smollm3", "chat", False, set()),
        ("qwen3.5", "messages", True, {7}),  # the user's question, before which reasoning goes
        ("gemma-4", "responses", True, {2, 4, 7}),  # and the two calls that follow text
        ("gpt-oss", "forgetful", True, {2, 3, 4, 5, 6, 7, 8, 9}),
    ],
)
def test_a_session_reads_what_is_new(build, model, tmp_path, name, client, thinks, rewritten_at):
    with restartable(build, model(name), tmp_path / "cache") as server:
        counts = count_reading(read_session(thinks), server, CLIENTS[client])
    total = added_up(counts)
    assert {i for i, count in enumerate(counts) if count.rewritten} == rewritten_at, counts
    assert total.excess <= 0.05, counts
    assert total.read <= 1.05 * total.new, counts  # no request waits for what was rewritten


def test_a_server_that_forgets_at_the_restart_has_an_excess(build, model):
    flags = ["-t", 1, "-c", 12000, "--no-warm-cache", "--spec", "grammar"]
    session = read_session(thinks=False)
    steps = [*session.steps[:2], replace(session.steps[2], restart=True)]
    with Server(build / "forerun", "serve", "-m", model("smollm3"), *flags) as server:
        counts = count_reading(replace(session, steps=steps), server, CLIENTS["chat"])
    assert added_up(counts).excess > 0.5, counts


def test_both_sides_of_a_race_do_the_same_work(build, scripted_model, tmp_path):
    session = read_session(thinks=False)
    with restartable(build, scripted_model, tmp_path / "cache") as ours:
        plan = plan_work(session, ours)
    for work in plan:
        work.prompt, work.answer_tokens = work.prompt[:: len(work.prompt) // 50], 3
    peer = Server(build / "forerun", "serve", "-m", scripted_model, "-t", 1, "--no-warm-cache")
    times = race(plan, ours, peer)
    assert [[t.wrote for t in each] for each in times.values()] == [[3] * 10] * 2
    assert [each[0].read for each in times.values()] == [len(plan[0].prompt)] * 2


# ---- Reading ahead, with a recurrent model whose template drops past reasoning ----

ANSWER = " ".join(f"Point {i} is settled." for i in range(40))
QUESTION = [user("What is settled? " * 20)]


def ask(server, messages, **fields):
    tokens = server.post("/tokenize", {"content": f"Let me see.\n</think>\n\n{ANSWER}"})["tokens"]
    return server.post(CHAT, {"messages": messages} | dictation(tokens) | fields)


def settle(server):
    wait_for(lambda: server.metrics()[TURNS] == 0)
    return server.metrics()[AHEAD]


def read_by(reply):
    usage = reply["usage"]
    return usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]


def follow_up(server, **fields):
    body = {"messages": [*QUESTION, assistant(ANSWER), user("Why?")], "max_tokens": 4, "seed": 1}
    return server.post(CHAT, body | {"logprobs": True} | fields)


@pytest.fixture(scope="module")
def server(build, model):
    with serving(build, model("qwen3.5"), "-c", 4096, "--spec", "grammar") as running:
        yield running


def test_the_next_turn_reads_only_its_message_and_gives_the_same_bits(server):
    before = server.metrics()
    first = ask(server, QUESTION)
    assert settle(server) - before[AHEAD] > 200
    after = server.metrics()
    for name, tokens in ("prompt_tokens_total", read_by(first)), ("requests_processing", 0):
        assert after[f"llamacpp:{name}"] - before[f"llamacpp:{name}"] == tokens
    warm, cold = follow_up(server), follow_up(server, cache_prompt=False)
    assert read_by(warm) <= 2 * HEADING
    assert warm["choices"][0]["logprobs"] == cold["choices"][0]["logprobs"]


def test_it_reads_for_the_request_s_own_salt(server):
    ask(server, QUESTION, cache_salt="one")
    settle(server)
    other = follow_up(server, cache_salt="two")
    assert read_by(other) == other["usage"]["prompt_tokens"]
    assert read_by(follow_up(server, cache_salt="one")) <= 2 * HEADING


@pytest.mark.parametrize("fields", [{"cache_prompt": False}, {"n": 2}, {"max_tokens": 30}])
def test_some_answers_expect_no_next_turn(server, fields):
    before = settle(server)
    ask(server, [user(str(fields))], **fields)
    assert settle(server) == before


@pytest.mark.parametrize("flag", ["--isolate", "--no-read-ahead"])
def test_flags_turn_it_off(build, model, flag):
    with serving(build, model("qwen3.5"), "-c", 4096, flag) as server:
        ask(server, QUESTION)
        assert settle(server) == 0
        assert read_by(follow_up(server)) > 200


def test_a_turn_that_may_not_come_spares_a_full_cache(build, model):
    other = {"prompt": list(range(100, 700)), "n_predict": 1}
    with serving(build, model("smollm3"), "-c", 1024, "--spec", "grammar") as server:
        server.post("/completion", other)
        body = {"messages": [{"role": "system", "content": "Be brief."}, user("Go.")]}
        tokens = server.post("/tokenize", {"content": f"<think>Hm.</think>{ANSWER}"})["tokens"]
        server.post(CHAT, body | dictation(tokens))
        assert 0 < settle(server) < len(tokens) / 2
        assert server.post("/completion", other)["timings"]["prompt_n"] <= 1024 / 16


@pytest.fixture
def stuck(build, scripted_model, tmp_path):
    """Its template never ends while a next turn is rendered, short of its limit of steps."""
    template = tmp_path / "slow.jinja"
    template.write_text(
        "{% for m in messages %}{{ m.content }}{% endfor %}"
        "{% if messages | length > 2 and messages[-1].content | length < 3 %}"
        "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}{% endif %}"
    )
    with serving(build, scripted_model, "--chat-template-file", template) as server:
        yield server


PADDED = {"padding": " " * 2**20} | dictation([65])  # the limit of steps grows with the request


def test_it_gives_way_to_requests_and_to_shutdown(stuck):
    stuck.post(CHAT, {"messages": [user("Hi")]} | PADDED)
    for _ in range(3):
        wait_for(lambda: stuck.metrics()["forerun:request_memory_bytes"] > 2**20)
        assert stuck.post("/completion", {"prompt": "a", "n_predict": 1})["tokens_predicted"]
        assert stuck.metrics()[TURNS] == 1
    wait_for(lambda: stuck.metrics()["forerun:request_memory_bytes"] > 2**20)


def test_a_conversation_waits_once_and_four_wait_at_most(stuck):
    waiting = []
    for number, question in enumerate(["one", "one", "two", "one", "three", "four", "five"]):
        line = f"x-anthropic-billing-header: cch={number};\nBe brief."
        messages = [{"role": "system", "content": line}, user(question)]
        stuck.post(CHAT, {"messages": messages} | PADDED)
        waiting.append(stuck.metrics()[TURNS])
    assert waiting == [1, 1, 2, 2, 3, 4, 4]


def test_a_stored_history_counts_towards_the_largest_request(stuck):
    thought = {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "a" * 2**22}]}
    given = [user("Hello"), thought, assistant("Yes"), user("Go on")]
    first = stuck.post(RESPONSES, {"input": given} | dictation([65]))
    stuck.post(RESPONSES, {"input": "More", "previous_response_id": first["id"]} | dictation([65]))
    assert stuck.metrics()[TURNS] == 0


def test_a_random_model_s_call_is_spaced_as_the_template_prints_it(build, scripted_model):
    numbers = {"type": "array", "items": {"enum": [1]}, "minItems": 2, "maxItems": 2}
    schema = {"type": "object", "properties": {"n": numbers}, "required": ["n"]}
    body = {"messages": [user("Go.")], "tool_choice": "required", "parallel_tool_calls": False}
    body["tools"] = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    body |= {"reasoning_budget_tokens": 0, "max_tokens": 600}
    with serving(build, scripted_model) as server:
        for seed in range(8):
            message = server.post(CHAT, body | {"seed": seed})["choices"][0]["message"]
            arguments = message["tool_calls"][0]["function"]["arguments"]
            assert re.fullmatch(r'\{"\S+": \[\S+, \S+\s*]\s*}', arguments)


def test_a_billing_line_is_dropped_in_every_api(server):
    line = "x-anthropic-billing-header: cc_version=2; cch=1f2e3;"
    parts = [{"type": "text", "text": text} for text in (line, "Be brief.")]
    prompts = {
        rendered(server, CHAT, {"messages": [{"role": "system", "content": system}, user("Hi")]})[0]
        for system in ("Be brief.", f"{line}\n\nBe brief.", parts)
    }
    body = {"instructions": f"{line}\nBe brief.", "input": "Hi"}
    assert prompts == {rendered(server, RESPONSES, body)[0]}
    assert line in rendered(server, CHAT, {"messages": [user(line)]})[0]
