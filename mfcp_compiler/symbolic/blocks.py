"""The joint sup over all controls, split into blocks that can be maximised apart."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import sympy as sp

from mfcp_compiler.problem.form import ControlFamily, Form
from mfcp_compiler.problem.nodes import Control, EdgeSum, RangeSum, free_indices
from mfcp_compiler.symbolic.formulas import (
    Over,
    fresh,
    is_singular,
    is_static,
    only_where,
    substitute,
)
from mfcp_compiler.symbolic.ranges import indices_of, tabulate
from mfcp_compiler.symbolic.terms import Term, expanded, gain_terms


@dataclass(frozen=True)
class Block:
    """Control families whose sup is taken together, once for each value of `indices`."""

    controls: tuple[str, ...]
    axes: tuple[int, ...]
    """Which subscripts of each family are the block's indices. The others are maximised jointly."""
    over: Over
    gain: sp.Expr
    """What is maximised: per head in the state that owns the controls, or in all if shared."""
    shared: bool
    single: bool
    """Whether each sup is over one number."""

    @property
    def indices(self) -> tuple[sp.Symbol, ...]:
        return tuple(self.over)


def split(form: Form) -> list[Block]:
    terms = gain_terms(form)
    return [
        _block(
            form, families, [term for term in terms if _names(term) & {f.name for f in families}]
        )
        for families in _linked(form, terms)
    ]


def _names(term: Term) -> set[str]:
    return {control.name for control in term.shape.atoms(Control)}


def _linked(form: Form, terms: list[Term]) -> list[list[ControlFamily]]:
    """The families that meet in a term, directly or through others, in the order declared."""
    group = {family.name: {family.name} for family in form.controls}
    for term in terms:
        merged = set().union(*(group[name] for name in _names(term)))
        group |= dict.fromkeys(merged, merged)
    linked = defaultdict(list)
    for family in form.controls:
        linked[min(group[family.name])].append(family)
    return list(linked.values())


def _block(form: Form, families: list[ControlFamily], terms: list[Term]) -> Block:
    rank = min(len(family.members.shape) for family in families)
    axes = tuple(axis for axis in range(rank) if _repeats_along(axis, families, terms))
    indices = list(indices_of(families[0].members).items())
    over = dict(indices[axis] for axis in axes)
    single = len(families) == 1 and len(axes) == rank
    terms = [_aligned(term, axes, over) for term in terms]
    shared = not (families[0].members.neighbours or _is_owned(form, terms, over))
    if not shared:
        terms = [replace(term, state=None) for term in terms]
    gain = _by_shape(terms) if single else _by_state(terms)
    return Block(tuple(family.name for family in families), axes, over, gain, shared, single)


def _repeats_along(axis: int, families: list[ControlFamily], terms: list[Term]) -> bool:
    """Whether no term holds two controls that differ in this subscript."""
    if len({family.members.shape[axis] for family in families}) > 1:
        return False
    for term in terms:
        first, *others = {control.subscripts[axis] for control in term.shape.atoms(Control)}
        if others or not free_indices(first) <= set(term.over):
            return False
    return True


def _aligned(term: Term, axes: tuple[int, ...], over: Over) -> Term:
    """The part of a term that falls to one block, written in the block's indices."""
    controls = term.shape.atoms(Control)
    subscripts = [next(iter(controls)).subscripts[axis] for axis in axes]
    left, values, limits, unsolved = dict(term.over), {}, [], []
    for subscript, (own, extent) in zip(subscripts, over.items(), strict=True):
        shift, k = subscript.as_coeff_Add()
        if k in left:
            values[k] = own - shift
            limits += _limits(own, extent, left.pop(k), int(shift))
        else:
            unsolved.append((own, subscript))
    for k in set(left) & set(over):
        values[k] = fresh(k, {*over, *term.over, *values.values()})
    limits += [sp.Eq(own, substitute(x, values), evaluate=False) for own, x in unsolved]
    return Term(
        {values.get(k, k): extent for k, extent in left.items()},
        (*limits, *(substitute(condition, values) for condition in term.conditions)),
        None if term.state is None else substitute(term.state, values),
        substitute(term.weight, values),
        _at(substitute(term.shape, values), dict(zip(axes, over, strict=True))),
    )


