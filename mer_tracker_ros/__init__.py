"""Causal, real-time point tracking from RGB and event cameras."""
