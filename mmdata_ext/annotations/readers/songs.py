"""Read songs."""

READERS: dict = {}
