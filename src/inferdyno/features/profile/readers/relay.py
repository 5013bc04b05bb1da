"""A Relay log: a partitioned module's functions, amid whatever else the compiler printed."""

import re
from dataclasses import dataclass, field

from inferdyno.features.profile.readers.text import CutOffError
from inferdyno.spec.codes import Code
from inferdyno.spec.profiles import Profile, Subgraph
from inferdyno.spec.target import Notice

TITLE = "Relay log"
SOURCE = "relay-log"
_DEFINITION = re.compile(r"\bdef @[\w.]+(?:\[[^\]\n]*\])?\(")
_TOKEN = re.compile(
    r"\bdef @(?P<name>[\w.]+)(?:\[[^\]\n]*\])?\(|(?P<inner>\bfn ?\()|(?P<brace>[{}])|\"[^\"\n]*\""
    r"|(?<![\w@%.=])(?P<operator>[a-z_][\w.]*)\("
)
_COMMENT = re.compile(r"/\*[^*\n]*\*/")
_BRACKET = re.compile(r'[()]|\bdef @|"[^"\n]*"')
_RESULT = re.compile(r"([^{}]{0,20000})\{")


@dataclass
class _Function:
    name: str
    compiler: str | None
    signature: str
    operators: list[str] = field(default_factory=list)


def recognises(text: str) -> bool:
    """By any function's definition."""
    return "def @" in text and bool(_DEFINITION.search(text))


def read(name: str, text: str) -> Profile:
    """A function that is printed again, as after each pass, counts as it was last printed."""
    text = _COMMENT.sub("", text)
    functions: dict[str, _Function] = {}
    owners: list[_Function] = []
    """For each open brace, the function that the operators within it belong to."""
    position, whole = 0, True
    while token := (_TOKEN if owners else _DEFINITION).search(text, position):
        token = _TOKEN.match(text, token.start()) or token
        position = token.end()
        if token.lastgroup in ("name", "inner"):
            if token["name"]:
                whole, owners = whole and not owners, []
            function, position = _header(text, position, token["name"])
            if function is None:
                whole = False
            elif token["name"] or (function.compiler and function.name):
                functions[function.name] = function
                owners.append(function)
            else:
                owners += owners[-1:]
        elif token.lastgroup == "operator":
            owners[-1].operators.append(token["operator"])
        elif token.lastgroup == "brace":
            owners = owners[:-1] if token[0] == "}" else [*owners, owners[-1]]
    if not functions:
        raise CutOffError("it ends within its first function's signature")
    subgraphs = [
        Subgraph(f.name, f.compiler, f.signature, tuple(f.operators)) for f in functions.values()
    ]
    left = (op for subgraph in subgraphs if not subgraph.compiler for op in subgraph.operators)
    cut = Notice(Code.CUT_OFF, f"A function in {name} is cut off, so operators may be missing.")
    return Profile(
        name,
        SOURCE,
        subgraphs=tuple(subgraphs),
        split_by=tuple(dict.fromkeys(left)) if any(s.compiler for s in subgraphs) else (),
        warnings=() if whole and not owners else (cut,),
    )


def _header(text: str, start: int, name: str | None) -> tuple[_Function | None, int]:
    """The function whose parameters begin at `start`, and where its body does."""
    depth, end = 1, len(text)
    for bracket in _BRACKET.finditer(text, start):
        depth += {"(": 1, ")": -1}.get(bracket[0], 0)
        if depth == 0 or bracket[0] == "def @":
            end = bracket.start()
            break
    if depth or not (result := _RESULT.match(text, end + 1)):
        return None, end
    inside = text[start:end]
    attributes = dict(re.findall(r'\b(Compiler|global_symbol)="([^"]*)"', inside))
    parameters = re.split(r"(?:^|,)\s*(?:\w+=|\.\.\.)", inside, maxsplit=1)[0]
    signature = " ".join(f"({parameters.strip()}) {result[1]}".split()).replace(" ,", ",")
    name = name or attributes.get("global_symbol", "")
    return _Function(name, attributes.get("Compiler"), signature), result.end()
