"""The fixed parts of a built model's files, from templates/."""

import re
from pathlib import Path

from relaylite.standalone.interface import Interface


def filled(template: str, interface: Interface, /, **parts: object) -> str:
    """With each <<word>> replaced, in one pass. `name` and `NAME` are the model's."""
    text = (Path(__file__).parent / "templates" / f"{template}.in").read_text(encoding="utf-8")
    parts |= {"name": interface.name, "NAME": interface.prefix}
    text = re.sub(r"<<(\w+)>>", lambda word: str(parts[word[1]]), text)
    return re.sub(r"\n{3,}", "\n\n", text)
