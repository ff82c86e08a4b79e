"""Samplers and grammars through the command, and sampled JSON against Python's jsonschema."""

import gzip
import json
import random
import re
import subprocess

import gguf
import jsonschema
import pytest
from gguf_support import Reader
from random_schemas import random_schema

PERSON = {
    "type": "object",
    "properties": {"full_name": {"type": "string", "maxLength": 20}, "age": {"enum": [30, 41]}},
    "required": ["full_name", "age"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def model(smol135_q8_0):
    return smol135_q8_0


@pytest.fixture(scope="module")
def answer(forerun, model):
    def run(prompt, *flags, model=model, status=0):
        flags = "-m", model, "--raw", "-p", prompt, "--seed", 1, "-t", 1, "--json", *flags
        return json.loads(forerun("run", *flags, status=status).stdout)

    return run


def test_sampled_answers_fit_random_schemas(build, smol135, tmp_path):
    rng = random.Random(1)
    schemas = [random_schema(rng, short=True) for _ in range(200)]
    jobs = [{"prompt": "Compact JSON:\n", "schema": json.dumps(schema)} for schema in schemas]
    (tmp_path / "jobs.json").write_text(json.dumps(jobs))
    command = [build / "tests" / "fill_schemas", smol135, tmp_path / "jobs.json"]
    results = [json.loads(line) for line in subprocess.check_output(command).splitlines()]
    validator = jsonschema.Draft202012Validator
    for schema, result in zip(schemas, results, strict=True):
        assert result["ended"], (schema, result)
        checker = validator(schema, format_checker=validator.FORMAT_CHECKER)
        checker.validate(json.loads(result["text"]))
    assert len({result["text"] for result in results}) > 150
    assert sum(result["accepted"] for result in results) > 200


def test_a_schema_gives_the_same_text_in_fewer_passes(answer):
    flags = "A person:\n", "-j", json.dumps(PERSON), "--repeat-penalty", 1.1
    plain = answer(*flags, "--spec", "none")
    guessed = answer(*flags, "--draft-min", 6, "--top-logprobs", 2)
    jsonschema.validate(json.loads(plain["text"]), PERSON)
    assert (guessed["tokens"], guessed["logprobs"]) == (plain["tokens"], plain["logprobs"])
    assert guessed["timings"]["passes"] < plain["timings"]["passes"]
    assert plain["timings"]["draft_n"] == 0
    assert [len(top) for top in guessed["top_logprobs"]] == [2] * len(plain["tokens"])
    assert answer(*flags, "-n", 3, status=1)["finish_reason"] == "length"


def test_lazy_grammar_and_verbose(forerun, model):
    flags = ["-m", model, "--raw", "-p", "1, 2, 3,", "--temp", 0, "--regex", "5 is enough"]
    flags += ["-t", 1, "-v"]
    for trigger in ("", "5"), ("-pattern", "4, (5)"), ("-token", "37"):
        done = forerun("run", *flags, "-n", 20, "--grammar-trigger" + trigger[0], trigger[1])
        assert done.stdout == " 4, 5 is enough\n"
    assert re.search(r"model [\d.]+ ms, drafting .* grammar .* sampling [\d.]+ ms", done.stderr)


def test_bias_and_top_logprobs(answer):
    flags = "The capital of France is", "-n", 1, "--sampler-seq", "kt", "--top-k", 1
    first = answer(*flags, "--n-probs", 2)
    best, second = first["top_logprobs"][0]
    assert (best["id"], best["token"]) == (first["tokens"][0], first["text"])
    banned = answer(*flags, "-l", f"{best['id']}-inf")
    assert (banned["tokens"], banned["logprobs"]) == ([second["id"]], [second["logprob"]])


def test_flags_outrank_the_models_own_settings(answer, model, tmp_path):
    reader = Reader(model)
    writer = gguf.GGUFWriter(tmp_path / "hot.gguf", "llama")
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            writer.add_key_value(key, field.contents(), *field.types[:2])
    writer.add_float32("general.sampling.temp", 9)
    writer.add_string("general.sampling.sequence", "top_k;temperature")
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    def tokens(*flags, **options):
        return answer("Once upon a", "-n", 6, *flags, **options)["tokens"]

    hot = {"model": tmp_path / "hot.gguf"}
    usual = tokens()
    assert usual != tokens(**hot) == tokens("--temp", 9, "--samplers", "top-k;temp")
    assert usual == tokens("--temp", 0.8, "--sampler-seq", "edskypmxt", **hot)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--grammar", 'root ::= "\\q"'], "--grammar"),
        (["-j", '{"type": '], "--json-schema"),
        (["-j", "false"], "no text"),
        (["--regex", "(a"], "--regex"),
        (["-jf", "absent.json"], "absent.json"),
        (["--regex", "a", "-j", "{}"], "not both"),
        (["--grammar-trigger", "a"], "needs a grammar"),
        (["--regex", "a", "--grammar-trigger-pattern", "("], "trigger"),
        (["--samplers", "top_q"], "unknown sampler 'top_q'"),
        (["--repeat-penalty", "0"], "--repeat-penalty must be above 0"),
        (["-l", "12"], "--logit-bias expects"),
    ],
)
def test_faults_are_found_before_the_model_is(forerun, flags, words):
    done = forerun("run", "-m", "./absent.gguf", "-p", "hi", *flags, status=2)
    assert words in done.stderr and len(done.stderr.splitlines()) == 1


