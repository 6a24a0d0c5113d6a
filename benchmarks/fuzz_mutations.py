"""Ways to damage a file. Most keep its syntax whole, so that the case gets past the first check."""

import io
import json
import re
import zipfile
from random import Random
from typing import Any

NUMBERS = [
    0,
    -1,
    1,
    2,
    0.5,
    1e-9,
    1e-320,
    255,
    8192,
    65536,
    10**7,
    2**31,
    2**53,
    2**63,
    10**30,
    1e308,
    -1e308,
]
TEXTS = [
    *[
        "",
        " ",
        "nan",
        "inf",
        "-inf",
        "1e999",
        "0x10",
        "1_0",
        "²",
        "٣",
        "1,5",
        "1:2:3:4:5",
        "99:99",
        "1h",
        "-0",
    ],
    *[
        "\0",
        "\n",
        '"',
        "\\",
        "..",
        ".",
        "/",
        "*",
        "[",
        "{}",
        "%s",
        "=1+1",
        "ß",
        "\u202e",
        "\ud800",
        "null",
        "true",
    ],
    *["9" * 400, "9" * 5000, "a" * 300, "a/" * 3000, "1 " * 3000, "(" * 3000],
]
VALUES = [*NUMBERS, *TEXTS, None, True, float("nan"), float("inf"), 10**400, [], {}, [[]], [None], {"": {}}]


def mutated(name: str, content: bytes, chance: Random) -> bytes:
    """Return a file's content with one to three changes."""
    for _ in range(chance.choice((1, 1, 1, 2, 3))):
        ways = [_bytes, _lines, _word, _word, _number, _number]
        if name.endswith(".json"):
            ways += [_json] * 12
        elif name.endswith((".xml", ".eaf")):
            ways += [_markup] * 3
        elif name.endswith((".pt", ".ckpt")):
            ways = [_bytes, _weights]
        elif name.endswith((".png", ".npy")):
            ways = [_bytes, _number]
        if content.startswith(b"PK") and name.endswith((".xlsx", ".pt")):
            ways = [_bytes, _member, _member, _member] + [_weights] * 2 * name.endswith(".pt")
        content = chance.choice(ways)(content, chance)
    return content


def _bytes(content: bytes, chance: Random) -> bytes:
    at, other = chance.randint(0, len(content)), chance.randint(0, len(content))
    before, byte = content[:at], chance.randbytes(1)
    return chance.choice(
        [
            before,
            before + content[at + chance.randint(1, 20) :],
            before + content[other : other + 40] + content[at:],
            before + b"\xff\xff\xff\x7f" + content[at + 4 :],
            *[before + byte + content[at + 1 :]] * 4,
        ]
    )


def _lines(content: bytes, chance: Random) -> bytes:
    lines = content.split(b"\n")
    line = lines.pop(chance.randrange(len(lines)))
    at = chance.randint(0, len(lines))
    lines[at:at] = [line] * chance.choice((0, 1, 2, 50))
    return b"\n".join(lines)


def _replaced(pattern: bytes, content: bytes, chance: Random, values: list[Any]) -> bytes:
    """Replace one match of a pattern or, at times, all that are equal to it."""
    if not (matches := list(re.finditer(pattern, content))):
        return content
    match, new = chance.choice(matches), str(chance.choice(values)).encode(errors="surrogatepass")
    if chance.random() < 0.2 and len(new) < 1000:
        return re.sub(pattern, lambda each: new if each[0] == match[0] else each[0], content)
    return content[: match.start()] + new + content[match.end() :]


def _number(content: bytes, chance: Random) -> bytes:
    return _replaced(rb"\d+(\.\d+)?", content, chance, NUMBERS * 2 + TEXTS)


def _word(content: bytes, chance: Random) -> bytes:
    own = [word.decode() for word in re.findall(rb"[\w.:]+", content)]
    return _replaced(rb"[\w.:]+|[,;\t]", content, chance, chance.choice([own or TEXTS, VALUES]))


def _markup(content: bytes, chance: Random) -> bytes:
    """Remove an attribute or an element that has no children."""
    return _replaced(rb' \w+="[^"]*"|<[^<>]*/>|<(\w+)[^<>]*>[^<>]*</\1>', content, chance, [""])


def _json(content: bytes, chance: Random) -> bytes:
    """Remove a value, rename it, or put another in its place."""
    try:
        containers = [top := [json.loads(content)]]
    except (ValueError, RecursionError):
        return content
    places = []
    for each in containers:
        keys = list(each) if isinstance(each, dict) else range(len(each))
        places += [(each, key) for key in keys]
        containers += [each[key] for key in keys if isinstance(each[key], dict | list)]
    (parent, key), (other, other_key), way = chance.choice(places), chance.choice(places), chance.random()
    if way < 0.2 and parent is not top:
        value = parent.pop(key)
        if way < 0.05 and isinstance(parent, dict):
            parent[str(chance.choice(VALUES))] = value
    elif way < 0.35:
        parent[key] = json.loads(json.dumps(other[other_key]))
    else:
        is_number = isinstance(parent[key], int | float)
        parent[key] = chance.choice(NUMBERS if is_number and way < 0.7 else VALUES)
    return json.dumps(top[0]).encode()


def _member(content: bytes, chance: Random) -> bytes:
    """Damage a workbook's table or a checkpoint's pickle, and leave the archive whole."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        name = chance.choice([name for name in members if re.search(r"sheet\d|Strings|book\.xml$|pkl", name)])
    except Exception:  # An earlier change has broken it.
        return content
    members[name] = mutated(name.replace(".pkl", ".png"), members[name], chance)
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, member in members.items():
            archive.writestr(zipfile.ZipInfo(name), member)
    return packed.getvalue()


def _weights(content: bytes, chance: Random) -> bytes:
    """Give one of a checkpoint's weights another shape, type or name."""
    import torch

    try:
        saved = torch.load(io.BytesIO(content), weights_only=True)
        weights = saved["state_dict"]
        old = weights.pop(name := chance.choice(list(weights)))
        shape = [chance.choice((0, 1, 3, 3000, side, side)) for side in old.shape]
        changes = [
            {},
            {name: chance.choice(VALUES)},
            {name: chance.choice((old.flatten(), old.sum(), old[None], old.to_sparse(), old.to("meta")))},
            {name: old.to(chance.choice((torch.bool, torch.int8, torch.float16, torch.complex64)))},
            {name: torch.zeros(()).expand(shape)},
            {name: torch.zeros([chance.choice((0, 30_000)), *[1] * (old.ndim - 1)])},
            {_number(name.encode(), chance).decode(errors="replace"): old},
        ]
    except Exception:  # An earlier change has broken it.
        return content
    weights |= chance.choice(changes)
    torch.save(saved, file := io.BytesIO(), _use_new_zipfile_serialization=content.startswith(b"PK"))
    return file.getvalue()
