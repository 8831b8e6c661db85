"""A stand-in for pytest.raises, which is slow to import in every rank."""

import re
from contextlib import contextmanager


@contextmanager
def raises(kind, *patterns):
    try:
        yield
    except kind as error:
        for pattern in patterns:
            assert re.search(pattern, str(error)), f"{pattern!r} is not in: {error}"
    else:
        raise AssertionError(f"no {kind.__name__} was raised")
