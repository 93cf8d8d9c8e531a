"""Turns Kubernetes changes into function calls, and loses none of them."""

__version__ = "0.1.0"
