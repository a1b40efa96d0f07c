"""Cures that know no cause in particular, and the user's own fix, in a real kernel."""

import textwrap

import pytest
import torch._dynamo
from support import cases, notebooks

# Where Inductor is not the point, a backend that builds nothing.
QUICK = 'backend="aot_eager"'


@pytest.fixture
def fixed(kernel, tmp_path):
    """Run cells, of which the last is captured, and search. Gives the first failure or finding."""
    kernel.run(
        f"%reset -f\n%cd {tmp_path}\nimport sys, torch\nsys.path[0] = '.'\ntorch.compiler.reset()"
    ).check()

    def run(*cells, search="%inductor_fix --budget 360"):
        for cell in cells[:-1]:
            kernel.run(textwrap.dedent(cell)).check()
        kernel.run(f"%%inductor_compile\n{textwrap.dedent(cells[-1]).lstrip()}")
        kernel.run(search).check()
        return notebooks.first_subject(kernel.report())

    return run


def applied(kernel, subject):
    """The report of the first workaround's last cell."""
    assert subject["workarounds"], (subject["fix_note"], subject["attempts"])
    assert subject["workarounds"][0]["replayed"] == "cell", subject["fix_note"]
    notebooks.apply(kernel, subject["workarounds"][0])
    return kernel.report()


LAYERS = """
    import time
    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(8, 8)
        def forward(self, x):
            return x + self.linear(x).tanh()
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.ModuleList(Layer() for _ in range(3))
        def forward(self, x):
            for layer in self.layers:
                x = layer(x)
                self.seen = time.time()
            return x
    model = Net()
    weight = model.layers[0].linear.weight
"""


def test_the_layers_are_compiled_where_the_model_cannot_be(kernel, fixed):
    failure = fixed(
        LAYERS, f"model = torch.compile(model, fullgraph=True, {QUICK})\nresult = model(torch.ones(2, 8))"
    )
    first, *others = failure["workarounds"]
    assert "for layer in model.layers:\n    layer.compile(fullgraph=True" in first["cells"][-1]
    assert "% of the tensor computation is then compiled" in first["cost"]
    assert [one["title"] for one in others] == ["Drop `fullgraph=True`"]
    assert applied(kernel, failure)["graph_breaks"] == []
    assert kernel.evaluate("type(model) is Net and model.layers[0].linear.weight is weight")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("earlier", "cell"),
    [
        (f"fast = torch.compile(model, fullgraph=True, {QUICK})", "fast(torch.ones(2, 8))"),
        (f"model.compile(fullgraph=True, {QUICK})", "model(torch.ones(2, 8))"),
        ("pass", f"model.compile(fullgraph=True, {QUICK})\nmodel(torch.ones(2, 8))"),
        ("pass", f"torch.compile(Net().eval(), fullgraph=True, {QUICK})(torch.ones(2, 8))"),
        (
            f"@torch.compile(fullgraph=True, {QUICK})\ndef step(x):\n    return model(x).sum()",
            "step(torch.ones(2, 8))",
        ),
    ],
)
def test_regions_however_the_wrapper_was_made(kernel, fixed, earlier, cell):
    failure = fixed(LAYERS, earlier, cell)
    assert "layers.*" in failure["workarounds"][0]["title"], failure["attempts"]
    assert applied(kernel, failure)["graph_breaks"] == []


@pytest.mark.slow
def test_a_module_that_fails_only_on_its_first_call_is_no_region(kernel, fixed):
    setup = """
        class Once(Net):
            started = None
            def forward(self, x):
                self.started = self.started or time.time()
                return self.layers[1](self.layers[0](x))
        model = torch.nn.Sequential(Once())
    """
    failure = fixed(LAYERS, setup, f"torch.compile(model, fullgraph=True, {QUICK})(torch.ones(2, 8))")
    assert "`0.layers.1`" in failure["workarounds"][0]["title"], failure["attempts"]
    assert applied(kernel, failure)["graph_breaks"] == []


