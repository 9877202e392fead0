"""The exceptions that a broken rule raises."""


class FusionError(RuntimeError):
    """A definition or a call breaks a rule."""


class DimensionError(FusionError, IndexError):
    """A dimension is out of range, or is empty where an element is needed."""
