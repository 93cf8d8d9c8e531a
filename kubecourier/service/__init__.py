"""What both services share: probes, metrics, logging and shutdown."""
