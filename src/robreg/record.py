"""The base of the state that a model file keeps."""

from msgspec import Struct


class Record(Struct, frozen=True, forbid_unknown_fields=True):
    """A field that is renamed here and not in model/schema.py is an error, and never silently takes its default."""
