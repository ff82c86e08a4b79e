"""llama-server's --slot-save-path, and its actions on slots."""

import stat
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from server_support import HI, read_events, says, serving, wait_for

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


def test_a_file_of_another_model_is_refused(start):
    with start("-ctk", "q8_0", "-ctv", "q8_0") as server:
        Client(server).complete()
        Client(server).act("save", 0, "fox")
    with start() as server:
        assert "model" in Client(server).act("restore", 0, "fox", 400)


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


def test_the_folder_must_be_one(build, scripted_model, folder):
    folder.touch()
    command = [build / "forerun", "serve", "-m", scripted_model, "--slot-save-path", folder]
    done = subprocess.run([*command, "--port", "0"], capture_output=True, text=True, timeout=60)
    assert done.returncode != 0 and f"--slot-save-path: {folder}" in done.stderr
