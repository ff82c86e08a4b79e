"""The prefix cache through the command, the server and Python. tests/c has its finer points."""

import json
import random
import shutil
import signal
import subprocess

import forerun as package
import pytest
from server_support import DEADLINE, Server, serving, wait_for


def text(seed, size=300):
    return "".join(random.Random(seed).choices("abcdefghij", k=size))


def flags(model, prompt, *more):
    return ["run", "-m", model, "--raw", "-p", prompt, "-n", 8, "--seed", 1, "-t", 1, *more]


def outcome(answer):
    return answer["timings"]["cache_n"], (answer["tokens"], answer["logprobs"])


def complete(server, prompt, key=None, **fields):
    body = {"prompt": prompt, "n_predict": 8, "seed": 1, "n_probs": 2, **fields}
    status, reply, _ = server.request("POST", "/completion", body, key and {"x-api-key": key})
    assert status == 200, reply
    return reply["timings"]["cache_n"], reply["completion_probabilities"]


def test_only_what_decides_the_bits_names_a_page(forerun, scripted_model, tmp_path):
    def run(model, *more):
        cache = ["--prefix-cache", tmp_path / "kv"]
        return outcome(forerun.json(*flags(model, text(0), *cache, *more)))

    cached, bits = run(scripted_model)
    assert cached == 0
    copy = shutil.copytree(scripted_model, tmp_path / "copy")
    assert run(copy, "--cpu-tier", "portable", "-ub", 7, "-c", 512) == (299, bits)
    for other in (
        ["--quant", "q8_0"],
        ["--quant", "q4_0"],
        ["-ctk", "q8_0"],
        ["--longrope", "long"],
    ):
        assert [run(copy, *other)[0] for _ in range(2)] == [0, 299]
    config = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | {"rope_theta": 500}))
    cached, changed = run(copy)
    assert (cached, changed == bits) == (0, False)


def test_the_command_names_what_is_wrong(forerun, scripted_model, tmp_path):
    usual = flags(scripted_model, text(0), "--prefix-cache", tmp_path)
    assert "--prefix-cache-mib" in forerun.refusal(*usual, "--prefix-cache-mib", -1)
    tmp_path.chmod(0o777)
    assert f"--prefix-cache: {tmp_path}: others can write" in forerun.refusal(*usual)
    assert not list(tmp_path.iterdir())


def test_a_server_that_isolates_keeps_nothing(build, scripted_model, tmp_path):
    with serving(build, scripted_model, "--prefix-cache", tmp_path, "--isolate") as server:
        complete(server, text(0))
    assert "--prefix-cache is ignored" in "".join(server.log)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("has_one", [False, True])
def test_a_server_suggests_it_once(build, scripted_model, tmp_path, has_one):
    with serving(
        build, scripted_model, "-c", 4200, *["--prefix-cache", tmp_path] * has_one
    ) as server:
        for seed in range(2):
            complete(server, text(seed, 4100))
    assert "".join(server.log).count("--prefix-cache DIR") == (not has_one)


def test_python_shares_the_commands_files(forerun, scripted_model, tmp_path):
    with package.Model(scripted_model, threads=1, prefix_cache=tmp_path) as model:
        first = model.generate(text(0), raw=True, max_tokens=8, seed=1)
    again = forerun.json(*flags(scripted_model, text(0), "--prefix-cache", tmp_path))
    assert (again["timings"]["cache_n"], again["tokens"]) == (299, list(first.tokens))
    done = forerun(*flags(scripted_model, text(0), "--prefix-cache", tmp_path))
    assert "after 299 from disk" in done.stderr
    with package.Model(scripted_model, threads=1, prefix_cache=tmp_path) as model:
        assert model.generate(text(0), raw=True, max_tokens=1).stats.cached_tokens == 299
        assert model.generate(text(0), raw=True, max_tokens=1, owner=1).stats.cached_tokens == 0


