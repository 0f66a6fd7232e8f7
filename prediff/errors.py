"""The error that prediff raises for faults a user can mend."""


class InputError(ValueError):
    """A fault in a file, array, option or model. The message names it and the cause."""
