"""Every layout of head, and what the engine drafts with one."""

import copy
import dataclasses
import functools
import json
import subprocess

import family_models as families
import model_support as support
import numpy as np
from head_models import Eagle2, Eagle3, LastStateEagle3, Mtp, NemotronMtp

F16_ROUNDING = 0.005  # of the keys and values
Q8_ROUNDING = 0.1  # of weights and activations
DEPTH = 4


def make_model(name, **changes):
    return families.make(name, [tokens for _, tokens in TEXTS], **changes)


@functools.cache
def target(name):
    """Nine layers keep EAGLE-3's taps apart from each other and from their neighbours."""
    if name == "gpt-oss":  # the only family whose last layer llama.cpp can tap
        return make_model(name, num_hidden_layers=3, rope_parameters=families.rope())
    return make_model(name, num_hidden_layers=9)


def eagle(kind, layout, *switches, model="llama", **options):
    options |= {"switches": switches} if switches else {}
    return lambda: kind(target(model), layout, **options)


def mtp(model, own=(), **changes):
    return lambda: Mtp(make_model(model, **changes), own)


OWN_TABLES = ("embed_tokens", "lm_head")
ALL_TABLES = (*OWN_TABLES, "d2t")
LLAMA3_ROPE = support.SCALINGS["llama3"]
USUAL_EPSILON = {"rms_norm_eps": 1e-6}  # llama.cpp also takes it where transformers has 1e-6
WINDOW = {"use_sliding_window": True, "sliding_window": 37, "layer_types": [families.SLIDING]}

EAGLES = {
    "eagle2": eagle(Eagle2, "original"),
    "eagle2-qwen2": eagle(Eagle2, "original", bias=False, family="Qwen2", model="qwen3"),
    "eagle2-speculators": eagle(Eagle2, "speculators"),
    "eagle2-layernorms": eagle(Eagle2, "speculators", bias=False, layernorms=True),
    "eagle3": eagle(Eagle3, "original"),
    "eagle3-narrow": eagle(Eagle3, "original", own=ALL_TABLES, hidden_size=32, head_dim=24),
    "eagle3-whole-vocabulary": eagle(Eagle3, "original", own=["lm_head"], **LLAMA3_ROPE),
    "eagle3-no-tables": eagle(Eagle3, "original", own=[], model="qwen3"),
    "eagle3-last-tap": eagle(Eagle3, "original", "norm_before_fc", taps=[1, 2, 3], model="gpt-oss"),
    "eagle3-biases": eagle(Eagle3, "original", attention_bias=True),
    "specforge": eagle(Eagle3, "specforge"),
    "specforge-taps": eagle(Eagle3, "specforge", "fc_norm", taps=[3, 5, 9], own=ALL_TABLES),
    # Both lists number inputs, as in heads that NVIDIA and others have published.
    "nested-switches": eagle(Eagle3, "nested", "norm_before_fc", "norm_output", taps=[5, 7, 9]),
    "nested-usual-taps": eagle(Eagle3, "nested", taps=[2, 4, 6]),
    "last-state": eagle(LastStateEagle3, "nested"),
    "last-state-plain": eagle(LastStateEagle3, "nested", plain=True),
    "speculators": eagle(Eagle3, "speculators", own=ALL_TABLES),
    **{switch: eagle(Eagle3, "speculators", switch) for switch in Eagle3.SWITCHES},
    "speculators-taps": eagle(Eagle3, "speculators", "fc_norm", "norm_output", taps=[1, 3, 5, 8]),
    "speculators-qwen3": eagle(Eagle3, "speculators", family="Qwen3", head_dim=24, **WINDOW),
}
MTPS = {
    "glm4-moe": mtp("glm4-moe", OWN_TABLES),
    "deepseek-v3": mtp("deepseek-v3", OWN_TABLES),
    "glm-flash": mtp("glm-flash", n_routed_experts=8, scoring_func="sigmoid", **USUAL_EPSILON),
    "qwen35": mtp("qwen35", tie_word_embeddings=True, **USUAL_EPSILON),
    "qwen35-moe": mtp("qwen35-moe", **USUAL_EPSILON),
    "qwen3-next": mtp("qwen3-next", **USUAL_EPSILON),
    "nemotron": lambda: NemotronMtp(make_model("nemotron-h-latent")),
}


