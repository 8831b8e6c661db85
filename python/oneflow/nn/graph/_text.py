"""Users' names as text."""


def printable(name: str) -> str:
    """The name without characters that a terminal would act on, or that UTF-8 cannot hold."""
    return name if name.isprintable() else "".join(map(_escaped, name))


def _escaped(character: str) -> str:
    return character if character.isprintable() else ascii(character)[1:-1]
