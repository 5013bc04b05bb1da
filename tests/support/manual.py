"""The commands that the manual shows."""

import re
import shlex


def commands_in(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    calls = (re.match(r"(?:sudo )?inferdyno ([^|>]*)", line) for line in lines)
    return [shlex.split(call[1], comments=True) for call in calls if call]
