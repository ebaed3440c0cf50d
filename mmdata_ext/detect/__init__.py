"""Work out what data is that has no spec. This is the only package that guesses."""

from .propose import describe, propose

__all__ = ['describe', 'propose']
