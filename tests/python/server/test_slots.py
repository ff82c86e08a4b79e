"""llama-server's --slot-save-path, and its actions on slots."""

import contextlib
import copy
import stat
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import family_models
import pytest
from server_support import HI, http_bytes, read_events, reserved_port, says, serving, wait_for

TEXT = "The quick brown fox jumps over the lazy dog. " * 5
ASK = {"prompt": TEXT, "n_predict": 8, "seed": 1, "n_probs": 2}
HELD = len(TEXT) + 7
ENDLESS = {"prompt": TEXT, "ignore_eos": True, "stream": True}


class Client:
    def __init__(self, server, key="none"):
        self.server, self.headers = server, {"x-api-key": key}

    def post(self, path, body=None, status=200):
        found, reply, _ = self.server.request("POST", path, body, self.headers)
        assert found == status, reply
        return reply if status == 200 else reply["error"]["message"]

    def complete(self, **fields):
        return self.post("/completion", ASK | fields)

    def act(self, action, slot=0, name=None, status=200, **fields):
        body = None if name is None else {"filename": name} | fields
        return self.post(f"/slots/{slot}?action={action}", body, status)

    def slots(self, field="n_prompt_tokens"):
        return [slot[field] for slot in self.server.request("GET", "/slots", None, self.headers)[1]]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "slots"


@pytest.fixture
def start(build, scripted_model, folder):
    return lambda *flags: serving(
        build, scripted_model, "--slot-save-path", folder, "-np", 3, *flags
    )


@pytest.fixture
def client(start):
    with start() as server:
        yield Client(server)


def is_ready(server):
    with contextlib.suppress(ConnectionError):
        return server.request("GET", "/health")[0] == 200


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("named", [{}, {"id_slot": 2}])
def test_a_slot_outlasts_a_restart(start, folder, named):
    with start() as server:
        client = Client(server)
        first = client.complete(**named)
        slot = first["id_slot"]
        assert (slot, first["tokens_cached"]) == (named.get("id_slot", 0), HELD)
        saved = client.act("save", slot, "fox ø.bin")
    size = (folder / "fox ø.bin").stat().st_size
    assert saved.pop("timings")["save_ms"] > 0
    assert saved == {"id_slot": slot, "filename": "fox ø.bin", "n_saved": HELD, "n_written": size}
    assert [mode_of(path) for path in (folder, *folder.iterdir())] == [0o700, 0o600]

    with start() as server:
        client = Client(server)
        restored = client.act("restore", 1, "fox ø.bin")
        assert restored.pop("timings")["restore_ms"] > 0
        wanted = {"id_slot": 1, "filename": "fox ø.bin", "n_restored": HELD, "n_read": size}
        assert restored == wanted and client.slots() == [0, HELD, 0]
        again = client.complete()
        assert (again["id_slot"], again["timings"]["prompt_n"]) == (1, 1)
        assert again["completion_probabilities"] == first["completion_probabilities"]
        assert client.act("erase", 1) == {"id_slot": 1, "n_erased": HELD}
        assert client.slots() == [0, 0, 0] and client.complete()["timings"]["cache_n"] == 0


def test_requests_are_placed_as_in_llama_server(client):
    prompts = ["a" * 30, "b" * 30, "a" * 30 + "more", "c" * 30, "a" + "d" * 29]
    assert [client.complete(prompt=prompt)["id_slot"] for prompt in prompts] == [0, 1, 0, 2, 1]
    assert client.complete(prompt="c" * 30, cache_salt="x")["id_slot"] == 0
    assert [choice["id_slot"] for choice in client.complete(id_slot=4, n=2)] == [1, -1]
    chat = client.post("/v1/chat/completions", {"messages": HI, "max_tokens": 3, "id_slot": 2})
    assert client.act("save", 2, "chat")["n_saved"] == chat["usage"]["total_tokens"] - 1
    assert "id_slot" in client.post("/completion", ASK | {"id_slot": "one"}, 400)


def test_an_empty_slot_saves_and_restores(client):
    assert client.act("save", 1, "empty")["n_saved"] == client.act("erase", 1)["n_erased"] == 0
    client.complete(id_slot=0)
    assert client.act("restore", 0, "empty")["n_restored"] == 0 and client.slots() == [0, 0, 0]


def test_erasing_forgets_the_endings_that_a_slot_has_replaced(client):
    client.complete()
    client.act("save", 0, "fox")
    client.act("erase")
    client.act("restore", 0, "fox")
    for seed, prompt in enumerate([TEXT, TEXT + "More" * 30, TEXT[:70] + "x", TEXT[:100]]):
        assert client.complete(prompt=prompt, seed=seed)["timings"]["cache_n"] >= 70
    client.act("erase")
    assert client.complete()["timings"]["cache_n"] == 0


def test_erasing_forgets_what_was_read_ahead(client):
    chat = {"messages": [{"role": "user", "content": TEXT}]} | says("thought")
    client.post("/v1/chat/completions", chat)
    wait_for(lambda: client.server.metrics()["forerun:read_ahead_tokens_total"] > 0)
    client.act("erase")
    assert client.post("/v1/chat/completions", chat)["timings"]["cache_n"] == 0


