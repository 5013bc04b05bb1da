"""The commands that the manual shows."""

import re
import shlex


def _blocks(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


def lines_in(page):
    """Its shell blocks' commands, then our own in its CI workflows, with no comments."""
    shell = _blocks(page, "sh").replace("\\\n", " ").splitlines()
    steps = re.findall(r"(?:run:|^) +(inferdyno .*(?:\n +--.*)*)", _blocks(page, "yaml"), re.M)
    lines = (" ".join(re.sub(r"(^|\s)#.*", "", line).split()) for line in (*shell, *steps))
    return [line for line in lines if line]


def commands_in(page):
    """The arguments of each call of inferdyno."""
    calls = (re.match(r"(?:sudo )?inferdyno ([^|>]*)", line) for line in lines_in(page))
    return [shlex.split(call[1]) for call in calls if call]