@pytest.mark.slow
def test_a_rate_that_a_scheduler_changes_becomes_a_tensor_under_a_bare_decorator(fixed):
    setup = """
        weight = torch.ones(2, requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=0.1)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    """
    cell = """
        @torch.compile
        def update():
            optimizer.step()
        for _ in range(6):
            weight.square().sum().backward()
            update()
            scheduler.step()
    """
    finding = fixed(setup, cell)
    assert "learning rate" in finding["workarounds"][0]["title"], finding["attempts"]


LIBRARY = '''
import functools
from torch import nn

def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

class Clip(nn.Identity):
    @logged
    def forward(self, x: "Tensor", limit=1):
        """Scales what is too large."""
        x = super().forward(x)
        if x.abs().max() > limit:
            x = x * 0.5
        return x + 1
'''


def test_a_librarys_function_is_patched_in_the_process_only(kernel, fixed, tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "clipping.py").write_text(LIBRARY)
    setup = f"sys.path.append({str(folder)!r})\nimport clipping\nmodel = clipping.Clip()"
    failure = fixed(setup, f"result = torch.compile(model, fullgraph=True, {QUICK})(torch.full((2,), 4.0))")
    workaround = failure["workarounds"][0]
    assert workaround["edits"] == [] and "torch.where" in workaround["code"]
    for _ in range(2):
        assert applied(kernel, failure)["graph_breaks"] == []
    assert kernel.evaluate("result.tolist()") == [3, 3]
    assert (folder / "clipping.py").read_text() == LIBRARY

    # The next search finds the library as the kernel now has it.
    cell = f"""
        def loud(x):
            print(1)
            return model(x)
        torch.compile(loud, fullgraph=True, {QUICK})(torch.ones(2))
    """
    assert fixed(cell)["workarounds"][0]["title"] == "Run `print` after the graph"

    (folder / "clipping.py").write_text(LIBRARY.replace("0.5", "0.25"))
    result = kernel.run(f"import importlib\nimportlib.reload(clipping)\n{workaround['code']}")
    assert "another version of Clip.forward" in result.traceback


GATE = """
    def gate(x):
        return x * 2 if x.sum() > 0 else x
    x = torch.ones(3)
"""


def test_the_users_own_fix_is_proven_or_gets_its_first_difference(kernel, fixed):
    own = "%%inductor_try --budget 300\ndef gate(x):\n    return {}"
    cell = f"result = torch.compile(gate, fullgraph=True, {QUICK})(x)"
    failure = fixed(GATE, cell, search=own.format("x * 3"))
    assert failure["workarounds"] == []
    assert "wrong result: the output differs in 3 of 3" in failure["fix_note"]
    assert kernel.evaluate("gate(x).tolist()") == [2] * 3

    kernel.run(own.format("torch.where(x.sum() > 0, x * 2, x)")).check()
    failure = kernel.report()["failures"][0]
    assert failure["fix_note"] == "Your fix is proven."
    assert "not valid Python" in kernel.run(own.format("x +")).stream("stderr")
    assert applied(kernel, failure)["failures"] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "says"),
    [
        ("def gate(x):\n    print(x)\n    return x * 2", "gets further, then fails"),
        ("torch.compile = lambda function, **options: function", "nothing is compiled"),
        ("x = x * 5\ngate = lambda x: x * 2", "wrong result"),
        ("raise KeyError('oops')", "KeyError"),
    ],
)
def test_a_fix_that_is_none_says_why(fixed, code, says):
    cell = f"result = torch.compile(gate, fullgraph=True, {QUICK})(x)"
    failure = fixed(GATE, cell, search=f"%%inductor_try --budget 300\n{code}")
    assert failure["workarounds"] == [] and says in failure["fix_note"]