def test_erasing_spares_another_slot_with_the_same_text(client):
    client.complete(id_slot=0)
    client.act("save", 0, "fox")
    client.act("restore", 1, "fox")
    client.act("erase", 0)
    assert client.act("save", 1, "fox")["n_saved"] == HELD


def test_an_action_waits_only_for_its_own_slot(start):
    with start("-c", 1 << 16) as server, ThreadPoolExecutor(1) as pool:
        client = Client(server)
        client.complete(prompt="short", id_slot=0)
        with server.open("POST", "/completion", ENDLESS | {"id_slot": 2}) as stream:
            next(read_events(stream))
            waiting = pool.submit(client.act, "save", 2, "long")
            server.wait_for_metric("forerun:http_requests_in_flight", 2)
            assert client.act("save", 0, "short")["n_saved"] == len("short") + 7
            assert client.slots("is_processing") == [False, False, True] and not waiting.done()
        assert waiting.result()["n_saved"] >= len(TEXT)


BAD_NAMES = ["", ".", "..", ".fox", "../fox", "a/b", "a\\b", "a\nb", "a\0b", "a\x85", "ø" * 101, 7]


def test_bad_requests_are_refused(client, folder):
    for action in ("save", "restore"):
        for name in BAD_NAMES:
            assert "filename" in client.act(action, 0, name, 400)
        assert "filename is missing" in client.act(action, status=400)
    assert list(folder.parent.rglob("*")) == [folder]
    client.act("save", 0, "a" * 200)
    assert "Unable to restore slot" in client.act("restore", 0, "absent", 400)
    for slot in ("x", "-1", "", "0/1"):
        assert "Invalid slot ID" in client.act("erase", slot, status=400)
    for query in ("", "?action", "?action=load"):
        assert "Invalid action" in client.post(f"/slots/0{query}", {}, 400)


