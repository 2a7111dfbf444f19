"""Records and constants that the loops of both devices share, one module for each feature."""
