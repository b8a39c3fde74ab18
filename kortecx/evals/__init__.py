"""Scoring recorded cases against the current code."""
