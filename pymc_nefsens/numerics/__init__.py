"""Special functions, and the namespaces through which one formula reaches three libraries.

A formula takes a namespace `xp` as its first argument: `pytensor.tensor` for graphs,
`array_math` for NumPy arrays, or `scalar_math` inside Numba.
"""
