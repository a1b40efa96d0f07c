"""Calls of export, and a part of what the cures must make of each."""

from __future__ import annotations


def _cell(body: str, call: str, before: str = "", parameters: str = "x") -> str:
    """It catches the failure, since an example is run first."""
    return (
        "import contextlib, dataclasses, torch\nfrom torch.export import Dim, export\n"
        f"class Model(torch.nn.Module):\n    def forward(self, {parameters}):\n        return {body}\n"
        f"{before}\nwith contextlib.suppress(Exception):\n    export(Model(), {call})  # <-"
    )


_ROWS = '{0: Dim("rows")}'
SIZES = (
    (_cell("x + 1", f"(torch.ones(1, 3),), dynamic_shapes=({_ROWS},)"), "(torch.ones(1, 3).repeat(2, 1),)"),
    (
        _cell("x + torch.arange(32)[: x.shape[0], None]", f"(torch.ones(5, 1),), dynamic_shapes=({_ROWS},)"),
        'Dim("rows", max=32)',
    ),
    (
        _cell(
            "x + y",
            f"given, dynamic_shapes=({_ROWS}, None)",
            before="given = torch.ones(1, 3), torch.ones(3)",
            parameters="x, y",
        ),
        "iter([(2, 1), None])",
    ),
    (
        _cell(
            "x + y",
            f'(torch.ones(3), torch.ones(3)), dynamic_shapes=({_ROWS}, {{0: Dim("other")}})',
            parameters="x, y",
        ),
        '({0: torch.export.Dim("rows")}, {0: torch.export.Dim("rows")})',
    ),
    # The model takes one row only.
    (_cell("x.view(3)", f"(torch.ones(1, 3),), dynamic_shapes=({_ROWS},)"), None),
    (_cell("x + 1", "(torch.ones(1, 3),)"), None),
)
CLASSES = (
    (
        _cell(
            "Pair(x, -x)", "(torch.ones(2),)", 'Pair = dataclasses.make_dataclass("Pair", ["one", "other"])'
        ),
        "torch.export.register_dataclass(Pair",
    ),
    (_cell("x.numpy()", "(torch.ones(2),)"), None),
)
