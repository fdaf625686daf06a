"""What Numba lacks for this engine: structs, pointers, vectors and a team of threads."""