def test_grammar_check(forerun, tmp_path):
    grammar, schema, text = tmp_path / "g.gbnf", tmp_path / "s.json", tmp_path / "text"
    grammar.write_bytes('\ufeffroot ::= line+\r\n\r\nline ::= "é" [0-9]+ "\\n"\r\n'.encode())
    schema.write_text(json.dumps(PERSON), encoding="utf-16")

    def check(flag, path, content, status):
        text.write_bytes(content.encode())
        done = forerun("grammar", "check", flag, path, "-f", text, status=status)
        return done.stdout + done.stderr

    check("--grammar-file", grammar, "é1\né22\n", 0)
    assert "line 2, column 3 (byte 7)" in check("--grammar-file", grammar, "é1\né2x\n", 1)
    assert "ends too early" in check("--grammar-file", grammar, "é1", 1)
    assert "Windows line end" in check("--grammar-file", grammar, "é1\r\n", 1)
    for pattern, content in ("a", "a\n"), ("a", "a\r\n\r\n"), ("a(\na)*", "a\n"):
        assert "would match without its final newline" in check("--regex", pattern, content, 1)
    assert 'does not allow "\\n"' in check("--regex", "ab", "a\n", 1)
    check("--json-schema-file", schema, '\ufeff{\r\n  "full_name": "A",\r\n  "age": 30\r\n}\r\n', 0)
    check("--json-schema-file", schema, '{"full_name": "A", "age": 31}', 1)
    assert "s.json" in check("--grammar-file", schema, "", 2)


def test_grammar_bench(forerun, smol135, tmp_path):
    cases = [
        {"schema": {"type": "integer"}, "tests": [{"valid": True, "data": 12}]},
        {"schema": {"type": "integer"}, "tests": [{"valid": False, "data": 12}]},
        {"schema": {"$ref": "#/absent"}, "tests": []},
    ]
    lines = "".join(json.dumps(case) + "\n" for case in cases).encode()
    path = tmp_path / "cases"
    flags = "grammar", "bench", "-m", smol135, "-f", path, "--json"
    for content in lines, gzip.compress(lines):
        path.write_bytes(content)
        report = json.loads(forerun(*flags).stdout)
        for times in "mask_us", "compile_us":
            assert report.pop(times).keys() == {"mean", "p50", "p99", "max"}
        counts = {"cases": 3, "passed": 1, "refused": 1, "false_accepts": 1, "false_rejects": 0}
        assert report == counts
    path.write_bytes(content[:-12])
    assert "cut short" in forerun(*flags, status=2).stderr
