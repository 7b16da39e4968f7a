"""Fenced code blocks in a model's response."""

import re
import textwrap

# Models also open a block at the end of a sentence, and close one at the end of its last line.
_OPENING = re.compile(r"(?<!`)(`{3,})[ \t]*(?:[\w+#.-]+[ \t]*)?\Z")


def code_blocks(text: str) -> list[str]:
    """The code of each block, in order. A block that is empty, or was cut off before its end, does not count."""
    blocks: list[str] = []
    lines: list[str] = []
    fence = ""
    for line in text.replace("\r\n", "\n").split("\n"):
        if not fence:
            if line.count("```") == 1 or line.lstrip().startswith("````"):  # two on a line are inline code
                fence = opening[1] if (opening := _OPENING.search(line)) else ""
        elif line.rstrip().endswith(fence):
            last = line.rstrip().rstrip("`")
            blocks.append(textwrap.dedent("".join(lines) + (last + "\n" if last.strip() else "")))
            lines, fence = [], ""
        else:
            lines.append(line + "\n")
    return [block for block in blocks if block.strip()]
