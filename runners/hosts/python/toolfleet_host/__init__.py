"""What a tool may import from its host."""

from .call import Call, Failure, current_call

__all__ = ["Call", "Failure", "current_call"]
