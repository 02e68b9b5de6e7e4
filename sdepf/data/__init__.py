"""Tables of repeated measurements."""

from .records import Data, read_data

__all__ = ["Data", "read_data"]
