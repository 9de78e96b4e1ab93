"""Values as they arrive from another process."""

import pickle


def copied(value):
    """An equal value that is made of new objects, as if it had crossed the network or come from a file.

    Python keeps just one object for each number up to 256, and for each string in the source. So code that compares
    with `is`, where it should use `==`, would work on the originals, and fail in a real broker.
    """
    return pickle.loads(pickle.dumps(value))
