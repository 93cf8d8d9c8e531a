"""Reaches functions and endpoints."""
