"""Classifiers that are trained, and heads that are fitted on a frozen backbone's features."""
