"""All that speaks NATS: the logs, the buckets and the members."""
