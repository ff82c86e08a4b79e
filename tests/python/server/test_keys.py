"""API keys: which ones let a request in, and that nothing of one key's shows to another."""

import json
import re

import numpy as np
import pytest
from safetensors.numpy import save_file
from server_support import HI, Server, read_events, says, serving, wait_for

FIXED_TREES = ("--draft-min", 4, "--draft-max", 4)
SECRET = {"prompt": "My code is 4711, and I keep it to myself. " * 3, "n_predict": 60, "seed": 1}
LETTERS = {"grammar": 'root ::= ("{key:" [a-f] [0-3] "}")+', "ignore_eos": True}


class Client:
    """The server as one key sees it."""

    def __init__(self, server, key):
        self.server, self.headers = server, {"x-api-key": key}

    def request(self, method, path, body=None):
        return self.server.request(method, path, body, self.headers)

    get, post, metrics = Server.get, Server.post, Server.metrics

    def counts(self, body):
        timings = self.post("/completion", body)["timings"]
        return {k: timings[k] for k in ("cache_n", "draft_n", "draft_n_accepted", "passes")}


@pytest.fixture(scope="module")
def adapter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapter")
    name = "base_model.model.model.layers.0.self_attn.o_proj.lora_{}.weight"
    shapes = {"A": (2, 64), "B": (64, 2)}
    rng = np.random.default_rng(0)
    factors = {name.format(k): rng.standard_normal(v, np.float32) for k, v in shapes.items()}
    save_file(factors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 2, "target_modules": ["o_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture(scope="module")
def server(build, scripted_model, adapter):
    flags = [
        "--api-key",
        ",".join("abcdefghijklmnop"),
        "--lora",
        adapter,
        "--lora-init-without-apply",
    ]
    with serving(build, scripted_model, *flags, *FIXED_TREES, "-c", 1 << 16) as running:
        yield running


@pytest.mark.parametrize(("keys", "body"), [("ab", SECRET), ("cd", SECRET | LETTERS)])
def test_a_key_gets_the_counts_that_it_would_get_alone(server, keys, body):
    one, other = (Client(server, key) for key in keys)
    first, again = one.counts(body), one.counts(body)
    assert first["cache_n"] == 0 and again["cache_n"] == len(body["prompt"]) - 1
    assert again["draft_n_accepted"] > first["draft_n_accepted"]
    assert [other.counts(body), other.counts(body)] == [first, again]


def test_metrics_count_only_a_keys_own_tokens(server):
    def tokens(client):
        return {k: v for k, v in client.metrics().items() if "_total" in k or "tokens" in k}

    sender, watcher = Client(server, "e"), Client(server, "f")
    before = tokens(watcher)
    sent = [sender.counts(SECRET) for _ in range(2)]
    assert tokens(watcher) == before and set(before.values()) == {0}
    own = tokens(sender)
    assert own["llamacpp:tokens_predicted_total"] == 120
    assert own["llamacpp:prompt_tokens_cached_total"] == sent[1]["cache_n"]
    assert own["llamacpp:spec_decode_num_draft_tokens_total"] == sum(s["draft_n"] for s in sent)


def test_a_running_request_is_neither_listed_nor_followed(server):
    sender, watcher = Client(server, "g"), Client(server, "h")
    idle = watcher.get("/slots")
    endless = SECRET | {"n_predict": -1, "ignore_eos": True, "stream": True}
    with server.open("POST", "/completion", endless, sender.headers) as response:
        next(read_events(response))
        assert sender.get("/slots")[0]["n_prompt_tokens"] == len(SECRET["prompt"])
        assert watcher.get("/slots") == idle
        assert watcher.metrics()["vllm:num_requests_running"] == 1
        assert watcher.counts(SECRET | {"n_predict": 1})["cache_n"] == 0
    wait_for(lambda: sender.get("/slots") == idle)


def test_ids_and_gauges_tell_nothing_of_anothers_requests(server):
    def while_running(client, prompt):
        endless = {"prompt": prompt, "ignore_eos": True, "stream": True}
        with server.open("POST", "/completion", endless, client.headers) as response:
            next(read_events(response))
            gauges = Client(server, "a").metrics()
            task = client.get("/slots")[0]["id_task"]
        wait_for(lambda: client.metrics()["forerun:kv_pages_in_use"] == 0)
        return task, [v for k, v in gauges.items() if re.search("usage|in_use|memory_bytes", k)]

    one, other = Client(server, "m"), Client(server, "n")
    runs = [while_running(*run) for run in ((one, "a"), (one, "b" * 300), (other, "c" * 600))]
    tasks, gauges = zip(*runs, strict=True)
    assert tasks == (0, 1, 0)
    assert gauges[0] == gauges[1] == gauges[2] and len(gauges[0]) == 4 and min(gauges[0]) > 0


@pytest.mark.parametrize("trigger", [(), ("--grammar-trigger", "Hello")])
def test_the_servers_grammar_holds_for_every_owner(build, scripted_model, trigger):
    flags = ["--api-key", "a,b", "--regex", "Hello[0-9]{3}", "--reasoning-format", "none", *trigger]
    with serving(build, scripted_model, *flags) as server:
        for key, salt in ("a", ""), ("b", ""), ("b", "x"):
            client = Client(server, key)
            body = says("greeting") | {"cache_salt": salt, "n": 2, "max_tokens": 9}
            texts = client.post("/v1/completions", body | {"prompt": "a"})["choices"]
            chats = client.post("/v1/chat/completions", body | {"messages": HI})["choices"]
            for answer in [c["text"] for c in texts] + [c["message"]["content"] for c in chats]:
                assert re.fullmatch("Hello[0-9]{3}", answer)
            own = {"prompt": "a", "grammar": 'root ::= "x"'}
            assert client.post("/completion", own)["content"] == "x"


def test_adapter_scales_are_a_keys_own(server):
    setter, other = Client(server, "i"), Client(server, "j")
    body = SECRET | {"n_predict": 12}
    plain = other.post("/completion", body)["content"]
    setter.post("/lora-adapters", [{"id": 0, "scale": 2}])
    assert [client.get("/lora-adapters")[0]["scale"] for client in (setter, other)] == [2, 0]
    assert other.post("/completion", body)["content"] == plain
    assert setter.post("/completion", body)["content"] != plain


def test_reading_ahead_uses_the_requests_key_and_adapters(server):
    own, other = Client(server, "o"), Client(server, "p")
    body = {"messages": HI, "lora": [{"id": 0, "scale": 2}], "max_tokens": 9} | says("greeting")
    answer = own.post("/v1/chat/completions", body)["choices"][0]["message"]
    wait_for(lambda: own.metrics()["forerun:read_ahead_turns"] == 0)
    assert own.metrics()["forerun:read_ahead_tokens_total"] > 0
    assert other.metrics()["forerun:read_ahead_tokens_total"] == 0
    body["messages"] = [*HI, answer, *HI]
    timings = own.post("/v1/chat/completions", body)["timings"]
    assert timings["prompt_n"] <= len("\nHi|\n|assistant\n")
    assert other.post("/v1/chat/completions", body)["timings"]["cache_n"] == 0


def test_a_salt_divides_a_key_and_never_joins_two(server):
    one, other = Client(server, "k"), Client(server, "l")
    salted = SECRET | {"cache_salt": "x"}
    first = one.counts(salted)
    assert one.counts(salted)["cache_n"] > 0
    assert one.counts(SECRET | {"cache_salt": "y"}) == first == one.counts(SECRET)
    assert other.counts(salted) == first
    chat = {"messages": HI, "max_tokens": 1, "cache_salt": 3}
    assert "cache_salt" in str(one.post("/v1/chat/completions", chat, 400))


@pytest.mark.parametrize("flags", [("a,b", "--keys-share"), ("a,a", "--api-key", "a")])
def test_keys_may_share_and_a_repeated_key_is_one(build, scripted_model, flags):
    with serving(build, scripted_model, "--api-key", *flags) as server:
        Client(server, "a").counts(SECRET)
        last = Client(server, flags[0][-1])
        assert last.counts(SECRET)["cache_n"] > 0
        assert last.metrics()["forerun:rows_total"] > 120


def test_each_key_learns_in_its_own_file(build, scripted_model, tmp_path):
    def accepted(keys, asking):
        flags = ["--api-key", keys, "-lcd", tmp_path / "learned", *FIXED_TREES]
        with serving(build, scripted_model, *flags) as server:
            return [Client(server, key).counts(SECRET)["draft_n_accepted"] for key in asking]

    (cold,) = accepted("m", "m")
    lone_keys_file = (tmp_path / "learned").read_bytes()
    assert accepted("m,n", "n") == [cold]
    returning, newcomer = accepted("n,a,m", "na")
    assert returning > cold == newcomer
    assert (tmp_path / "learned").read_bytes() == lone_keys_file
    assert len(list(tmp_path.glob("learned.*"))) == 2


def test_a_request_cannot_undo_no_cache_prompt(build, scripted_model):
    body = SECRET | {"cache_prompt": True, "n_predict": 1}
    with serving(build, scripted_model, "--no-cache-prompt") as server:
        assert [Client(server, "").counts(body)["cache_n"] for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("value", ["", " ", "\r", "\n", ",", " , ", "\xa0", "\ufeff\f"])
@pytest.mark.parametrize("name", ["LLAMA_API_KEY", "LLAMA_ARG_API_KEY", "LLAMA_ARG_API_KEY_FILE"])
def test_a_blank_variable_never_opens_the_server(forerun, name, value):
    """The keys are read first, so the model's name is never looked at."""
    done = forerun("serve", "-m", "/no/model", "--port", 0, status=2, env={name: value})
    assert "/no/model" not in done.stderr
    assert "no key" in done.stderr or (name.endswith("FILE") and "no such file" in done.stderr)


@pytest.mark.parametrize(
    "text", ["", "\n\n", "# one\n  # two\r\n", "\ufeff \t\n", "\ufeff\n\ufeff# joined\n\xa0\n\x1a"]
)
def test_a_file_without_keys_is_refused(forerun, tmp_path, text):
    (tmp_path / "keys").write_text(text, "utf-8")
    flags = ["--port", 0, "--api-key-file", tmp_path / "keys"]
    assert "holds no key" in forerun.refusal("serve", "-m", "/no/model", *flags)


def test_a_comment_that_touches_its_key_is_refused(forerun, tmp_path):
    (tmp_path / "keys").write_text("one\n\nsecret# Ann\n")
    message = forerun.refusal("serve", "-m", "/no/model", "--api-key-file", tmp_path / "keys")
    assert "keys: line 3: a '#'" in message and "secret" not in message


def test_flags_win_over_variables_and_files_add_up(build, scripted_model, tmp_path):
    files = {"one": "first # Ann\r\n#gone\nwith#hash\t# Bob\n", "old": "stale"}
    files["two"] = "second\n\ufeffjoined\u200b\npasted\xa0# Cy\nends# # Di"
    for name, text in files.items():
        (tmp_path / name).write_text(text, "utf-8")
    flags = ["--api-key", "a,,b", "--slots"]
    flags += ["--api-key-file", tmp_path / "one", "--api-key-file", tmp_path / "two"]
    env = {"LLAMA_API_KEY": "old", "LLAMA_ARG_API_KEY_FILE": str(tmp_path / "old")}
    env |= {"LLAMA_ARG_ENDPOINT_SLOTS": "0"}
    right = ["a", "b", "first", "with#hash", "second", "joined", "pasted", "ends#"]
    wrong = ["", "old", "stale", "first # Ann", "Ann", "#gone", "gone", "with"]
    with serving(build, scripted_model, *flags, env=env) as server:
        statuses = {key: Client(server, key).request("GET", "/slots")[0] for key in right + wrong}
    assert statuses == dict.fromkeys(right, 200) | dict.fromkeys(wrong, 401)
