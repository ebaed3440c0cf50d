"""Heads that are fitted in closed form on a frozen backbone's features."""
