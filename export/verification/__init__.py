"""Running an exported file in every framework that reads it."""

from export.verification.check import verify

__all__ = ["verify"]
