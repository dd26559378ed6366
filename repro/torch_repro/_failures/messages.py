"""Normalizes error text, by removing what differs between two runs of one bug."""

import linecache
import re

_ABSOLUTE_PATH = re.compile(r"(?<![\w.:/)\]])/(?:[^\s/:'\"()]+/)+([^\s/:'\"(),]*)")
_GENERATED = re.compile(r"\b[a-z0-9]{52}\b")
_BRACKETS = re.compile(r"[\w.:]*(\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}|(?<=\w)<[^<>]*>)")
_FRAME = re.compile(r'File "(.+?)", line (\d+)')
_MOST_WORDS = 16


def without_paths(text: str) -> str:
    """Shortens each path to its file name, or to its part below site-packages.

    Addresses and the names of generated files are replaced too.
    """

    def shorten(found: re.Match[str]) -> str:
        _, inside, rest = found[0].partition("/site-packages/")
        return rest if inside else found[1]

    text = re.sub(r'File "(/[^"]*)"', lambda found: f'File "{found[1].replace(" ", "_")}"', text)
    return re.sub(
        r"\b0x[0-9a-f]{6,}", "0x...", _GENERATED.sub("generated", _ABSOLUTE_PATH.sub(shorten, text))
    )


def first_line(text: str) -> str:
    return without_paths(text.strip().partition("\n")[0]).strip()[:300]


def error_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {first_line(str(error))}"


def gist(message: str) -> str:
    """Gives the words of a message, without numbers, sizes, expressions and the numbering of names."""
    text, changed = first_line(message), 1
    while changed:
        text, changed = _BRACKETS.subn(" ", text)
    words = re.findall(r"(?<![\w.])[^\W\d]\w*", re.split(r"[(\[{]", text)[0])
    stems = (re.sub(r"_?\d+", "", word) for word in words if not re.fullmatch(r"(s|u|zu?f)\d+", word))
    return " ".join([stem for stem in stems if stem][:_MOST_WORDS])


def running_kernel(stack: str, kernels: dict[str, tuple[str, ...]]) -> tuple[str, ...]:
    """Gives the graph nodes of the kernel that a printed stack trace was calling."""
    for file, line in _FRAME.findall(stack):
        for name in re.findall(r"\w+", linecache.getline(file, int(line))):
            if name in kernels:
                return kernels[name]
    return ()
