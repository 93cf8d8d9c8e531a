"""What operators and their programs do with triggers. Nothing here prints or asks."""