@pytest.mark.slow
def test_the_users_own_fix_for_a_block_outside_a_notebook(report_of):
    report = report_of(
        f"import torch\n{textwrap.dedent(GATE)}\ntorch.compile(gate, fullgraph=True, {QUICK})(x)"
    )
    assert not report.prove("def gate(x):\n    return x")
    assert report.prove("def gate(x):\n    return torch.where(x.sum() > 0, x * 2, x)")
    assert report.failures[0]["workarounds"][0]["replayed"] == "call"


@pytest.mark.slow
def test_a_file_that_changed_after_its_import_is_neither_quoted_nor_edited(kernel, fixed, tmp_path):
    (tmp_path / "gates.py").write_text(f"import torch\n{textwrap.dedent(GATE)}")
    kernel.run("import importlib\nimportlib.invalidate_caches()\nimport gates").check()
    (tmp_path / "gates.py").write_text(f"import torch\n{textwrap.dedent(GATE).replace('* 2', '* 7')}")
    failure = fixed(f"torch.compile(gates.gate, fullgraph=True, {QUICK})(gates.x)")
    ours = {**failure, "message": "", "hints": failure["hints"][:-1]}  # the rest are torch's own words
    assert "* 7" not in str(ours)
    assert not [
        edit for one in failure["workarounds"] for edit in one["edits"] if edit["file"].endswith(".py")
    ]
    assert any("gates.py has changed since it was imported" in one for one in kernel.report()["notices"])


LOOP = """
    import asyncio
    class Counting(torch.nn.Linear):
        def forward(self, x):
            print("step")
            return super().forward(x).square().mean()
    model = Counting(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
"""


def test_a_long_loop_with_magics_and_await_is_cut_short_and_comes_back_as_it_was_typed(fixed):
    cell = f"""
        !echo hello
        %time fast = torch.compile(model, fullgraph=True, {QUICK})
        await asyncio.sleep(0)
        for step in range(10**9):
            fast(torch.randn(2, 4)).backward()
            optimizer.step()
            optimizer.zero_grad()
    """
    (workaround,) = fixed(LOOP, cell)["workarounds"]
    assert workaround["replayed"] == "cell"
    assert workaround["cells"][-1].strip() == f"%%inductor_compile\n{textwrap.dedent(cell).strip()}"
    assert "2 gradients" in workaround["cost"] and "A long loop was stopped" in workaround["cost"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("values", "is_cure"),
    [
        ("list('abcdefghij') * 3", True),
        ("map(str, range(100))", False),
        ("map('run_{}'.format, range(12))", False),
    ],
)
def test_a_higher_limit_is_offered_only_where_it_lasts(kernel, fixed, values, is_cure):
    cell = f"""
        fast = torch.compile(lambda x, name: x + len(name), {QUICK})
        for name in {values}:
            fast(torch.ones(2), name)
    """
    finding = fixed(cell)
    assert finding["kind"] == "recompile_limit"
    assert ["recompile_limit" in one["code"] for one in finding["workarounds"]] == [True] * is_cure


TWO_AT_THE_LIMIT = f"""
    history = []
    @torch.compile({QUICK})
    def logged(x):
        y = x.tanh()
        history.append(y.detach())
        return y * 2
    @torch.compile({QUICK})
    def score(x, name):
        y = x.sin()
        if name.startswith("val"):
            y = y + 1
        return y
"""
TWELVE_STEPS = """
    history.clear()
    for step in range(12):
        result = score(logged(torch.ones(4)), f"train_{step}")
"""


def test_the_statements_whose_guards_keep_failing_are_kept_out(kernel, fixed):
    first = fixed(TWO_AT_THE_LIMIT, TWELVE_STEPS)
    second = kernel.report()["findings"][1]
    assert first["workarounds"][:1] == second["workarounds"] != []
    assert not any("%inductor_fix" in hint for hint in first["hints"] + second["hints"])
    assert "recompile_limit" not in {finding["kind"] for finding in applied(kernel, first)["findings"]}
    assert kernel.evaluate("len(history)") == 12


