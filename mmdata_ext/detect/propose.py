"""Stub."""

describe = propose = None
