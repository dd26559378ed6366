"""Stands in for an object that could not be saved, such as an open file. A replay that uses one proves nothing."""

from typing import Any, NoReturn

# The description of each stand-in that this process has used.
used: list[str] = []


class StandIn:
    def __init__(self, description: str) -> None:
        self._description = description

    def __getattr__(self, name: str) -> NoReturn:
        # Python and libraries probe any object for special attributes.
        if not name.startswith("__"):
            used.append(self._description)
        raise AttributeError(name)

    def _use(self, *args: Any, **kwargs: Any) -> NoReturn:
        used.append(self._description)
        raise TypeError(f"{self._description} was not saved")

    __call__ = __enter__ = __exit__ = __iter__ = __next__ = __getitem__ = __setitem__ = __contains__ = _use
