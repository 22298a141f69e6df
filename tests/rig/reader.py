"""Someone who types in what a page of the manual shows."""

import re

from rig.lab import CHECKOUT
from rig.tenant import Console

PROMPT = r"\[(\d+)\]> "
# By the key that a line's comment names: what it is, and what one waits for before pressing it.
KEYS = {"Ctrl-]": ("\x1d", "guest# "), "Ctrl-C": ("\x03", "http://")}


def blocks(page):
    found = re.findall(r"(?ms)^ *```sh\n(.*?)^ *```", (CHECKOUT / page).read_text())
    return [block.splitlines() for block in found]


class Reader(Console):
    def __init__(self, folder, env):
        bash = "PS1='[$?]> ' bash --norc --noprofile --noediting +o history"
        start = ["env", "--default-signal=INT", "-C", folder]
        super().__init__([*start, "script", "-qc", bash, "/dev/null"], env)
        self.expect(PROMPT)

    def follow(self, line, seconds=400):
        """What it printed. It must succeed, unless its comment says that it is refused."""
        self.type(line)
        start = self.expect("\n").end()
        for name, (key, sign) in KEYS.items():
            if name in line:
                self.expect(sign)
                self.press(key)
        status, said = int(self.expect(PROMPT, seconds)[1]), self.seen[start:]
        is_as_told = status == 1 if "# refused" in line else status in (0, 130 * ("Ctrl-C" in line))
        assert is_as_told, f"`{line}` exited {status}:\n{said}"
        return said