@dataclasses.dataclass
class Saved:
    head: object
    model: object  # a path
    draft: object  # a path, or None for the model's own MTP layer

    @property
    def flags(self):
        return ["-md", self.draft, "--spec", "eagle"] if self.draft else ["--spec", "mtp"]


def library(root):
    """Gives a head by name, saved under `root` with its model."""

    @functools.cache
    def model_folder(model):
        return families.save(model, root / f"target-{model.config.model_type}")

    @functools.cache
    def saved(name):
        head = (EAGLES | MTPS)[name]().randomised()
        folder = head.save(root / name)
        if name in MTPS:
            return Saved(head, folder, None)
        return Saved(head, model_folder(head.target), folder)

    return saved


def altered(head, **attributes):
    other = copy.copy(head)
    vars(other).update(attributes)
    return other


def texts():
    """(prompt length, tokens). Later ones leave the first inside a page, at a page's end, and
    inside its answer, whose rows were first computed for guesses."""
    ends = {support.tokenizer().token_to_id(text) for text in ("<s>", "</s>")}
    words = [token for token in range(300, 2000) if token not in ends]
    rng = np.random.default_rng(0)

    def text(start, more):
        return len(start) + more, start + rng.choice(words, more + 15).tolist()

    first = text([], 70)
    return [first, *(text(first[1][:shared], 3) for shared in (80, 64, 40))]


TEXTS = texts()


def drafted(build, model, draft, *taps, texts=TEXTS):
    """A record for each node that the engine's head scores, as tests/drivers/head_logits.c says."""
    lines = "".join(f"{count} {' '.join(map(str, tokens))}\n" for count, tokens in texts)
    command = [build / "tests" / "head_logits", model, draft or "-", *taps]
    done = subprocess.run(command, input=lines, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    nodes = [json.loads(line) for line in done.stdout.splitlines()]
    for node in nodes:
        node["logits"] = np.array(node["logits"], np.float32)  # null becomes NaN
    return nodes


@functools.cache
def model_states(head, request):
    return head.states(head.batch(TEXTS[request][1]))


@functools.cache
def score(head, request, length, path):
    """The head's states and logits, and whether its choice of experts for this node or one above
    it is a near tie. A head has one layer, so no other row's choice counts."""
    if path:
        known, _, tied = score(head, request, length, path[:-1])
    else:
        known, tied = model_states(head, request)[:, : length - 1], False
    with families.routing_margins(known.shape[1]) as margins:
        following, logits = head.step([*TEXTS[request][1][:length], *path], known)
    return following, logits, tied or margins[-1] < families.NEAR_TIE


def errors(head, nodes):
    """For each node, relative to PyTorch's logits. Near ties are masked."""
    found, ties = [], []
    for node in nodes:
        _, expected, tied = score(head, node["request"], node["length"], tuple(node["path"]))
        scored = np.isfinite(expected)
        assert np.array_equal(np.isfinite(node["logits"]), scored)
        found.append(support.relative_error(node["logits"][None, scored], expected[None, scored]))
        ties.append(tied)
    assert np.mean(ties) < 0.5
    return np.ma.array(found, mask=ties)


def assert_all_cases_ran(nodes):
    for request in range(len(TEXTS)):
        own = [node for node in nodes if node["request"] == request]
        assert {len(node["path"]) + 1 for node in own} == set(range(1, DEPTH + 1))
        advances = set(np.diff(sorted({node["length"] for node in own})))
        assert advances >= {1, 2, 3}  # passes that accepted none, one and two of a deeper tree
    assert any(node["cached"] for node in nodes)


def assert_same_drafts(head, nodes):
    assert_all_cases_ran(nodes)
    found = errors(head, nodes)
    assert found.max() < F16_ROUNDING, f"{np.sum(found >= F16_ROUNDING)} of {len(found)} differ"
