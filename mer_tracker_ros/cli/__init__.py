"""The mer-tracker command."""
