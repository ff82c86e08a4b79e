"""Trains draft heads: see docs/training.md."""
