"""Numbers as they are written in a sentence."""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def byte_size(number: int) -> str:
    for unit, size in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if number >= size:
            return f"{number / size:,.1f} {unit}"
    return count(number, "byte")


def percentage(ratio: float) -> str:
    """With two significant digits, as in 89%, 0.012% or 1200%."""
    return f"{float(f'{100 * ratio:.2g}'):g}%"


def duration(seconds: float) -> str:
    return f"{seconds:,.1f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"
