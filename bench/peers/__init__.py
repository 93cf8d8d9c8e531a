"""The other ways to do this job. Each is a program of its own, so that it can be measured."""