@pytest.mark.slow
def test_the_users_own_fix_counts_for_each_finding_that_it_cures(kernel, fixed):
    fix = f"""%%inductor_try
core = torch.compile(lambda x: x.tanh() * 2, {QUICK})
def logged(x):
    history.append(x.tanh())
    return core(x)
score = lambda x, name: x.sin()
"""
    fixed(TWO_AT_THE_LIMIT, TWELVE_STEPS, search=fix)

    def titles():
        return [[one["title"] for one in finding["workarounds"]] for finding in kernel.report()["findings"]]

    assert titles() == [["Your own fix"]] * 2
    kernel.run(fix.replace("x.sin()", "x.cos()")).check()
    assert (
        titles()[0] == ["An earlier fix of yours"]
        and "not proven" in kernel.report()["findings"][0]["fix_note"]
    )


@pytest.mark.slow
def test_a_failure_late_in_a_loop_is_reached(kernel, fixed):
    cell = f"""
        def scale(x):
            if len(x) == 3:
                print("the last batch")
            return x * 2
        fast = torch.compile(scale, fullgraph=True, {QUICK})
        for batch in torch.ones(163, 2).split(4):
            fast(batch)
    """
    assert applied(kernel, fixed(cell))["failures"] == []
    kernel.run("torch._dynamo.config.reorderable_logging_functions.clear()").check()


def test_a_loop_is_kept_out_where_its_break_would_leave_nothing_compiled(kernel, fixed):
    setup = """
        def halve(x):
            x = x.exp()
            for steps in range(9):
                if x.sum() <= 1:
                    break
                x = x / 2
            return x.sin(), steps
    """
    failure = fixed(setup, f"result = torch.compile(halve, fullgraph=True, {QUICK})(torch.ones(4))")
    assert "Keep the loop in `halve` out of Dynamo" in failure["workarounds"][0]["title"], failure["attempts"]
    assert "makes 2 graphs" in failure["workarounds"][0]["cost"]
    assert applied(kernel, failure)["failures"] == []
    assert kernel.evaluate("result[1]") == 4


@pytest.mark.slow
def test_a_long_sequence_is_not_unrolled_at_the_cost_of_every_other_plan(fixed):
    setup = """
        rnn = torch.nn.GRU(2, 2, 2, batch_first=True, bidirectional=True)
        def read(x):
            x = x.sin()
            return rnn(x)[0]
    """
    failure = fixed(setup, f"torch.compile(read, fullgraph=True, {QUICK})(torch.ones(1, 500, 2))")
    assert "unrolls 2,000 time steps" in failure["attempts"][0]["outcome"]
    assert "allow_rnn" not in failure["workarounds"][0]["code"]


def test_regions_are_shown_as_a_candidate_while_better_plans_are_looked_for(kernel, fixed):
    """The first proposal lasts until the progress line has a candidate."""
    setup = """
        from unittest import mock
        from ipy_inductor.remedy import side_by_side
        from ipy_inductor.remedy.cures import rewrites
        seen = []
        def slow_proposal(situation):
            clock = situation.wholes._bench.clock
            while not (clock.candidate or seen):
                clock.tick()
                time.sleep(0.1)
            seen.append(clock.candidate)
            return []
        mock.patch.object(rewrites, "other_layout", slow_proposal).start()
        mock.patch.object(side_by_side, "width", lambda: 2).start()
    """
    try:
        fixed(LAYERS, setup, f"torch.compile(model, fullgraph=True, {QUICK})(torch.ones(2, 8))")
    finally:
        kernel.run("mock.patch.stopall()").check()
    assert kernel.evaluate("seen[0]") == "Compile only `layers.*`, with `fullgraph=True` on each"


