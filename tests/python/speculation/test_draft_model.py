"""-md on a real vocabulary, which is large enough for the draft's head to be cut down."""

import json

import pytest

# The answer needs tokens that are far too rare for the common part of the head.
PROMPT = "Repeat this: Photosynthesis in chloroplasts needs chlorophyll and carotenoids."


@pytest.fixture(scope="module")
def answer(forerun, smol135_q8_0):
    def run(*flags):
        flags = ("-p", PROMPT, "-n", 24, "--seed", 3, "--json", *flags)
        return json.loads(forerun("run", "-m", smol135_q8_0, *flags).stdout)

    return run


@pytest.fixture(scope="module")
def drafting(smol135_q8_0):
    return ("-md", smol135_q8_0, "--spec", "model", "--draft-min", 7, "--draft-max", 7)


@pytest.mark.parametrize("temperature", [0, 0.8])
def test_a_draft_model_saves_passes_and_changes_nothing(answer, drafting, temperature):
    plain = answer("--temp", temperature, "--spec", "none")
    drafted = answer("--temp", temperature, *drafting)
    assert drafted["tokens"] == plain["tokens"]
    assert drafted["logprobs"] == plain["logprobs"]
    assert drafted["timings"]["passes"] < plain["timings"]["passes"] / 2


def test_residual_verification_accepts_a_models_own_draws(answer, drafting):
    timings = answer("--spec-verify", "residual", *drafting)["timings"]
    assert timings["passes"] < timings["predicted_n"] / 2


@pytest.fixture(scope="module")
def foreign(smol135, tmp_path_factory):
    """The same model, except that two of its rarest tokens have changed places."""
    folder = tmp_path_factory.mktemp("foreign")
    for file in smol135.iterdir():
        if file.name != "tokenizer.json":
            (folder / file.name).symlink_to(file)
    tokenizer = json.loads((smol135 / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"]
    first, second = sorted(ids, key=ids.get)[-2:]
    ids[first], ids[second] = ids[second], ids[first]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def test_so_does_one_with_another_tokenizer(answer, drafting, foreign):
    plain = answer("--temp", 0.8, "--spec", "none")
    drafted = answer("--temp", 0.8, "-md", foreign, *drafting[2:])
    assert drafted["tokens"] == plain["tokens"]
    assert drafted["timings"]["passes"] < plain["timings"]["passes"] / 2
