"""Users' text on its way to a terminal."""


def printable(text: str) -> str:
    """One line in which no control character has any effect."""
    return "".join(char if char.isprintable() else " " for char in text)
