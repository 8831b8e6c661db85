"""Apple's GPUs, which programs ask about when they choose a device."""


def is_available() -> bool:
    """Always False."""
    return False


is_built = is_available
