"""Makes text from a device or a guest safe to show."""


def one_line(text: str) -> str:
    """The text with an escape such as \\x1b for each character that is not printable."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def printable(text: str) -> str:
    """As `one_line`, but lines and tabs are kept."""
    lines = text.replace("\r\n", "\n").expandtabs().split("\n")
    return "\n".join(map(one_line, lines))


def excerpt(text: str, limit: int = 400) -> str:
    """As `one_line`, but without the middle of a long text."""
    return one_line(text if len(text) <= limit else f"{text[: limit // 2]}...{text[-limit // 2 :]}")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
