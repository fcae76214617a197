"""The warnings that a program can filter by category."""


class ConvergenceWarning(UserWarning):
    """Some rows used up `max_evaluations` before their errors were within the tolerance.

    Examples
    --------
    >>> import warnings, kinshap
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", kinshap.ConvergenceWarning)  # to stop a script instead
    """


class UnseenLabelWarning(UserWarning):
    """Some rows hold a label that the model or the background lacks. It is often misspelt.

    The message quotes labels, also those of other rows, so kinshap saves it nowhere.

    Examples
    --------
    >>> import warnings, kinshap
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", kinshap.UnseenLabelWarning)  # if they are expected
    """
