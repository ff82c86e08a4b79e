"""`bench --report`: what it says, the faults that it finds, and what it keeps to itself."""

import getpass
import json
import os
import re
import socket
import subprocess

import pytest

ON_ONE_CORE = ("taskset", "-c", str(min(os.sched_getaffinity(0))))


@pytest.fixture(scope="module")
def secret(tmp_path_factory):
    """A home, with a driver that cannot be loaded. The loader's complaint has its path."""
    folder = tmp_path_factory.mktemp("secret")
    (folder / "libcuda.so.1").write_text("no library")
    return folder


@pytest.fixture(scope="module")
def bench(build, secret):
    """The command with the faults of tests/c/faulty_machine.c, among things that are private."""

    def run(*flags, status=0, under=(), **variables):
        env = dict.fromkeys(["HOME", "TMPDIR", "XDG_CACHE_HOME", "LD_LIBRARY_PATH"], str(secret))
        names = "USER HOSTNAME HF_TOKEN LLAMA_API_KEY LLAMA_ARG_MODEL LLAMA_ARG_THREADS"
        env |= dict.fromkeys(names.split(), "secret")
        command = [*under, build.absolute() / "tests" / "faulty_machine", "bench", *flags]
        done = subprocess.run(
            command, env=env | variables, cwd=secret, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "secret" not in done.stdout + done.stderr
        assert [path.name for path in secret.iterdir()] == ["libcuda.so.1"]
        return done

    return run


@pytest.fixture(scope="module")
def tiers(forerun):
    """Those that the machine has, by the library's own refusals."""

    def refusal(tier):
        return forerun.call("info", "-m", __file__, "--cpu-tier", tier)[2]

    known = re.split(r", | or ", refusal("none").strip().split("expected ")[1])
    return {tier for tier in known if "this processor lacks" not in refusal(tier)}


def failures(done):
    tests = json.loads(done.stdout)["self_tests"]
    return {test["name"]: test["detail"] for test in tests if test["result"] == "failed"}


def test_the_report(bench, tiers):
    done = bench("--report")
    assert done.stderr == ""
    tables = [
        [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]
        for table in done.stdout.split("\n\n")[:3]
    ]
    assert all(len(row) == len(table[0]) for table in tables for row in table)
    facts, tests, timings = (table[2:] for table in tables)

    facts = dict(facts)
    assert list(facts) == ["Compiler", "System", "Processor", "Cores", "Memory", "GPU"]
    assert "Linux 6.1.0," in facts["System"]
    rest = done.stdout.replace(facts["System"], "").replace("forerun", "")  # hosts go by those too
    assert not {socket.gethostname(), getpass.getuser()} & set(re.findall(r"[\w.-]+", rest))

    passed = {name.split()[0] for name, result, _ in tests if result == "passed"}
    assert passed == tiers | {"tree"}
    assert tests[-1][:2] == ["GPU against the CPU", "not run"]
    assert tests[-1][2] == "NVIDIA's driver was not found"

    cores = facts["Cores"].split()[0]
    assert {(tier, n) for tier in tiers for n in ("1", cores)} <= {(t[0], t[1]) for t in timings}
    assert all(float(line[2]) > 0 and float(line[3]) > 0 for line in timings)


def test_one_core_and_little_memory_are_enough(bench):
    under = [*ON_ONE_CORE, "prlimit", f"--data={200 << 20}"]
    timings = json.loads(bench("--report", "--json", under=under, PATH=os.defpath).stdout)[
        "timings"
    ]
    assert 0 < timings["cycled_bytes"] <= 100 << 20
    assert {line["threads"] for line in timings["lines"]} == {1}


def test_one_wrong_bit_is_named_and_fails_the_command(bench, tiers):
    done = bench("--report", "--json", status=1, FAULT="kernel attention")
    vectors = sorted(tiers - {"portable"})
    found = failures(done)
    for tier in vectors:
        assert found[f"{tier} against portable"] == "other bits: iq3_s, attention over q8_0"
        assert f"a self-test failed: {tier} against portable" in done.stderr
    assert "portable against the stored hash" not in found
    assert "timings" not in json.loads(done.stdout)


def test_faults_that_all_tiers_share_are_found(bench, tiers):
    found = failures(bench("--self-test", "--json", status=1, FAULT="path machine"))
    assert set(found) == {"tree against plain decoding", "portable against the stored hash"}
    assert set(re.findall(r"on (\w+)", found["tree against plain decoding"])) == tiers


@pytest.fixture
def with_gpu(bench, stand_in):
    def run(*flags, **variables):
        variables |= {"SMALL": "1", "LD_LIBRARY_PATH": stand_in, "PATH": os.defpath}
        return bench("--report", *flags, under=ON_ONE_CORE, **variables)

    return run


def test_a_gpu_is_tested_and_timed(with_gpu):
    report = json.loads(with_gpu("--json").stdout)
    assert report["gpu"] and report["gpu_free_bytes"] > 0 and "gpu_not_timed" not in report
    assert report["self_tests"][-1]["result"] == "passed"
    line = report["timings"]["lines"][-1]
    assert line["tier"] == "cuda" and line["pass_ms"]["1"] > 0 and line["read_gb_per_s"] > 0


def test_a_gpu_that_errs_is_not_timed_but_the_cpu_is(with_gpu, tiers):
    done = with_gpu("--json", status=1, FAULT="gpu")
    assert "with q4_1 weights" in failures(done)["GPU against the CPU"]
    assert {line["tier"] for line in json.loads(done.stdout)["timings"]["lines"]} == tiers


def test_a_gpu_that_fails_midway_gives_no_figure(with_gpu):
    done = with_gpu(status=1, FAULT="midway")
    assert "| portable | 1 |" in done.stdout and "| cuda |" not in done.stdout
    assert done.stdout.endswith("not timed: the GPU failed while running a \\<pass>.\n")


def test_a_full_gpu_is_no_faulty_one(bench, stand_in):
    done = bench("--self-test", "--json", LD_LIBRARY_PATH=stand_in, CUDA_STANDIN_MIB="1")
    report = json.loads(done.stdout)
    test = report["self_tests"][-1]
    assert report["gpu"] and test["result"] == "not run" and "memory" in test["detail"]


@pytest.mark.parametrize("words", [["secret.gguf"], ["-t", "1"], ["-f", "secret.txt"]])
def test_a_model_or_a_setting_is_refused(bench, words):
    assert "--report takes no model and no flag" in bench("--report", *words, status=2).stderr