@pytest.mark.slow
def test_a_hint_that_was_tried_in_vain_says_so(fixed):
    finding = fixed(f"""
        fast = torch.compile(lambda x, name: x + len(name), {QUICK})
        for name in map(str, range(100)):
            fast(torch.ones(2), name)
    """)
    assert any("tried `recompile_limit`, and by itself that did not help" in one for one in finding["hints"])


@pytest.mark.slow
def test_an_edit_reaches_a_function_whose_name_the_cell_gives_to_its_wrapper(kernel, fixed):
    failure = fixed(GATE, f"gate = torch.compile(gate, fullgraph=True, {QUICK})\nresult = gate(x)")
    assert "torch.where" in failure["workarounds"][0]["title"], failure["attempts"]
    assert applied(kernel, failure)["graph_breaks"] == []


@pytest.mark.slow
def test_an_edit_reaches_a_closure_a_subclass_and_private_names(kernel, fixed):
    setup = """
        def make(limit):
            class Base(torch.nn.Module):
                __factor = 2
                def forward(self, x):
                    if x.sum() > limit:
                        x = x * self.__factor
                    return x
            class Child(Base):
                pass
            return Child()
        model = make(1)
    """
    failure = fixed(setup, f"result = torch.compile(model, fullgraph=True, {QUICK})(torch.ones(2))")
    assert "torch.where" in failure["workarounds"][0]["title"], failure["attempts"]
    assert applied(kernel, failure)["graph_breaks"] == []
    assert kernel.evaluate("[result.tolist(), make(9)(torch.ones(2)).tolist()]") == [[2, 2], [1, 1]]


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", [name for name, case in cases.REPORTS.items() if "fix" in case])
def test_a_public_report_gets_a_workaround_whose_cells_give_eagers_result(name):
    if "transformers" in (source := cases.load(name).source):
        pytest.importorskip("transformers")
    wanted = cases.REPORTS[name]
    with notebooks.fresh_kernel() as kernel:
        kernel.run(f"%%inductor_compile {wanted.get('options', '')}\n{source}")
        kernel.run("%inductor_fix --budget 600", timeout=700).check()
        subject = notebooks.first_subject(kernel.report())
        report = applied(kernel, subject)
        assert len({graph["id"].split()[0] for graph in report["graphs"]}) <= wanted.get("graphs", 99)
        if wanted["fix"] == "whole":
            assert "fullgraph=True" in subject["workarounds"][0]["cells"][-1] and not report["graph_breaks"]
        if "export" not in name:
            kernel.run(f"compiled = result\n{notebooks.in_eager(source)}").check()
            kernel.run("torch.testing.assert_close(compiled, result, rtol=1e-2, atol=1e-4)").check()


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.skipif(cases.TORCH != (2, 13), reason="the models were seen to fail on torch 2.13")
@pytest.mark.parametrize(
    "path", sorted((cases.DATA / "cases" / "zoo").glob("*.py")), ids=lambda path: path.stem
)
def test_a_librarys_model_gets_a_workaround_with_no_graph_break(path):
    pytest.importorskip("transformers")
    with notebooks.fresh_kernel() as kernel:
        kernel.run(f"%%inductor_compile\n{path.read_text()}")
        kernel.run("%inductor_fix", timeout=800).check()
        failure = kernel.report()["failures"][0]
        if "Detr" not in path.stem:  # one with a break may compile more, and then comes first
            failure["workarounds"].sort(key=lambda one: "drop `fullgraph=true`" in one["title"].lower())
        report = applied(kernel, failure)
        assert report["graph_breaks"] == []
        if "Detr" in path.stem:
            assert len({graph["id"].split()[0] for graph in report["graphs"]}) == 1


