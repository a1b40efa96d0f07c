"""Decide which forms keep the meaning of a branch."""

from __future__ import annotations

import ast
import contextlib
import dataclasses

import torch

from . import checks, forms, gradients, syntax
from .afterwards import check_aliases, is_only_computed_with
from .branch import Branch, as_if
from .choice import Choice, choice_of
from .conditions import Condition, Limit, NotReached, condition_of
from .definitions import definitions_for, with_tensors_for_numbers
from .draft import Difference, Draft, Form
from .gradients import Zeros
from .scenarios import Scenarios
from .scope import Scope
from .syntax import Block, Unsound
from .traits import Trait, traits_in_either_mode, traits_on_other_paths

_WITHOUT_GRADIENTS = Limit("not torch.is_grad_enabled()")
_FOR_ZEROS = {
    Zeros.OPERATORS: Difference.NAN,
    Zeros.INPUTS: Difference.INPUTS,
    Zeros.PARAMETERS: Difference.PARAMETERS,
}


def codes_for(scope: Scope, branch: Branch, outer: list[Limit] | None = None) -> list[Draft]:
    """Best first, each with its limits in its code. A branch inside another hands them to `outer` instead."""
    added, on_tensors = with_tensors_for_numbers(scope, branch)
    condition = condition_of(scope, syntax.code(on_tensors.context), on_tensors.test)
    if outer is not None and condition.is_python:
        raise NotReached
    rest: Block = []
    if (index := checks.raising_side(branch)) is not None:
        drafts = [checks.as_check(scope, on_tensors, condition, definitions_for(scope, on_tensors), index)]
        # Eager code keeps its own exception.
        only_compiled = [Limit("torch.compiler.is_compiling()")] if outer is None else []
        condition = condition._replace(limits=[*only_compiled, *condition.limits])
        rest = branch.sides[1 - index]
        branch = dataclasses.replace(branch, sides=([], branch.sides[1]) if index else (branch.sides[0], []))
    else:
        drafts = _of_choice(scope, on_tensors, condition)
    finished = []
    for draft in sorted(drafts, key=lambda draft: len(draft.differences)):
        code = "\n".join(filter(None, [syntax.code(added), draft.code]))
        code = forms.limited(code, condition.limits, draft.limits if outer is None else (), branch)
        finished.append(draft._replace(code="\n".join(filter(None, [code, syntax.code(rest)]))))
    if outer is not None:
        outer += [Limit(limit.holds) for limit in finished[0].limits]
    return finished


