"""Evaluates the sizes in a `torch.export` graph: numbers, or formulas as SymPy prints them."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Integer": int,
    "Rational": Fraction,
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "Pow": lambda base, power: Fraction(base) ** power if abs(power) <= 16 else math.nan,
    "Min": min,
    "Max": max,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("floor", "FloorToInt"), math.floor),
    **dict.fromkeys(("ceiling", "CeilToInt"), math.ceil),
    "IntTrueDiv": Fraction,
}


def symbol_of(size: Mapping[str, Any]) -> str | None:
    """The symbol's name, if the size is one bare symbol."""
    match _parse(size):
        case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
            return name
    return None


def size_of(size: Mapping[str, Any], symbols: Mapping[str, int]) -> int | None:
    """None if it needs a symbol or a function that is not known. The text is never executed."""
    try:
        return int(size["as_int"] if "as_int" in size else _evaluate(_parse(size), symbols))
    except (LookupError, ArithmeticError, TypeError, ValueError):
        return None


def _parse(size: Mapping[str, Any]) -> ast.expr | None:
    try:
        return ast.parse(str(size["as_expr"]["expr_str"]), mode="eval").body
    except (KeyError, SyntaxError):
        return None


def _evaluate(node: ast.expr | None, symbols: Mapping[str, int]) -> Any:
    match node:
        case ast.Constant(int(value)):
            return value
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluate(operand, symbols)
        case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
            return symbols[name]
        case ast.Call(ast.Name(function), arguments):
            return _FUNCTIONS[function](*(_evaluate(each, symbols) for each in arguments))
    raise LookupError(node)
