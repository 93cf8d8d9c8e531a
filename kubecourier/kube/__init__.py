"""All that reads the API server, for the bridge and for the commands."""
