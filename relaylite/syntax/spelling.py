"""How attribute values, devices and names are written."""

import json
import re
from collections.abc import Iterable, Mapping

from relaylite.ir.attributes import Attributes, Value, Verbatim
from relaylite.ir.devices import KIND_NAMES, Device
from relaylite.syntax.literals import spell_float

# TVM marks a variable that two functions bind in this way, at the binder only.
MALFORMED = "-malformed-ir"
_PLAIN_NAME = re.compile(r"(?![0-9]+(?:[-./]|$))[\w/](?:[\w./-]|::|:(?=[0-9]))*", re.ASCII)
_MAX_SHORT_INDEX = 999_999


def spell_variable(name: str) -> str:
    """A name as it is, in quotes if it would not read back otherwise."""
    plain = _PLAIN_NAME.fullmatch(name) and not name.endswith(MALFORMED)
    return f"%{name}" if plain else f"%{json.dumps(name)}"


def spell_name(name: str) -> str:
    """A value's name as its file has it, where a number is that of a graph binding."""
    return f"%{name}" if name.isdecimal() else spell_variable(name)


def spell_attributes(attributes: Attributes) -> list[str]:
    """A value with no key stands for a record of attributes that we could not read."""
    return [f"{key}={spell_value(v)}" if key else spell_value(v) for key, v in attributes]


def spell_value(value: Value) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join([spell_value(item) for item in value])}]"
    if isinstance(value, str):
        return _quoted(value, '"')
    if isinstance(value, float):
        return spell_float(value)
    if isinstance(value, Device):
        return spell_device(value)
    return value.text if isinstance(value, Verbatim) else str(value)


def spell_device(device: Device) -> str:
    short = device.kind in KIND_NAMES and (device.index or 0) <= _MAX_SHORT_INDEX
    if short and not device.target and not device.scope:
        return f'"{device}"'
    parts = {
        "device_type": device.kind,
        "virtual_device_id": device.index,
        "target": device.target,
        "memory_scope": _quoted(device.scope, "'") if device.scope else None,
    }
    written = [f"{key}={part}" for key, part in parts.items() if part is not None]
    return f"VirtualDevice({', '.join(written) or '?'})"


def spell_target(
    kind: str, keys: Iterable[str], options: Mapping[str, Value], host: str | None
) -> str:
    """One spelling for a target, whether it came from the text or from the metadata."""
    named = ", ".join(_quoted(key, "'") for key in keys)
    settings = ", ".join(
        _quoted(name, "'") + ": " + spell_value(int(value) if isinstance(value, bool) else value)
        for name, value in sorted(options.items())
    )
    parts = ["kind=" + _quoted(kind, "'")]
    parts += [f"keys={{{named}}}"] * bool(named) + [f"attrs={{{settings}}}"] * bool(settings)
    parts += [f"host={host}"] * bool(host)
    return f"Target({', '.join(parts)})"


def _quoted(text: str, quote: str) -> str:
    """Strings have no escapes, so one that holds a quotation mark takes the other kind."""
    text = re.sub(r"[\r\n]", " ", text)
    if quote in text:
        quote = "'" if quote == '"' else '"'
    return quote + text.replace(quote, "`") + quote
