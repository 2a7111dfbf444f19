"""Error bounds, series tables and planning: what both devices share, computed on the host."""
