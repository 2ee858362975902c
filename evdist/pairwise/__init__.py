"""Dissimilarities between objects, measured here or given by a user."""
