"""Decides whether two causes of a wrong result are the same place in the user's code."""

from torch_repro._store.manifest import Cause


def same_place(one: Cause, other: Cause) -> bool:
    """Tells whether two causes, from any two graphs, are the same place.

    Line numbers do not count, as an edit elsewhere in the file moves them.
    """
    if one.functions and other.functions:
        return all(
            set(getattr(one, key)) == set(getattr(other, key)) for key in ("ops", "functions", "modules")
        )
    # A cause in format 1 is a longer run of operations, with lines but no functions. An export has no lines either.
    wide, narrow = sorted((one, other), key=lambda cause: (bool(cause.functions), -len(cause.ops)))
    files = [set(map(file_name_of, cause.sources)) for cause in (wide, narrow)]
    moved = bool(narrow.functions) and wide.ops == (narrow.around or narrow.ops) and files[0] >= files[1]
    return set(narrow.ops) <= set(wide.ops) and (moved or overlap(wide, narrow))


def overlap(one: Cause, other: Cause) -> bool:
    """Tells whether two causes share an operation. Both are from one graph or its parts, so their lines compare."""
    apart = one.sources and other.sources and set(one.sources).isdisjoint(other.sources)
    return not apart and not set(one.ops).isdisjoint(other.ops)


def file_name_of(source: str) -> str:
    """Gives the file name in a `file:line`, without the directories, which depend on how the program was started."""
    return source.rpartition(":")[0].rpartition("/")[2]