class _Inner:
    """Rewrites the branches on data inside a side, such as an `elif`, since only then can the side be traced."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self.form: Form | None = None  # of the last that it rewrote
        self.limits: list[Limit] = []
        self.differences: set[Difference] = set()

    def rewritten(self, block: Block, around: Branch) -> Block:
        done: Block = []
        for index, statement in enumerate(block):
            is_simple = not hasattr(statement, "body") and syntax.holds([statement], ast.IfExp, ast.Assert)
            new = [statement]
            if is_simple or isinstance(statement, ast.If):
                with contextlib.suppress(Unsound):  # if it matters, the side will not trace
                    new = self._statement(statement, done, block[index + 1 :], around)
            done += new
        return done

    def _statement(self, statement: ast.stmt, earlier: Block, following: Block, around: Branch) -> Block:
        first, ending = as_if(statement, self._scope.names)
        following = [*ending, *following]
        needed, sure = syntax.flow(following)
        branch = Branch(
            first.test,
            (first.body, first.orelse),
            before=around.before + earlier,
            after=following + around.after,
            later=following + around.later,
            live=needed | (around.live - sure),
            context=around.context + earlier,
        )
        try:
            draft = codes_for(self._scope, branch, self.limits)[0]
        except NotReached:
            new = ast.If(first.test, *(self.rewritten(side, branch) for side in branch.sides))
            return [statement] if ast.dump(new) == ast.dump(first) else [new, *ending]
        self.form = draft.form
        self.differences |= draft.differences
        return [*self._scope.parse(draft.code), *ending]


def _of_choice(scope: Scope, branch: Branch, condition: Condition) -> list[Draft]:
    inner = _Inner(scope)
    sides = inner.rewritten(branch.sides[0], branch), inner.rewritten(branch.sides[1], branch)
    branch = dataclasses.replace(branch, sides=sides)
    if (
        condition.is_python and inner.form
    ):  # the branch on data is further in, as in `a if flag else b if x else c`
        code = syntax.code([branch.statement])
        return [Draft(inner.form, code, frozenset(inner.differences), tuple(inner.limits))]
    choice = choice_of(scope, branch, condition, definitions_for(scope, branch))
    traits = traits_in_either_mode(choice) | traits_on_other_paths(choice)
    if traits & {Trait.EFFECTS, Trait.KIND}:
        raise Unsound("a side has effects, or the results are of different kinds")
    differences = inner.differences | _of_results(choice, traits)
    check_aliases(choice)
    limits = Scenarios(choice, traits).limits()
    if inner.form:  # a rewritten side may raise where the original does not
        limits = [Limit(limit.holds) for limit in limits] + inner.limits

    for_gradients = gradients.with_own_definitions(choice)
    zeros, fragile = gradients.where_zeros_go(for_gradients), gradients.must_have_none(choice)
    guards = [gradients.to_guard(for_gradients, index) for index in (0, 1)]
    if not torch.is_grad_enabled() and (zeros or fragile or _WITHOUT_GRADIENTS in limits):
        limits.append(_WITHOUT_GRADIENTS)
        guards = [[], []]
    elif any(tensor.requires_grad for tensor in fragile):
        raise Unsound("the side not taken would raise for a gradient")
    else:
        names = [
            name
            for name in scope.values
            if scope.is_data(name) and any(scope.values[name] is one for one in fragile)
        ]
        limits += [Limit(f"not {name}.requires_grad") for name in names]
        choice = for_gradients
        differences.update([_FOR_ZEROS[zeros]] if zeros else [])

    drafts = []
    # Its backward computes the side again, which would draw other random numbers.
    takes_cond = not traits & {Trait.RANDOM, Trait.SHAPE, Trait.DTYPE}
    if _can_always_run(choice, traits) and not (None in guards and takes_cond):
        more = {Difference.RANDOM} if Trait.RANDOM in traits else set()
        more.update([Difference.NAN] if None in guards else [])
        code = forms.with_where(choice, scope.names, [names or [] for names in guards])
        drafts.append(Draft("where", code, frozenset(differences | more), tuple(limits)))
    # With several results, its backward often fails on gradients that alias.
    if takes_cond and not (drafts and choice.results[1:]):
        # Only one form is used, so they may share their names, unless another branch is to hold this one.
        unused = scope.names.copy() if drafts else scope.names
        drafts.append(Draft("cond", forms.with_cond(choice, unused), frozenset(differences), tuple(limits)))
    if not drafts:
        raise Unsound("neither form fits")
    return drafts


def _can_always_run(choice: Choice, traits: set[Trait]) -> bool:
    """A condition in Python may be what keeps Python's own arithmetic from raising, which no operator shows."""
    both = [*choice.sides[0], *choice.sides[1]]
    # A call for its effects may stand on a path that was not traced.
    calls = [one for one in syntax.walk(both) if isinstance(one, ast.Expr) and not syntax.written([one])]
    is_plain = not calls and not syntax.holds(both, ast.FunctionDef, ast.While)
    only_names = all(
        isinstance(one, ast.Assign) and isinstance(one.value, (ast.Name, ast.Constant)) for one in both
    )
    return is_plain and Trait.CAN_RAISE not in traits and (only_names or not choice.condition.is_python)


def _of_results(choice: Choice, traits: set[Trait]) -> set[Difference]:
    found = {Difference.DTYPE} if Trait.DTYPE in traits else set()
    for name, *pair in choice.pairs(choice.today):
        tensors = [value for value in pair if isinstance(value, torch.Tensor)]
        has_number = len(tensors) < 2 and pair[0] is not None
        if has_number and not is_only_computed_with(name, choice.branch.later):
            found.add(Difference.NUMBER)
        if Trait.SHAPE in traits:
            sizes = {str(one.numel()) for one in tensors}
            if not (has_number or sizes == {"1"}):
                raise Unsound("the sides give different shapes")
            found.add(Difference.SHAPE)
    return found
