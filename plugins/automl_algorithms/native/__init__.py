"""What Numba lacks for our kernels: structs, pointers, vectors and a team of threads."""
