import json
import random

import pytest

from ipy_inductor.report.secrets import Secrets


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("redis://:pw@host:6379/0", "redis://***@host:6379/0"),
        ("'rediss://ada:p@ss/w:rd@host'", "'rediss://***@host'"),
        ("https://ghp_0123456789ab@example.org/r.git", "https://***@example.org/r.git"),
        (
            "https://a:b@one.example,https://c:d@two.example",
            "https://***@one.example,https://***@two.example",
        ),
        (
            "https://host/x?db=1&password=pw&X-Amz-Signature=ab",
            "https://host/x?db=1&password=***&X-Amz-Signature=***",
        ),
        ("os.environ['TRITON_KEY'] = 'a b'", "os.environ['TRITON_KEY'] = '***'"),
        ('os.environ.setdefault("HF_TOKEN", "abc")', 'os.environ.setdefault("HF_TOKEN", "***")'),
        ("%env HF_TOKEN=abc", "%env HF_TOKEN=***"),
        ("%env HF_TOKEN abc", "%env HF_TOKEN ***"),
        ("PGPASSWORD=abc psql", "PGPASSWORD=*** psql"),
        ('login(token="hf_0123456789abc")', 'login(token="***")'),
        ("db_password = 'abc'", "db_password = '***'"),
        ('{"TRITON_API_TOKEN": "abc"}', '{"TRITON_API_TOKEN": "***"}'),
        (json.dumps('{"api_key": "abc"}'), json.dumps('{"api_key": "***"}')),
    ],
)
def test_a_secret_is_masked_where_it_is_spelt_out(text, masked):
    assert Secrets([]).mask(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        'pad_token = "[PAD]"; EOS_TOKEN = "<|endoftext|>"',
        '{"key": "f3k2j4h5g6f7d8s9a0", "cache_key": "f3k2j4h5g6f7d8s9a0"}',
        "connect(password=password); MAX_TOKENS=100000",
        'names = ["password", "user"]',
        "http://localhost:8888/@jupyterlab/x and https://example.org/@ada",
        "os.environ['TOKENIZERS_PARALLELISM'] = 'false'",
        'os.environ["HF_TOKEN"], "other"',
    ],
)
def test_ordinary_code_is_left_alone(text):
    assert Secrets([("MAX_TOKENS", "100000"), ("PWD", "/@jupyterlab")], [text]).mask(text) == text


def test_a_value_is_masked_anywhere_in_each_of_its_spellings():
    variables = [
        ("MY_TOKEN", 'op"en sesamé'),
        ("URL", "redis://:hunter%402@host"),
        ("TLS_KEY", "line one\nline two"),
    ]
    secrets = Secrets(variables, ["api_key = 'from-a-cell'"])
    for text in ('op"en sesamé', json.dumps('op"en sesamé')[1:-1], "hunter@2", "line two", "from-a-cell"):
        assert secrets.mask(f"got {text}.") == "got ***."


def test_long_texts_keep_their_lines():
    chance = random.Random(0)
    words = ["://", "a:", "@", "TOKEN", "password", "=", "'", '"', "\\", "?", "environ[", " ", "\n"]
    for text in ["".join(chance.choices(words, k=100_000)), *(word * 100_000 for word in words)]:
        assert Secrets([], [text]).mask(text).count("\n") == text.count("\n")
