"""Mass functions: their focal sets, algebra, decisions and summaries."""
