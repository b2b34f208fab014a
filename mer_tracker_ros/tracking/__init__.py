"""The tracking stages."""
