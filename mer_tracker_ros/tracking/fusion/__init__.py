"""The two fusion stages: from evidence to tracks."""