@pytest.mark.slow
def test_weights_are_tied_where_copies_of_them_all_have_no_room(kernel, fixed):
    setup = """
        from unittest import mock
        from ipy_inductor.bridge.carry.storages import SharedCopies
        crowded = mock.patch.object(SharedCopies, "is_tight", property(lambda _: True, lambda *_: None), create=True)
        crowded.start()
        layers = torch.nn.Sequential(*[torch.nn.Linear(512, 512) for _ in range(3)])
        def gate(x):
            x = layers(x)
            return x * 0.5 if x.norm() > 1 else x
    """
    failure = fixed(setup, f"result = torch.compile(gate, fullgraph=True, {QUICK})(torch.ones(2, 512))")
    kernel.run("crowded.stop()").check()
    assert "no room for copies of all the weights" in failure["workarounds"][0]["cost"]
    assert applied(kernel, failure)["graph_breaks"] == []


NOISY = """
    def noisy(x):
        print("step")
        return torch.nn.functional.dropout(x, 0.1)
"""


@pytest.mark.parametrize(
    ("body", "is_proven"),
    [
        ("dropout(x, 0.9)", False),
        pytest.param("dropout(dropout(x, 0.1), 0.1)", False, marks=pytest.mark.slow),
        pytest.param("dropout(x, 0.1)", True, marks=pytest.mark.slow),
    ],
)
def test_an_own_fix_is_not_excused_by_turning_its_dropout_off(fixed, body, is_proven):
    fix = f"%%inductor_try\nfrom torch.nn.functional import dropout\ndef noisy(x):\n    return {body}"
    failure = fixed(NOISY, f"out = torch.compile(noisy, fullgraph=True, {QUICK})(torch.ones(99))", search=fix)
    assert bool(failure["workarounds"]) == is_proven, failure["fix_note"]
    assert ("even in eager" in failure["fix_note"]) != is_proven


@pytest.mark.slow
@pytest.mark.parametrize(
    ("returned", "says"),
    [
        ("[x + 1, [x * 2]]", "the type of the output is 'list' where eager has 'tuple'"),
        ("x + 1, (x * 2,)", "the type of the output[1] is 'tuple' where eager has 'list'"),
        ("{0: x + 1, 1: [x * 2]}", "the type of the output is 'mapping'"),
        ("x + 1, [x * 2]", "Your fix is proven"),
    ],
)
def test_an_own_fix_must_return_the_same_containers(fixed, returned, says):
    setup = "def pair(x):\n    print('step')\n    return x + 1, [x * 2]"
    fix = f"%%inductor_try\ndef pair(x):\n    return {returned}"
    failure = fixed(setup, f"out = torch.compile(pair, fullgraph=True, {QUICK})(torch.ones(2))", search=fix)
    assert says in failure["fix_note"]


@pytest.mark.slow
@pytest.mark.skipif(
    not hasattr(torch._dynamo.config, "trace_autograd_ops"), reason="this torch lacks the setting"
)
@pytest.mark.parametrize("result", ["gradient", "(gradient * w).sum()"])
def test_a_gradient_that_compiled_code_takes_for_itself_is_no_gradient_of_the_cell(fixed, result):
    setup = f"""
        def step(w):
            (gradient,) = torch.autograd.grad((w.tanh() ** 2).mean(), w)
            return {result}
        w = torch.randn(8, requires_grad=True)
    """
    failure = fixed(setup, f"out = torch.compile(step, fullgraph=True, {QUICK})(w)")
    assert "trace_autograd_ops" in failure["workarounds"][0]["title"], failure["attempts"]


@pytest.mark.slow
def test_regions_without_sizes_that_depend_on_data_are_a_choice_too(fixed):
    setup = """
        def no_masks(graph, inputs):
            assert not any(node.meta.get("unbacked_bindings") for node in graph.graph.nodes)
            return graph.forward
        class Masked(Layer):
            def __init__(self):
                super().__init__()
                self.inner = Layer()
            def forward(self, x):
                return self.inner(x) + x[x > 0].sum()
        model.layers = torch.nn.ModuleList([Masked(), Masked()])
    """
    failure = fixed(LAYERS, setup, "torch.compile(model, fullgraph=True, backend=no_masks)(torch.ones(2, 8))")
    assert "Compile only `layers.*`," in failure["attempts"][0]["title"]
    assert "Compile only `layers.*.inner`," in failure["attempts"][1]["title"], failure["attempts"]
    assert failure["attempts"][1]["outcome"] == "compiles and matches eager"


