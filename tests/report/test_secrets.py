import json
import random

import pytest
from render import samples

from ipy_inductor.report.redact import redact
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


def shared(source):
    """What a saved report has of a cell: its text, and each line as a log might quote it."""
    record = samples.success()
    record["sources"] = {"In[1]": source}
    record["logs"] = [samples.log(f"    {line}") for line in source.split("\n") if '"' in line or "'" in line]
    redacted = redact(record)
    return redacted["sources"]["In[1]"], json.dumps(redacted["logs"])


RANDOM = "4f9a1c07be52d3a8e6b1"


@pytest.mark.parametrize("secret", ["hunter-zq", "zq", "é \\x41 zq"])
@pytest.mark.parametrize(
    "code",
    [
        'api_key: str = "@"',
        "API_KEY  =   '@'",
        'password = ("@")',
        'password = (\n    "@"  # it\'s mine\n    "@"\n)',
        'secret = """@"""',
        'private_key = """\n  @\n@\n""".strip()',
        'api_keys = ["@", "@".encode()]',
        'größe = 1; self.api_key = given or r"@"',
        'password, user = "@", "ada"',
        'config["db"]["password"] += "@"',
        'def connect(host="here", password="@", *, api_key: str = "@"): ...',
        'wandb.login(key="@")',
        'client.login("ada", "@")',
        'requests.get(url, auth=("ada", "@"), headers={"Authorization": "@"})',
        'os.environ[\n    "WANDB_KEY"\n] = "@"',
        'key = os.getenv("SERVICE_KEY", "@")',
        'api_key: str = field(default="@")',
        'parser.add_argument("--api-key", help="yours", default="@")',
        'if password == "@":\n    pass',
        '%%inductor_compile\n!ls\nif True:\n    %time f()\n    api_key: str = (\n"@")',
        '%time wandb.login(key="@")',
        'api_key = f"@"',
    ],
)
def test_a_secret_is_found_however_the_code_is_written(code, secret):
    source, logs = shared(code.replace("@", secret))
    assert source == code.replace("@", "***")
    assert "zq" not in logs


@pytest.mark.parametrize(
    "code",
    [
        'key = "@"',
        'body = {"key": "@"}',
        'Client(key="@")',
        'login("@")',
        'token = decode("@")',
        'hub_token: str = "@"',
    ],
)
def test_under_a_common_name_only_what_looks_random_is_a_secret(code):
    assert RANDOM not in "".join(shared(code.replace("@", RANDOM)))
    assert shared(code.replace("@", "layers.0"))[0] == code.replace("@", "layers.0")


@pytest.mark.parametrize(
    "code",
    [
        'api_key = os.environ["OPENAI_API_KEY"]',
        'api_key = os.environ.get("OPENAI_API_KEY")',
        'password = getpass("Your password: ")',
        'secret = open("secret.txt").read()',
        'key = "encoder.layer1.weight"; sorted(rows, key="accuracy")',
        'pad_token: str = "[PAD]"',
        'headers = {"Authorization": f"Bearer {token}"}',
        f'cache_key = "{RANDOM}"',
        'if "password" in config: pass',
        'api_key = secrets.get_secret("openai")',
    ],
)
def test_code_that_only_fetches_a_secret_is_left_alone(code):
    assert shared(code)[0] == code


@pytest.mark.parametrize(
    "text",
    [
        "    - 0/0: L['self'].api_key == '@'  # return x + 1  # model.py:4 in forward",
        "| +- EQUALS_MATCH: L['cfg']['api_keys'][0] == '@'",
        "0/1: headers['Authorization'] == '@'",
        json.dumps({"code": "L['password'] == '@'"}),
        "`self.api_key` changed from '@' to '@'",
    ],
)
def test_the_strings_in_guards_are_masked(text):
    guard = text.replace("@", "sesame", 1).replace("@", "zq")
    secrets = Secrets([], [guard])
    assert secrets.mask(guard) == text.replace("@", "***")
    assert secrets.mask("It was 'sesame'.") == "It was '***'."


def test_a_headline_that_ends_inside_a_secret_loses_that_part():
    assert (
        Secrets([("API_KEY", RANDOM)]).mask(f"`k` is no longer '{RANDOM[:12]}…") == "`k` is no longer '***…"
    )
