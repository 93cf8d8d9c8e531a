"""Reads events from the store, and keeps there how far delivery has come."""
