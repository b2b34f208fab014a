"""Recordings that are not bags: videos, image folders, event files and datasets."""
