"""Work out what data is that has no spec. This is the only package that guesses."""

from .proposals import describe, propose

__all__ = ['describe', 'propose']
