"""The one exception that users are meant to read."""


class MRSynthError(Exception):
    """A refusal. Its text is one or two plain lines that name the cause and the way out."""


def describe(error: MRSynthError | OSError) -> str:
    """Word a refusal, or an error of the file system, for a user."""
    if isinstance(error, OSError) and error.strerror and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error)
