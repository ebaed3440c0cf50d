"""Read lists."""

READERS: dict = {}
