"""In every call format, what the grammar allows is valid, and what is valid can be written.

Schemas are random and seeded. FORERUN_SEEDS sets how many each format gets.
"""

import json
import os
import random
import re
import subprocess
from fractions import Fraction

import jsonschema
import pytest
import random_schemas
from chat_support import OK
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from tool_support import ASK, FORMATS, PLAIN, calling, job, run_jobs

SEEDS = int(os.environ.get("FORERUN_SEEDS", 0))
TAGGED = "qwen3-coder", "glm-4.5", "minimax-m2", "deepseek-v4", "deepseek-v3.2"
RAW = *TAGGED, "gemma-4", "lfm2"
QUOTE, DSML = '<|"|>', "｜DSML｜"
MARKERS = ["</parameter>", "</arg_value>", f"</{DSML}parameter>", QUOTE]
KEYS = [*random_schemas.KEYS, "page[size]", "a b", "T<U>", "x:y", "a,b", "{k}", "1", "1.0", "名"]
STRINGS = [
    *random_schemas.STRINGS,
    *("null", "None", "True", "false", "1.5", " 7", "[1]", '{"a": 1}', '"a"', "\n", "\na\n", "\\n"),
    *(f"a{marker}b" for marker in MARKERS),
    *(f"\n{marker}\n" for marker in MARKERS),
    *(f"\n{marker}\na" for marker in MARKERS),
    *(f"{marker.replace('/', '')}\n{marker}\n<b>" for marker in MARKERS),
    *MARKERS,
]
ENDS = [
    *("\n</parameter>\n</function>", "</parameter>\n</invoke>", "</arg_value>\n</tool_call>"),
    *(f"</{DSML}parameter>\n</{DSML}invoke>", QUOTE + "}", QUOTE + "]", QUOTE + ",", "}", "]"),
    *('"', "\n</function>", "\n</invoke>", "\n</tool_call>", f"\n</{DSML}invoke>", ">\n", '">'),
    *("</arg_key>", '" string="', ":1}", ":" + QUOTE, ",", "\n</parameter>\n<parameter="),
    *("'", "')]", ")", "=", "=1)"),
    *('</parameter>\n<parameter name="', "</arg_value><arg_key>"),
    f'</{DSML}parameter>\n<{DSML}parameter name="',
]
# Tokens that end one name and go on into the next are the hard ones for masks.
SPANS = [
    '","',
    '", "a"',
    'a","a',
    'b","b"]',
    '":1,"a":',
    "1,1",
    "1, 1.0]",
    ",2,",
    ":1,a:",
    "\\u0061",
]
WORDS = ["true", "0", "10", "-1", ".0", "<parameter=", "<arg_key>", "<arg_value>", '": ', ", "]


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    """A tokenizer of single bytes and of the pieces above, and the ids of the closing ones."""
    level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)

    def spelled(text):
        return level.pre_tokenize_str(text)[0][0]

    pieces = [spelled(text) for text in ENDS + SPANS + WORDS + KEYS + STRINGS if text]
    ids = {piece: i for i, piece in enumerate(dict.fromkeys(sorted(level.alphabet()) + pieces))}
    tokenizer = Tokenizer(models.BPE(ids, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = level, decoders.ByteLevel()
    folder = tmp_path_factory.mktemp("pieces")
    tokenizer.save(str(folder / "tokenizer.json"))
    return {"model": str(folder), "closers": [ids[spelled(text)] for text in ENDS]}


@pytest.fixture(autouse=True)
def odd_names(monkeypatch):
    monkeypatch.setattr(random_schemas, "KEYS", KEYS)
    monkeypatch.setattr(random_schemas, "STRINGS", STRINGS)


def random_value_schema(rng):
    scalar = rng.choice(
        [
            {"type": "string"},
            {"type": "string", "maxLength": 1},
            {"type": "integer", "minimum": 0, "maximum": 3},
            {"type": "number"},
            {"type": ["string", "integer", "null", "boolean"]},
            {"anyOf": [{"type": "string"}, {"type": "integer", "minimum": 9}]},
            {"enum": rng.sample(STRINGS + random_schemas.NUMBERS + [None, True], 3)},
        ]
    )
    unique = {"type": "array", "items": scalar, "uniqueItems": True, "minItems": rng.randint(0, 2)}
    mixed = random_schemas.random_schema(rng)
    del mixed["$defs"]
    short = random_schemas.random_schema(rng, short=True)
    mapping = {"type": "object", "additionalProperties": scalar}
    return rng.choice([scalar, scalar, scalar, unique, mapping, {}, mixed, short])


def random_parameters(rng):
    def record(keys):
        properties = {key: random_value_schema(rng) for key in rng.sample(keys, rng.randint(1, 3))}
        return {"properties": properties, "required": rng.sample(keys, rng.randint(0, 2))}

    keys = rng.sample(KEYS, 4)
    schema = random_schemas.random_schema(rng)
    if rng.random() < 0.75:
        schema = {"$defs": schema["$defs"]} | rng.choice(
            [
                record(keys),
                record(keys) | {"additionalProperties": random_value_schema(rng)},
                record(keys) | {"dependentRequired": {keys[0]: keys[1:2]}},
                {rng.choice(["anyOf", "oneOf", "allOf"]): [record(keys), record(keys)]},
            ]
        )
    return schema | {"type": "object"}


def exact_multiple(validator, unit, value, schema):
    if validator.is_type(value, "number") and Fraction(value) % Fraction(unit):
        yield jsonschema.ValidationError(f"{value} is no multiple of {unit}")


def exact_number(text):
    """A walk may write more digits than a double has."""
    mantissa, _, exponent = text.lower().partition("e")
    value = Fraction(f"{mantissa}e{max(-400, min(int(exponent or 0), 400))}")
    return int(value) if value.denominator == 1 else value


ExactValidator = jsonschema.validators.extend(
    jsonschema.Draft202012Validator, {"multipleOf": exact_multiple}
)


def is_valid(schema, value):
    return ExactValidator(schema, format_checker=jsonschema.FormatChecker()).is_valid(value)


def without_repeats(pairs):
    assert len(dict(pairs)) == len(pairs), pairs
    return dict(pairs)


def parse(text, repeats=False):
    hook = dict if repeats else without_repeats
    return json.loads(text, parse_float=exact_number, object_pairs_hook=hook)


def same(one, other):
    return jsonschema.Draft202012Validator({"const": one}).is_valid(other)


def keeps_an_order(schema):
    """Whether an object may have to fail a schema by an extra key's value, or within a maximum."""
    text = json.dumps(schema)
    failing = re.search('"(not|oneOf|if|maxContains)"', text)
    by_value = r'"(additional|pattern|unevaluated)Properties": \{|"m..Properties"'
    return bool(failing and re.search(by_value, text))


def named_keys(schema):
    """Keys that a schema names for its own object. A tool is held to these."""
    if not isinstance(schema, dict):
        return set()
    keys = {*schema.get("properties", ()), *schema.get("required", ())}
    for key, others in schema.get("dependentRequired", {}).items():
        keys |= {key, *others}
    inner = [part for word in ("allOf", "anyOf", "oneOf") for part in schema.get(word, ())]
    return keys.union(*(named_keys(part) for part in inner))


def nested(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [value, *(deeper for item in inner for deeper in nested(item))]


def can_be_spelled(format, arguments, names):
    """The list in docs/reference/tool-calls.md, as far as these keys and strings reach it."""
    parts = nested(arguments)
    keys = [key for part in parts if isinstance(part, dict) for key in part]
    if format == "gemma-4":
        return not any(re.search(r"^[\s}]|:.*[<\[{,}]", key) for key in keys)
    texts = [value for value in arguments.values() if isinstance(value, str)]
    if format in TAGGED and any(f"\n{marker}\n" in texts for marker in MARKERS):
        return False
    return format != "qwen3-coder" or not any(">" in key for key in arguments.keys() - names)


def is_other_reading(format, given, read):
    """Between tags, a string that is also JSON is read as that if the schema takes both."""

    def reads_as(text, value):
        text = {"None": "null", "True": "true", "False": "false"}.get(text, text)
        return isinstance(text, str) and not isinstance(value, str) and same(parse(text), value)

    return (
        format in TAGGED[:3]
        and list(given) == list(read)
        and all(
            same(given[key], read[key])
            or (isinstance(given[key], str) and reads_as(given[key], read[key]))
            or (isinstance(read[key], str) and reads_as(read[key], given[key]))
            for key in given
        )
    )


def valid_instances(rng, schema, format):
    found, names = {}, named_keys(schema)
    for _ in range(40):
        value = random_schemas.random_instance(rng, schema | {"type": "object"})
        if not isinstance(value, dict):
            continue
        if "additionalProperties" not in schema:
            value = {key: item for key, item in value.items() if key in names}
        if can_be_spelled(format, value, names) and is_valid(schema, value):
            found[json.dumps(value)] = dict(rng.sample(list(value.items()), len(value)))
    return list(found.values())[:6]


def write_calls(build, format, instances):
    jobs = [
        job(PLAIN, (), {"format": format}, messages=[ASK, calling(("f", given)), ASK])
        for given in instances
    ]
    prompts = [task["text"] for task in run_jobs(build, jobs)]
    return [text.split("[assistant]")[1].removesuffix("[end][user]Go.[end]") for text in prompts]


@pytest.mark.parametrize("format", FORMATS)
def test_walks_are_valid_and_valid_calls_can_be_written(build, words, format):
    cases = []
    for seed in range(SEEDS or (40 if format in RAW else 8)):
        rng = random.Random(f"{format} {seed}")
        schema = random_parameters(rng)
        cases.append((seed, schema, valid_instances(rng, schema, format)))
    texts = iter(write_calls(build, format, [given for case in cases for given in case[2]]))
    jobs = [
        job(
            PLAIN,
            [next(texts) for _ in instances],
            words | {"format": format, "seed": seed, "walks": 6, "steered": seed % 2 == 1},
            tools=[{"type": "function", "function": {"name": "f", "parameters": schema}}],
            tool_choice={"name": "f"},
        )
        for seed, schema, instances in cases
    ]
    done = subprocess.run(
        [build / "tests" / "walk_driver"], input=json.dumps(jobs).encode(), capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")

    walked = written = 0
    for (seed, schema, instances), line in zip(cases, done.stdout.splitlines(), strict=True):
        task, ordered = json.loads(line), keeps_an_order(schema)
        where = f"seed {seed}: {json.dumps(schema, ensure_ascii=False)}"
        if task["status"] != OK:
            assert "unsatisfiable" in task["text"] and not instances, where
            continue
        for walk in task["walks"]:
            assert walk["allowed"] and walk["content"] == "", f"{where}\n{walk}"
            [arguments] = [parse(text, repeats=ordered) for text in walk["arguments"]]
            assert task["warnings"] or is_valid(schema, arguments), f"{where}\n{walk}"
            walked += not task["warnings"]
        for given, answer in zip(instances, task["answers"], strict=True):
            if ordered and not answer["allowed"]:
                continue
            assert answer["allowed"], f"{where}\n{answer}"
            [read] = map(parse, answer["arguments"])
            assert same(given, read) or is_other_reading(format, given, read), f"{where}\n{answer}"
            written += 1
    print(format, len(cases), "schemas,", walked, "walks,", written, "instances")
    assert walked >= 2 * len(cases) and written >= len(cases) / 2
