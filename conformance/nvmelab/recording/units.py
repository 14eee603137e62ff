"""Figures as the plots and the table show them."""


def _scaled(value: float, units: tuple[str, ...]) -> str:
    step = 0
    while value >= 999.5 and step + 1 < len(units):
        value, step = value / 1000, step + 1
    return f"{value:,.0f}{units[step]}" if value >= 999.5 else f"{value:.3g}{units[step]}"


def number(value: float) -> str:
    return _scaled(value, ("", "k", "M", "G"))


def size(count: float) -> str:
    """In powers of 1000, as on data sheets."""
    return _scaled(count, (" B", " kB", " MB", " GB", " TB", " PB"))


def bandwidth(rate: float) -> str:
    return f"{size(rate)}/s" if rate else "0"


def latency(microseconds: float) -> str:
    return _scaled(microseconds * 1000, (" ns", " \N{MICRO SIGN}s", " ms", " s"))


def duration(seconds: float) -> str:
    return latency(seconds * 1e6)


def ratio(value: float) -> str:
    return f"{value:.2f}"


def percentage(share: float) -> str:
    return f"{share * 100:.3g}%"
