"""The error that prediff raises for faults a user can mend."""


class InputError(ValueError):
    """A fault in a file, array, option or model. The message names it and the cause.

    Example:
        `except prediff.InputError as error: print(error)`
    """


class NoFrames(InputError):
    """The radar has no frame in the span of time that was asked for."""


class UnmetRequest(InputError):
    """Guidance cannot meet its constraints for this radar, though they are well formed.

    Example:
        `except prediff.UnmetRequest: forecast = model.forecast(radar)`
    """