def test_a_tilde_is_the_home_folder(scripted_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    with package.Model(scripted_model, threads=1, prefix_cache="~/prompts") as model:
        model.generate(text(0), raw=True, max_tokens=1)
    assert list(tmp_path.glob("home/prompts/*.page")) and not (tmp_path / "~").exists()


def test_a_key_keeps_its_pages_whatever_other_keys_there_are(build, scripted_model, tmp_path):
    def cached(keys, *users, more=(), **fields):
        given = ["--prefix-cache", tmp_path, *["--api-key", keys] * bool(keys), *more]
        with serving(build, scripted_model, *given) as server:
            return [complete(server, text(0), user, **fields)[0] for user in users]

    assert cached("first-secret", "first-secret") == [0]
    assert cached("b", "b") == [0]
    assert cached("", None) == [0]
    assert cached("c,b,first-secret", "first-secret", "b", "c") == [299, 299, 0]
    assert cached("b", "b", cache_salt="s") == [0]
    assert cached("c", "c", cache_salt="s") == [0]
    assert cached("b,d", "d", more=["--keys-share"]) == [0]
    assert cached("d,b", "b", more=["--keys-share"]) == [299]
    assert not any(b"first-secret" in path.read_bytes() for path in tmp_path.iterdir())


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_server_that_is_ended_has_saved(build, scripted_model, tmp_path, ending):
    server = Server(build, scripted_model, "--prefix-cache", tmp_path).__enter__()
    try:
        _, bits = complete(server.wait_until_ready(), text(0))
        if ending == signal.SIGKILL:
            server.wait_for_metric("forerun:prefix_cache_unwritten_bytes", 0)
            assert server.metrics()["forerun:prefix_cache_written_bytes_total"] > 0
    finally:
        server.process.send_signal(ending)
        server.process.wait(DEADLINE)
    with serving(build, scripted_model, "--prefix-cache", tmp_path) as server:
        assert complete(server, text(0)) == (299, bits)
        assert server.metrics()["forerun:prefix_cache_restored_tokens_total"] == 299
        assert complete(server, text(0), cache_prompt=False) == (0, bits)


def test_a_prompt_is_saved_while_it_is_read(forerun, scripted_model, tmp_path):
    usual = flags(scripted_model, text(0, 4000))
    cache = ["--prefix-cache", tmp_path]
    with forerun.start(*usual, *cache, "-ub", 1, "--cpu-tier", "portable") as process:
        wait_for(lambda: len(list(tmp_path.glob("*.page"))) >= 3)
        process.kill()
    cached, bits = outcome(forerun.json(*usual, *cache))
    assert cached >= 3 * 64
    assert bits == outcome(forerun.json(*usual))[1]
    assert not list(tmp_path.glob("*.unfinished"))


def test_processes_share_a_folder_and_its_budget(forerun, scripted_model, tmp_path):
    cache = ["--prefix-cache", tmp_path, "--prefix-cache-mib", 1]
    prompts = [text(0, 640) + text(1 + i % 2, 900) for i in range(4)]
    expected = [outcome(forerun.json(*flags(scripted_model, p)))[1] for p in prompts[:2]]
    for least in (0, 640):
        processes = [forerun.start(*flags(scripted_model, p, *cache, "--json")) for p in prompts]
        for i, process in enumerate(processes):
            out, err = process.communicate(timeout=DEADLINE)
            cached, bits = outcome(json.loads(out))
            assert (cached >= least, bits, "warning" in err) == (True, expected[i % 2], False)
        assert 1 << 19 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 1 << 20


def test_a_full_disk_costs_only_time(build, forerun, scripted_model, tmp_path):
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = f"mount -t tmpfs -o size=100k,mode=700 none {tmp_path}"
    if not shutil.which("unshare") or subprocess.run([*private, mount]).returncode:
        pytest.skip("needs to mount a small disk in a namespace")
    usual = flags(scripted_model, text(0))
    command = [build / "forerun", *usual, "--json", "--prefix-cache", tmp_path]
    script = f'{mount} && "$@" && "$@" && rm {tmp_path}/* && head -c 90k /dev/zero >{tmp_path}/x'
    done = subprocess.run(
        [*private, f'{script} && "$@"', "sh", *map(str, command)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    bits = outcome(forerun.json(*usual))[1]
    found = [outcome(json.loads(line)) for line in done.stdout.splitlines()]
    assert [(cached > 0, same) for cached, same in found] == [(n == 1, bits) for n in range(3)]
    assert done.stderr.count("the disk is nearly full") == 1
