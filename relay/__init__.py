"""Log to HTTP: delivers each trigger's events, every object's in order."""
