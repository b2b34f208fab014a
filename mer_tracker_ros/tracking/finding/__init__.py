"""Where tracks and parts begin: queries, seeds, and bodies that nobody asked about."""
