"""Whole sentences, from every graph break that torch knows and from messages of any length."""

import json
import pathlib
import random
import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch._dynamo.exc import format_graph_break_message

from ipy_inductor.diagnose import evidence as evidences
from ipy_inductor.diagnose import rules, sentences
from ipy_inductor.diagnose.evidence import EagerRun, Evidence, Raised
from ipy_inductor.diagnose.failure import diagnose, recognise_break
from ipy_inductor.diagnose.locations import Sources
from ipy_inductor.diagnose.rules.rule import Rule
from ipy_inductor.report.record import STAGES

REGISTRY = json.loads((pathlib.Path(torch.__file__).parent / "_dynamo/graph_break_registry.json").read_text())


def failure_of(kind, message, stage="trace", how="exception", **fields):
    return diagnose(Evidence(how, stage, [Raised(kind, message, [], "raised")], **fields), Sources())


def message_of(entry):
    """With a name for each of its placeholders."""
    context, explanation, *hints = (
        re.sub(r"\{[^{}]*\}", "thing", text)
        for text in (entry["Context"], entry["Explanation"], *entry["Hints"])
    )
    return format_graph_break_message(entry["Gb_type"], context, explanation, hints), hints


def test_each_entry_of_torchs_registry_gives_a_whole_headline_and_all_its_advice():
    assert len(REGISTRY) > 300
    for entries in REGISTRY.values():
        message, hints = message_of(entries[0])
        failure = failure_of("Unsupported", message)
        headline, advice = failure["headline"], sentences.flat(" ".join(failure["hints"]))
        assert len(headline.split()) >= 4 and len(headline) <= 200, message
        assert not re.search(r"…|\.\.\.$|[:,;(]$", headline), headline
        if dangling := re.search(r"\S+ (?:the|a|of|and|to)$", headline):
            assert f"{dangling[0]}." in message, headline
        assert all(sentences.flat(hint) in advice for hint in hints), message
        assert re.search(r"https://\S+/gb\d+\.html", advice), message


def test_a_break_is_known_by_its_id_whatever_its_words():
    message, _ = message_of(REGISTRY["GB0170"][0])
    reworded = re.sub(r"(?i)data-dependent|branching", "other words", message)
    found = Evidence("exception", "trace", [Raised("Unsupported", reworded, [], "raised")]).graph_break()
    assert (found.id, found.type) == ("GB0170", "other words other words")
    assert recognise_break(reworded).rule == "data_dependent_branch"


def test_where_one_break_led_to_another_the_first_is_the_cause():
    first, second = (
        message_of(REGISTRY[id][0])[0] for id in ("GB0014", "GB7000" if "GB7000" in REGISTRY else "GB0066")
    )
    message = f"{first}\n\n*** While handling this graph break, another graph break occurred: ***\n\n{second}"
    assert "recurrent layer" in failure_of("Unsupported", message)["headline"]


@pytest.mark.parametrize(
    ("message", "headline"),
    [
        ("Sizes differ, e.g. 3 vs. 4. Try again.", "ValueError: Sizes differ, e.g. 3 vs. 4"),
        ("These are wrong:\n  - the first\n  - the second", "ValueError: These are wrong: the first"),
        ("The sizes differ here, " + "and there " * 40, "ValueError: The sizes differ here"),
        ("Got bad sizes (" + "1, " * 100 + "2)", "ValueError: Got bad sizes"),
        ("x" * 500, "ValueError"),
        ("Bad FakeTensor(..., size=(2, 3), dtype=torch.int64)", "ValueError: Bad tensor[2, 3]"),
    ],
)
def test_a_long_message_loses_whole_sentences_and_clauses(message, headline):
    assert failure_of("ValueError", message, "pass")["headline"] == f"A graph pass failed: {headline}"


@given(st.text(alphabet="ab .,;:()`\n", max_size=300), st.integers(0, 100))
def test_what_is_kept_fits_and_ends_at_a_word(text, limit):
    kept, whole = sentences.within(text, limit), sentences.flat(text)
    assert len(kept) <= limit and whole.startswith(kept)
    assert not (kept and whole[len(kept) :][:1].isalpha())


def long_texts():
    """Each is a worst case for some way of writing a pattern. The rules' own words lead into their patterns."""
    generator = random.Random(0)
    words = [
        word
        for rule in rules.RULES
        if isinstance(rule, Rule)
        for word in re.findall(r"[\w ]{4,}", rule.pattern)
    ]
    words += [
        "Constraints violated", "\n  - Not all values of ", "with fake tensors: call_function ", "(*(", "<function ",
        "FakeTensor(..., size=(", "\n  Explanation: ", "\n  Hint: ", '\n  File "', "what():  ", "Assertion `", "::",
        "Suggested fixes:\n  ", " (unhinted: ", "got E('", "  target: ", "a.cpp:1", "<class '", "recompile limit",
    ]  # fmt: skip
    yield from (piece * (2_000_000 // len(piece)) for piece in ("x", " ", "\n", "a.", "a b, ", "(", "  \n"))
    yield from (
        ("\n" if lines else "").join([word * (1900 // len(word))] * 1000)
        for word in words[-19:]
        for lines in (0, 1)
    )
    for _ in range(5):
        yield "".join(generator.choices([*words, "\n"], k=100_000))


def test_no_rule_reads_more_than_the_bound(monkeypatch):
    read = []

    def spy(evidence):
        read.extend([evidence.text, evidence.stderr, *(raised.message for raised in evidence.chain)])
        for rule in every:  # all of them, not only as far as the first that applies
            rule(evidence)
            re.search(getattr(rule, "pattern", ""), evidence.text, re.MULTILINE)

    every = rules.RULES
    texts = long_texts()
    generator = random.Random(1)
    for text in texts:
        with monkeypatch.context() as patched:
            patched.setattr(rules, "RULES", (spy, *every))
            kind = generator.choice(["RuntimeError", "Unsupported", "LoweringException", "SubprocException"])
            failure = failure_of(kind, text, generator.choice(STAGES), stderr=text, eager=EagerRun(text))
        assert failure["message"] == text
        assert 0 < len(failure["headline"]) <= 200 and "…" not in failure["headline"]
        assert all(len(line) <= 1000 for hint in failure["hints"] for line in hint.split("\n"))
    assert max(map(len, read)) <= evidences.MAX_TEXT + 100
    assert max(len(line) for text in read for line in text.split("\n")) <= evidences.MAX_LINE


@pytest.mark.parametrize(
    ("seconds", "total", "says"),
    [
        (20.2, 23.4, "Timed out after 20 s during lowering (the limit is 3 s for each stage; 23 s in all)"),
        (3.04, 3.1, "Timed out after 3 s during lowering (the limit is 3 s for each stage)"),
    ],
)
def test_a_timeout_gives_the_time_that_really_passed(seconds, total, says):
    fields = {"timeout": 3, "seconds": seconds, "total_seconds": total}
    assert failure_of("CompileTimeout", "", "lowering", "timeout", **fields)["headline"] == says


def test_a_rejected_call_is_named_where_torch_gives_only_text():
    message = (
        "Dynamo failed to run FX node with fake tensors: call_function <built-in function matmul>(*(FakeTensor(..., "
        "size=(4, 6)), FakeTensor(..., size=(5, 3))), **{}): got RuntimeError('the sizes 6 and 5 differ.')"
    )
    headline = failure_of("TorchRuntimeError", message)["headline"]
    assert headline == "The call of matmul fails while it is traced: the sizes 6 and 5 differ"
