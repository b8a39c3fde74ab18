"""Scoring today's code on a suite of cases, against a committed baseline."""

from kortecx.evals.gate import Report, run_suite

__all__ = ["Report", "run_suite"]