@pytest.mark.slow
def test_regions_that_compile_little_are_not_called_the_best(fixed):
    setup = """
        class Small(torch.nn.Module):
            def forward(self, x):
                return x + 1
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.small = Small()
            def forward(self, x):
                x = self.small(x).sin().cos().exp().tanh()
                while x.sum() > 99:
                    x = x / 2
                return x
    """
    failure = fixed(setup, f"out = torch.compile(Net(), fullgraph=True, {QUICK})(torch.ones(8))")
    assert "A later one compiles much more of the work" in failure["fix_note"], failure["attempts"]


LARGE = """
    from torch import nn
    from torch.utils.checkpoint import checkpoint
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.unused = nn.Linear(16, 16), nn.Sequential(*[nn.Identity() for _ in range(60)])
        def forward(self, x):
            x = nn.functional.dropout(self.linear(x), 0.3)
            x = x * 2 if x.sum() > 0 else x
            return {}
    model = Net()
"""


@pytest.mark.parametrize(
    ("last", "is_matched"),
    [
        ("nn.functional.dropout(x.transpose(0, 1))", True),
        pytest.param("x + torch.randn_like(x)", False, marks=pytest.mark.slow),
        pytest.param(
            "checkpoint(nn.functional.dropout, x, use_reentrant=False)", False, marks=pytest.mark.slow
        ),
    ],
)
def test_a_large_model_with_dropout_is_proven_on_the_code_that_its_user_will_run(
    kernel, fixed, last, is_matched
):
    failure = fixed(LARGE.format(last), "result = torch.compile(model, fullgraph=True)(torch.ones(4, 16))")
    cost = failure["workarounds"][0]["cost"]
    assert "matched eager on your inputs" in cost
    assert (
        "the same dropout masks on both sides" if is_matched else "only with ATen's random numbers"
    ) in cost
    assert applied(kernel, failure)["graphs"][0]["cached"] == is_matched


PYTHON_VALUES = {
    "by running it": """
        import numpy as np
        def window(size):
            grid = np.ogrid[:size, :size]
            return torch.from_numpy(grid[0] + grid[1]).float()
        def model(x):
            return x * window(x.shape[0])
    """,
    "NumPy scalars": """
        import numpy as np
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.repeats = np.prod([1, 2])
            def forward(self, x):
                return torch.cat([x] * 2) if self.repeats > 1 else x
        model = Net()
    """,
    "Skip `warnings.simplefilter`": """
        import warnings
        def model(x):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return x.sin()
    """,
    "torch.tensor(values)": """
        def model(x):
            return torch.Tensor([x.min(), x.max()])
    """,
    "torch.where": """
        def model(x):
            count = torch.nonzero(x > 0).size(0)
            if count == 0:
                count = 1.0
            return x.sum() / count
    """,
}


@pytest.mark.parametrize(
    "title",
    [pytest.param(one, marks=[pytest.mark.slow] * bool(index)) for index, one in enumerate(PYTHON_VALUES)],
)
def test_python_and_numpy_that_a_graph_can_do_without_leave_one_graph(kernel, fixed, title):
    cell = f"fast = torch.compile(model, fullgraph=True, {QUICK})\nresult = fast(torch.rand(4, 4))"
    failure = fixed(PYTHON_VALUES[title], cell)
    assert title in failure["workarounds"][0]["title"]
    assert applied(kernel, failure)["graph_breaks"] == []
    assert kernel.evaluate("torch.allclose(fast(-torch.ones(6, 6)), model(-torch.ones(6, 6)))")
