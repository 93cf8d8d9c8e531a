"""Triggers, events, subjects and stored records, as types. Nothing here does I/O."""
