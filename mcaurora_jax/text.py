"""Showing text that someone else wrote."""


def printable(text: str) -> str:
    """Spell out line breaks and the control codes that a terminal would obey."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