def test_other_files_are_neither_read_nor_overwritten(client, folder):
    client.complete()
    client.act("save", 0, "fox")
    whole = (folder / "fox").read_bytes()
    outside = (folder / "fox").rename(folder.parent / "outside")
    (folder / "link").symlink_to(outside)
    (folder / "dangling").symlink_to(folder.parent / "new")
    (folder / "folder").mkdir()
    (folder / "notes").write_text("Mine")
    (folder / "llama").write_bytes(b"qsgg" + struct.pack("<4I", 2, 2, 5, 6) + bytes(400))
    (folder / "cut").write_bytes(whole[: len(whole) // 2])
    for name in ("link", "dangling", "folder", "notes", "llama"):
        for action in ("save", "restore"):
            assert name in client.act(action, 0, name, 400)
    assert "llama.cpp" in client.act("restore", 0, "llama", 400)
    assert "cut" in client.act("restore", 0, "cut", 400)
    assert (folder / "notes").read_text() == "Mine" and outside.read_bytes() == whole
    assert not (folder.parent / "new").exists() and client.slots() == [HELD, 0, 0]


def test_a_file_whose_pages_do_not_suit_is_read_again(start):
    with start("-ctk", "q8_0", "-ctv", "q8_0") as server:
        Client(server).complete()
        Client(server).act("save", 0, "fox")
    with start() as server:
        client = Client(server)
        assert client.act("restore", 1, "fox")["n_restored"] == HELD
        again = client.complete()
        assert (again["id_slot"], again["timings"]["prompt_n"]) == (1, 1)
        fresh = client.complete(cache_prompt=False)
        assert again["completion_probabilities"] == fresh["completion_probabilities"]


def test_other_slots_go_on_meanwhile_and_its_client_may_leave(start):
    with start("-ctk", "q8_0", "-ctv", "q8_0") as server:
        Client(server).complete()
        Client(server).act("save", 0, "fox")
    with start("-c", 1 << 17) as server, contextlib.ExitStack() as streams:
        for _ in range(3):
            body = ENDLESS | {"id_slot": 2}
            next(read_events(streams.enter_context(server.open("POST", "/completion", body))))
        with server.connect(http_bytes("/slots/0?action=restore", {"filename": "fox"})):
            server.wait_for_metric("llamacpp:requests_deferred", 1)
            assert Client(server).act("save", 1, "empty")["n_saved"] == 0
            assert server.metrics()["llamacpp:requests_deferred"] == 1
        server.wait_for_metric("llamacpp:requests_deferred", 0)


@pytest.mark.parametrize("family", ["gemma3", "qwen35"])
def test_windows_and_recurrent_states_are_saved(build, folder, family):
    model = family_models.save(
        family_models.make(family, max_position_embeddings=1024), folder.parent / family
    )
    prompt = [token % 2000 + 10 for token in range(0, 4900, 7)]
    flags = (build, model, "--slot-save-path", folder, "-c", 1024)
    with serving(*flags) as server:
        first = Client(server).complete(prompt=prompt, ignore_eos=True)
        assert Client(server).act("save", 0, "text")["n_saved"] == len(prompt) + 7
    with serving(*flags) as server:
        client = Client(server)
        assert client.act("restore", 0, "text")["n_restored"] == len(prompt) + 7
        assert server.metrics()["llamacpp:prompt_tokens_total"] < 8
        again = client.complete(prompt=prompt, ignore_eos=True)
        assert again["timings"]["prompt_n"] == 1
        assert again["completion_probabilities"] == first["completion_probabilities"]
        client.act("erase")
        assert client.complete(prompt=prompt)["timings"]["cache_n"] == 0


def test_each_key_has_a_quota(start, folder):
    with (
        start("--api-key", "ada,bob", "--slot-save-mib", 1) as server,
        ThreadPoolExecutor() as pool,
    ):
        ada, bob = Client(server, "ada"), Client(server, "bob")
        ada.act("save", 0, "first")
        (own,) = folder.iterdir()
        (own / "notes").write_bytes(bytes(2 << 20))

        def save(name):
            path = "/slots/0?action=save"
            return server.request("POST", path, {"filename": name}, ada.headers)[0]

        assert sorted(pool.map(save, "abcdefgh")) == [200] * 3 + [400] * 5
        assert "more than the limit of 1" in ada.act("save", 0, "more", 400)
        assert len(list(own.iterdir())) == 5
        ada.act("save", 0, "first")
        bob.act("save", 0, "more")
        (own / "first").unlink()
        ada.act("save", 0, "more")


def test_replies_are_llama_servers(build, llama_cpp_bin, smol135_q8_0, folder):
    def replies(client, name):
        client.complete(id_slot=1, temperature=0, ignore_eos=True)
        found = [client.act(action, 1, name) for action in ("save", "restore", "erase")]
        varying = {"filename", "n_written", "n_read", "timings"}
        counts = [{key: reply[key] for key in reply.keys() - varying} for reply in found]
        return counts, [(set(reply), set(reply.get("timings", ()))) for reply in found]

    flags = ["--slot-save-path", folder, "-np", 2, "-c", 512]
    with serving(build, smol135_q8_0, *flags) as server, reserved_port() as port:
        command = [llama_cpp_bin / "llama-server", "-m", smol135_q8_0, "-t", 1, "--port", port]
        peer = copy.copy(server)
        peer.port = port
        with subprocess.Popen(map(str, command + flags), stderr=subprocess.DEVNULL) as process:
            try:
                wait_for(lambda: process.poll() is not None or is_ready(peer))
                assert replies(Client(peer), "theirs") == replies(Client(server), "ours")
            finally:
                process.kill()
        theirs = (folder / "theirs").read_bytes()
        assert "llama.cpp" in Client(server).act("restore", 0, "theirs", 400)
        assert "will not overwrite" in Client(server).act("save", 0, "theirs", 400)
        assert (folder / "theirs").read_bytes() == theirs


def test_keys_are_apart(start, folder):
    with start("--api-key", "ada,bob") as server:
        ada, bob = Client(server, "ada"), Client(server, "bob")
        ada.complete()
        ada.act("save", 0, "fox")
        (own,) = folder.glob("*/fox")
        whole = own.read_bytes()
        assert mode_of(own.parent) == 0o700 and bob.slots() == [0, 0, 0]
        bob.act("restore", 0, "fox", 400)
        assert bob.act("save", 0, "fox")["n_saved"] == bob.act("erase")["n_erased"] == 0
        assert own.read_bytes() == whole and ada.complete()["timings"]["prompt_n"] == 1
        (others,) = set(folder.glob("*/fox")) - {own}
        others.write_bytes(whole)
        bob.act("restore", 0, "fox", 400)
        assert bob.complete()["timings"]["cache_n"] == 0


def test_a_salted_text_needs_its_salt(client):
    client.complete(cache_salt="x")
    client.act("save", 0, "fox")
    client.act("erase")
    client.act("restore", 0, "fox", 400)
    assert client.act("restore", 0, "fox", cache_salt="x")["n_restored"] == HELD
    assert client.complete()["timings"]["cache_n"] == 0


def test_slots_are_off_without_the_flag_and_under_isolate(build, scripted_model, start, folder):
    for opened in (serving(build, scripted_model), start("--isolate")):
        with opened as server:
            assert "--slot-save-path" in Client(server).act("save", 0, "fox", 501)
            assert Client(server).complete(id_slot=1)["id_slot"] == -1
    assert not folder.exists()


def test_the_folder_is_made_with_its_parents(build, scripted_model, tmp_path):
    flag = "--slot-save-path=~/new/slots/"
    with serving(build, scripted_model, flag, env={"HOME": str(tmp_path)}) as server:
        Client(server).act("save", 0, "fox")
    assert mode_of(tmp_path / "new/slots") == 0o700 and (tmp_path / "new/slots/fox").exists()


def test_the_folder_must_be_one(build, scripted_model, folder):
    folder.touch()
    command = [build / "forerun", "serve", "-m", scripted_model, "--slot-save-path", folder]
    done = subprocess.run([*command, "--port", "0"], capture_output=True, text=True, timeout=60)
    assert done.returncode != 0 and f"--slot-save-path: {folder}" in done.stderr
