"""Triangular factors of covariance matrices, and products with them."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np

from cvperceptron.support.types import Floats

_QR_BLOCK_SIZE = 64


def triangularize_factor(factor: Floats) -> Floats:
    """Return the upper triangular R, with a diagonal >= 0, for which RᵀR = factorᵀ factor."""
    # LAPACK scales its norms, so neither 1e-200 nor 1e200 is ever squared.
    if factor.ndim == 2 and len(factor) >= factor.shape[1] > 2 * _QR_BLOCK_SIZE:
        from scipy.linalg.lapack import dgeqrt  # Recursive, and twice as fast as NumPy's QR.

        upper = np.triu(dgeqrt(_QR_BLOCK_SIZE, factor)[0][: factor.shape[1]])
    else:
        upper = np.linalg.qr(factor, mode="r")
    return upper * np.copysign(1, np.linalg.diagonal(upper))[..., None]


def multiply_upper_triangular(rows: Floats, upper: Floats) -> None:
    """Compute `rows @= upper` in place, at half the cost of a full product and without the GIL."""
    upper = np.ascontiguousarray(upper, dtype=float)
    if not (rows.flags.carray and rows.dtype == float and upper.shape == rows.shape[1:] * 2):
        raise ValueError(
            f"rows must be a writable C-contiguous float64 matrix matching upper {upper.shape}, "
            f"got {rows.dtype} of shape {rows.shape}"
        )
    # Little-endian 64-bit integers serve both 32-bit and 64-bit builds of BLAS.
    count, size = (ctypes.byref(ctypes.c_int64(length)) for length in rows.shape)
    one = ctypes.byref(ctypes.c_double(1))
    # In Fortran order, this is rowsᵀ = upperᵀ rowsᵀ with a lower triangular matrix on the left.
    options = b"L", b"L", b"N", b"N"
    _load_dtrmm()(*options, size, count, one, upper.ctypes.data, size, rows.ctypes.data, size)


@cache
def _load_dtrmm() -> Callable[..., None]:
    """Return SciPy's `dtrmm` as a C function, because `scipy.linalg.blas.dtrmm` holds the GIL."""
    from scipy.linalg import cython_blas

    capsule = vars(cython_blas)["__pyx_capi__"]["dtrmm"]
    name_type = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer_type = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name = name_type(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    address = pointer_type(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 11)(address)
