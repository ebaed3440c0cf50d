"""Read stored."""

READERS: dict = {}
