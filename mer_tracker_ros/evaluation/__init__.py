"""Baselines, scores, reports and pictures. Nothing here is used by the tracker."""