def _limits(k: sp.Symbol, extent: range | None, summed: range | None, shift: int) -> list[sp.Basic]:
    """The conditions under which k - shift lies in `summed`, for k in `extent`."""
    if extent is None or summed is None:
        return []
    start, stop = summed.start + shift, summed.stop + shift
    return [k >= start] * (start > extent.start) + [k < stop] * (stop < extent.stop)


def _at(shape: sp.Expr, subscripts: dict[int, sp.Symbol]) -> sp.Expr:
    """Set some subscripts of every control."""
    moved = {
        x: Control.of(x.name, *(subscripts.get(n, old) for n, old in enumerate(x.subscripts)))
        for x in shape.atoms(Control)
    }
    return substitute(shape, {old: new for old, new in moved.items() if old != new})


def _is_owned(form: Form, terms: list[Term], over: Over) -> bool:
    """Whether each block acts in one state only, so that its mass can be divided out."""
    row = sp.S.Zero
    for k, extent in over.items():
        row = row * len(extent or ()) + k
    pairs = [np.zeros(0, int)]
    for term in terms:
        if term.state is None:
            return False
        pair = row * form.size + form.position(term.state) + 1
        acting = only_where(pair, [test for test in term.conditions if is_static(test)])
        pairs.append(tabulate(form, acting, {**over, **term.over}).astype(int) - 1)
    found = np.unique(np.concatenate(pairs))
    rows = found[found >= 0] // form.size
    return len(np.unique(rows)) == len(rows)


def _by_shape(terms: list[Term]) -> sp.Expr:
    """Each function of the control once, times the sum of its weights."""
    weights, others = defaultdict(list), []
    for whole in terms:
        for term in expanded(whole) if _varies_in_sum(whole) else [whole]:
            singular = any(map(is_singular, sp.preorder_traversal(term.shape)))
            if _varies_in_sum(term) or (singular and _has_outer_test(term)):
                others.append(_total(term, term.weight, term.shape))
            else:
                weights[term.shape].append(_total(term, term.weight))
    return sp.Add(*(sp.Mul(sp.Add(*parts), shape) for shape, parts in weights.items()), *others)


def _by_state(terms: list[Term]) -> sp.Expr:
    """Each state's terms together, so that their convexity can be seen."""
    groups = defaultdict(list)
    for term in terms:
        groups[tuple(term.over.items()), term.conditions, term.state].append(term)
    per_head = [sp.Add(*(x.weight * x.shape for x in group)) for group in groups.values()]
    return sp.Add(*map(_total, (group[0] for group in groups.values()), per_head, strict=False))


def _varies_in_sum(term: Term) -> bool:
    return not free_indices(term.shape).isdisjoint(term.over)


def _has_outer_test(term: Term) -> bool:
    return any(free_indices(test).isdisjoint(term.over) for test in term.conditions)


def _total(term: Term, weight: sp.Expr, shape: sp.Expr = sp.S.One) -> sp.Expr:
    """mass * weight * shape, summed as the term is. A shape stays outside the sums if it can."""
    weight = weight if term.state is None else term.state * weight
    inner, outer = sp.sift(
        term.conditions, lambda test: not free_indices(test).isdisjoint(term.over), binary=True
    )
    if _varies_in_sum(replace(term, shape=shape)):
        weight, shape = weight * shape, sp.S.One
    sign = -1 if weight.could_extract_minus_sign() else 1
    total = only_where(sign * weight, inner)
    for k, extent in reversed(list(term.over.items())):
        total = (
            EdgeSum(total, k) if extent is None else RangeSum(total, k, extent.start, extent.stop)
        )
    return sign * only_where(total * shape, outer)
