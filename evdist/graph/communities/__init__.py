"""Communities of the neighbour graph at a chosen resolution, and masses from short walks."""
