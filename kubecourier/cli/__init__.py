"""The command line: a file per command, imported when it is run."""
