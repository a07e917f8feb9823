"""The two ways in which betajax refuses."""


class DataError(ValueError):
    """The data, formula, options or file cannot be used. The message names the cause and the remedy."""


class FitError(RuntimeError):
    """The input is valid, but no trustworthy estimate was found."""
