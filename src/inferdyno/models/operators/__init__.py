"""Single operators as models: which shapes to sweep, what each costs, and their ONNX files."""

from inferdyno.models.operators.cases import GROUPS, OperatorCase, ceiling_cases
from inferdyno.models.operators.grids import select_operators
from inferdyno.models.operators.workloads import operator_workloads, too_large

__all__ = [
    "GROUPS",
    "OperatorCase",
    "ceiling_cases",
    "operator_workloads",
    "select_operators",
    "too_large",
]
