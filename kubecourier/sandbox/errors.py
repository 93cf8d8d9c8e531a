"""The sandbox's one error."""


class SandboxError(Exception):
    """A local server could not be installed or started. The message gives the cause and cure."""
