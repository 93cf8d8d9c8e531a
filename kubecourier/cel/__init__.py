"""CEL expressions, and the child process that evaluates them."""
