"""Decides what is sent next. No I/O."""
