"""Undoing what mail programs, loggers, terminals and web pages do to lines of text.

Every function returns a text of the same length, so offsets still refer to the user's file.
"""

import re
from collections import Counter

_GAP = r"[^\S\n]*"
_CHUNK = re.compile(
    r"(?P<quote>>[>\s]*)|(?P<hash>#+)|(?P<slashes>//+)|(?P<tag>\[[^\]]*\])|[+`\"']|[^\s`\"']+"
)
_CHUNK_PATTERNS = {
    "quote": rf">(?:{_GAP}>)*",
    "hash": r"#+?(?!\[(?:version|metadata))(?!#+\s)",
    "slashes": r"//+",
    "tag": r"\[(?=[^\]\n]*[:A-Za-z])[^\]\n]*\]",
}
_LEVELS = "DEBUG|INFO|WARNING|WARN|ERROR"
_LEADING_MARKS = re.compile(r"(?:[>#] ?)*")
_MIN_WRAP_WIDTH = 40
_ESCAPES = {"\\n": "\n", "\\r": "", "\\t": "", "&nbsp;": "", "-&gt;": "->", "=&gt;": "=>"}
_ESCAPE = re.compile("|".join(map(re.escape, _ESCAPES)))
_ESCAPED_STRING = re.compile(r"""(\\"|\\'|&quot;|&#39;)([^"\n\\&]*)\1""")


def prefix_pattern(prefix: str, next_line: str) -> str:
    """What the lines of a module may start with, given what stands before it on its first line.

    A logger's label or an opening fence is on the first line alone, while quote marks and times
    are on all. So it is those parts of the prefix that the next line has too, with any numbers in
    them, or else a leading part of the prefix: the next line may be the rest of a wrapped one.
    """
    chunks = [chunk for chunk in _CHUNK.finditer(prefix) if chunk[0] not in "`\"'({"]
    leading, repeated, choices = "", "", list[str]()
    for chunk in chunks:
        pattern = _GAP + (_CHUNK_PATTERNS[chunk.lastgroup] if chunk.lastgroup else _like(chunk[0]))
        leading += pattern
        # Plain words may be a sentence, and a wrapped line may start with a word or a number.
        if re.search(r"[^\w\s]", prefix[: chunk.end()]):
            choices.append(leading)
        if re.match(repeated + pattern, next_line) and (repeated or not _is_word(chunk[0])):
            repeated += pattern
            choices.append(repeated)
    return "|".join(sorted(dict.fromkeys(choices), key=len, reverse=True))


def _is_word(text: str) -> bool:
    return text.isalpha() and not text.isupper()


def _like(word: str) -> str:
    pattern = re.sub(r"[0-9]+", "[0-9]+", re.escape(word))
    return re.sub(_LEVELS, f"(?:{_LEVELS})", pattern) + r"(?!\S)" * word[-1].isalnum()


def without_prefixes(text: str, pattern: str) -> str:
    return (
        re.sub(f"(?m)^(?:{pattern})", lambda found: " " * len(found[0]), text) if pattern else text
    )


def unescaped(text: str) -> str:
    """A string as Python or JSON shows it, or the source of a web page."""
    text = _ESCAPED_STRING.sub(lambda found: f'"{found[2]}"'.ljust(len(found[0])), text)
    return _ESCAPE.sub(lambda found: _ESCAPES[found[0]].rjust(len(found[0])), text)


def unhyphenated(text: str) -> str:
    """Names that were wrapped at a hyphen: the break moves on to the next space."""
    return re.sub(r"(%[\w/.:-]{1,400}-)(\r?\n[>#\s]*)(\w\S*)", r"\1\3\2", text)


def rejoined(text: str) -> str:
    """Lines that a terminal cut at a fixed column: each break moves on to the next space."""
    lines = text.split("\n")
    widths = Counter(len(line) for line in lines if len(line) >= _MIN_WRAP_WIDTH)
    if not widths:
        return text
    width = max(widths, key=lambda length: (widths[length], length))
    pieces, owed, marks = list[str](), "", ""
    for line in lines:
        rest = line
        if owed:
            skipped = len(marks) if line.startswith(marks) else 0
            word, rest = _first_word(line[skipped:])
            pieces.append(word)
            owed += line[:skipped]
        else:
            marks = _LEADING_MARKS.findall(line.partition("#[")[0])[0]
        if rest.strip("\r") or len(line) != width:
            pieces.append(owed)
            owed = ""
        if len(line) == width:
            pieces.append(kept := rest.removesuffix("\r"))
            owed += rest[len(kept) :] + "\n"
        else:
            pieces.append(rest + "\n")
    return ("".join(pieces) + owed)[:-1]


def _first_word(text: str) -> tuple[str, str]:
    end = found.start() if (found := re.search(r"\s", text)) else len(text)
    return text[:end], text[end:]
