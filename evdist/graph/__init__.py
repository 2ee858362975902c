"""Work on graphs that several methods share."""
