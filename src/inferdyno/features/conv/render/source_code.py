"""A selector as a function in C or Python that needs nothing else.

Library names were checked when they were read, and no other text of the user's is written.
"""

from collections.abc import Iterator

from inferdyno.spec.convolutions import SIZES, Selector, Split

_ABOUT = "The convolution library to use for a shape. Written by `inferdyno conv train`."
_INDENT = "    "


def _ranges(selector: Selector) -> list[str]:
    spans = (f"  {name} from {low} to {high}" for name, (low, high) in selector.ranges.items())
    return ["Its picks are guesses outside what it was trained on:", *spans]


def _python(node: Split | str, depth: int) -> Iterator[str]:
    if isinstance(node, str):
        yield f'{_INDENT * depth}return "{node}"'
        return
    yield f"{_INDENT * depth}if {node.feature} <= {node.threshold!r}:"
    yield from _python(node.le, depth + 1)
    yield from _python(node.gt, depth)


def python_source(selector: Selector) -> str:
    """`pick_library(C, HW, K, RS, batch=1, stride=1, padding=0, groups=1)`."""
    lines = [
        *(f"# {line}" for line in (_ABOUT, *_ranges(selector))),
        "",
        "",
        "def pick_library(C, HW, K, RS, batch=1, stride=1, padding=0, groups=1):",
        "    side = (HW + 2 * padding - RS) // stride + 1",
        "    pixels = batch * side * side",
        "    depth = C // groups * RS * RS",
        "    macs = pixels * depth * K",
        *_python(selector.tree, 1),
    ]
    return "\n".join(lines) + "\n"


def _c(node: Split | str, depth: int) -> Iterator[str]:
    if isinstance(node, str):
        yield f'{_INDENT * depth}return "{node}";'
        return
    yield f"{_INDENT * depth}if ({node.feature} <= {node.threshold!r}) {{"
    yield from _c(node.le, depth + 1)
    yield f"{_INDENT * depth}}}"
    yield from _c(node.gt, depth)


def c_source(selector: Selector) -> str:
    """`const char *pick_library(int C, int HW, int K, int RS, int batch, ...)`, in C99."""
    lines = [
        *(f"// {line}" for line in (_ABOUT, *_ranges(selector))),
        "",
        f"const char *pick_library({', '.join(f'int {size}' for size in SIZES)})",
        "{",
        "    const double side = (HW + 2 * padding - RS) / stride + 1;",
        "    const double pixels = batch * side * side;",
        "    const double depth = (double)(C / groups) * RS * RS;",
        "    const double macs = pixels * depth * K;",
        "    (void)macs;",
        *_c(selector.tree, 1),
        "}",
    ]
    return "\n".join(lines) + "\n"
