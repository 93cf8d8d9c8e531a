"""Kubernetes to log: follows the triggers, watches their scopes and appends events."""
