"""Scripts in which the model writes both sides of a conversation, so that no data set is needed."""

import json
import random
from dataclasses import dataclass
from pathlib import Path

Step = str | dict[str, float]
Script = list[Step]


def _choices(text: str) -> list[str]:
    return text.split("|")


# Left to itself, a model asks much the same thing every time, so each request gets a start.
TOPICS = _choices(
    "travel|cooking|football|music|films|history|ancient Rome|the Second World War|elections"
    "|the law|a court case|the police|schools|health|medicine|the brain|animals|plants|the weather"
    "|energy|space|physics|chemistry|biology|geography|rivers|cities|money|banks|trade|jobs"
    "|a company|marketing|computers|the internet|video games|television|books|poetry|painting"
    "|religion|philosophy|psychology|family|friendship|children|languages|cars|aircraft|buildings"
    "|farming|India|China|Germany|Britain|the United States|Africa|Australia|a singer|an actor"
    "|a scientist"
)
QUESTIONS = _choices(
    "What|What is|What was|Who|Who was|Who won|Where|When did|Why|Which|How|How many|How do I|Is"
    "|Can you|I|I'm|My|If|who|what|when|where|how|Explain|Describe|Compare|List|Give me|Tell me"
    "|Suggest|Suppose|Discuss|What are the|Could you|Help me"
)
WRITING = _choices(
    "Write a story|Write an email|Write a blog post|Write a poem|Write a short essay|Write a review"
    "|Give me some advice|Make a plan|Tell me some facts|Write a dialogue|Ask me a question"
)
ROLES = ("You are a", "Pretend to be a", "Imagine that you are a", "Act as a", "Speak like a")
CODE = _choices(
    "Write a Python function|Write a program|Write a C++ function|Write a JavaScript function"
    "|Write a SQL query|Implement a|Fix this code:\n\n```python\ndef|Write an HTML page"
    "|Write a class"
)
SUMS = _choices(
    "A shop sells {n}|{name} has {n}|{name} buys {n}|{name} earns ${n}|A train travels {n}"
    "|There are {n}|Solve for x: {n}|Find the|A rectangle|What is {n}|It takes {name} {n}"
)
NAMES = _choices(
    "Anna|Ben|Carla|David|Elena|Frank|Grace|Hassan|Ivy|Jack|Kim|Luis|Maria|Noah|Olga|Tom"
)
PASSAGES = _choices(
    "The|In {year},|On Monday,|Last week,|A new study|Officials said|{name}|A {n}-year-old|After"
    "|According to|Police|Researchers|Born in {year},|The first|The film|The city of|The team"
)
BEFORE_PASSAGE = _choices(
    "Summarize this text about {topic}.|Give the main points of this news report on {topic}:"
    "|Rewrite this passage about {topic} more simply:|Correct the grammar of this text on {topic}:"
    "|Extract the names and dates from this article about {topic} as JSON:"
)
LANGUAGES = (
    ("French", "Le|La|Il|Nous|Les"),
    ("German", "Die|Der|Ich|Es|Das"),
    ("Spanish", "El|La|Los|En|Hoy"),
    ("English", "The|We|It|She|Today"),
)

QUESTION_TOKENS = 48
PASSAGE_TOKENS = 160
ANSWER_TOKENS = 200
ANSWER_TEMPERATURES = (0.0, 0.5, 0.8)


@dataclass(frozen=True)
class Frame:
    """What a chat template puts around the user's message."""

    before: str
    after: str


def _writing(rng: random.Random, tokens: int, temperature: float) -> Step:
    return {"tokens": tokens, "temperature": temperature, "seed": rng.getrandbits(48)}


def _invent_request(rng: random.Random) -> Script:
    def start(choices: list[str]) -> str:
        return rng.choice(choices).format(
            topic=rng.choice(TOPICS),
            name=rng.choice(NAMES),
            n=rng.randint(2, 90),
            year=rng.randint(1700, 2024),
        )

    def question() -> Step:
        return _writing(rng, QUESTION_TOKENS, 1.0)

    def passage() -> Script:
        return ["\n\n" + start(PASSAGES), _writing(rng, PASSAGE_TOKENS, 0.9)]

    language, openings = rng.choice(LANGUAGES)
    into = "English" if language != "English" else rng.choice(LANGUAGES[:-1])[0]
    kinds: list[tuple[int, Script]] = [
        (3, [start(QUESTIONS), question()]),
        (3, [start(["A question about {topic}. "]) + start(QUESTIONS), question()]),
        (2, [start(WRITING) + start([" about {topic}"]), question()]),
        (1, [rng.choice(ROLES), question()]),
        (2, [start(CODE), question()]),
        (3, [start(SUMS), question()]),
        (3, [start(BEFORE_PASSAGE), *passage()]),
        (
            2,
            [
                start(["Read this about {topic}."]),
                *passage(),
                "\n\n" + start(QUESTIONS),
                question(),
            ],
        ),
        (2, [f"Put this {language} into {into}:\n\n" + start(_choices(openings)), question()]),
    ]
    return rng.choices([script for _, script in kinds], [weight for weight, _ in kinds])[0]


def script_for(number: int, frame: Frame, prompts: list[str]) -> Script:
    """The same number always gives the same script. With `prompts`, those take turns."""
    rng = random.Random(number)
    request: Script = [prompts[number % len(prompts)]] if prompts else _invent_request(rng)
    repeated = bool(prompts) and number >= len(prompts)  # a greedy answer would be the same again
    temperature = rng.choice(ANSWER_TEMPERATURES[repeated:])
    return [frame.before, *request, frame.after, _writing(rng, ANSWER_TOKENS, temperature)]


def read_prompts(path: Path) -> list[str]:
    """A prompt on each line. In a .jsonl file each is a JSON string, or an object's "prompt"."""
    data = path.read_bytes()
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: byte {error.start} is not UTF-8; save it as UTF-8") from None
    if "\0" in text:
        raise ValueError(f"{path} is binary, or UTF-16 without a byte-order mark; save it as UTF-8")
    prompts = []
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        if not line.strip():
            continue
        try:
            value = json.loads(line) if path.suffix.lower() == ".jsonl" else line
        except json.JSONDecodeError as error:
            raise ValueError(f"{path}, line {number}: {error.msg}") from None
        prompt = value.get("prompt") if isinstance(value, dict) else value
        if not isinstance(prompt, str):
            raise ValueError(f'{path}, line {number}: expected a string, or a "prompt" that is one')
        prompts.append(prompt)
    if not prompts:
        raise ValueError(f"{path} has no prompts")
    return prompts
