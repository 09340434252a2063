"""Matrix decompositions of Gaussian optics, each verified by multiplying its factors.

Quadratures are ordered q_0, ..., q_{n-1}, p_0, ..., p_{n-1}. Every algorithm reduces to a Hermitian
eigenvalue problem, so repeated and zero singular values need no special case.
"""

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.support.types import Complexes, Floats

ROUNDING_TOLERANCE = 1e-10
"""The relative error of a product that rounding can explain."""
INPUT_TOLERANCE = 1e-5
"""The largest relative error of a product that is accepted for a rounded input matrix."""


def check_product(
    name: str, product: ArrayLike, expected: ArrayLike, input_error: float = 0.0
) -> None:
    """Check that the factors of a decomposition multiply to the matrix that was decomposed.

    Args:
        name: The name of the decomposition, for the error message.
        product: The product of the factors.
        expected: The matrix that was decomposed.
        input_error: How far `expected` is from the required structure (unitary, symplectic).

    Raises:
        ValueError: If an entry differs by more than the tolerance times the largest entry.
    """
    tolerance = min(ROUNDING_TOLERANCE + 10 * input_error, INPUT_TOLERANCE)
    error = np.abs(np.subtract(product, expected)).max() / (np.abs(expected).max() or 1.0)
    if not error <= tolerance:
        raise ValueError(
            f"the {name} decomposition does not reproduce its matrix: relative error "
            f"{error:.1e} exceeds tolerance {tolerance:.1e}"
        )


def build_symplectic_form(n_modes: int) -> Floats:
    """Return the matrix [[0, I], [-I, 0]] of shape (2 n_modes, 2 n_modes)."""
    return np.eye(2 * n_modes, k=n_modes) - np.eye(2 * n_modes, k=-n_modes)


def convert_unitary_to_symplectic(unitary: Complexes) -> Floats:
    """Return the (2n, 2n) orthogonal symplectic matrix of an (n, n) interferometer."""
    return np.block([[unitary.real, -unitary.imag], [unitary.imag, unitary.real]])


def compute_takagi(matrix: Floats | Complexes) -> tuple[Floats, Complexes]:
    """Factor a complex symmetric matrix as A = U diag(s) U^T.

    A column u = x + iy of U satisfies A conj(u) = s u, so (x, y) is an eigenvector of the real
    symmetric matrix [[Re A, Im A], [Im A, -Re A]] with eigenvalue s.

    Args:
        matrix: A symmetric matrix of shape (n, n).

    Returns:
        The singular values s in descending order, of shape (n,), and the unitary U.

    Raises:
        ValueError: If the factors do not reproduce `matrix`, as when it is not symmetric.
    """
    size, symmetric = len(matrix), (matrix + matrix.T) / 2
    real, imag = symmetric.real, symmetric.imag
    eigenvalues, eigenvectors = np.linalg.eigh(np.block([[real, imag], [imag, -real]]))
    singular_values = np.maximum(eigenvalues[::-1][:size], 0.0)
    columns = eigenvectors[:, ::-1][:, :size]
    # Near s = 0 the eigenvectors of s and -s mix. QR in descending order restores unitarity, and
    # changes only the columns whose weight in the product is negligible.
    unitary, triangular = np.linalg.qr(columns[:size] + 1j * columns[size:])
    unitary = unitary * np.exp(1j * np.angle(np.diag(triangular)))
    check_product(
        "Takagi", (unitary * singular_values) @ unitary.T, matrix, _compute_asymmetry(matrix)
    )
    return singular_values, unitary


def compute_bloch_messiah(symplectic: Floats) -> tuple[Complexes, Floats, Complexes]:
    """Factor a symplectic matrix into an interferometer V, squeezers r and an interferometer U.

    The matrix maps a to alpha a + beta conj(a), with alpha = U cosh(r) V and
    beta = -U sinh(r) conj(V). The polar factor of alpha is W = U V, so U and sinh(r) are the Takagi
    factors of -beta W^T.

    Args:
        symplectic: A real symplectic matrix of shape (2n, 2n).

    Returns:
        U, r and V, of shapes (n, n), (n,) and (n, n). V acts first, and q scales by exp(-r).

    Raises:
        ValueError: If the factors do not reproduce `symplectic`, as when it is not symplectic.
    """
    size = len(symplectic) // 2
    (qq, qp), (pq, pp) = symplectic.reshape(2, size, 2, size).swapaxes(1, 2)
    alpha, beta = (qq + pp + 1j * (pq - qp)) / 2, (qq - pp + 1j * (pq + qp)) / 2
    left, _, right = np.linalg.svd(alpha)
    polar_factor = left @ right
    pairing = -beta @ polar_factor.T
    sinh_squeezing, output_unitary = compute_takagi((pairing + pairing.T) / 2)
    squeezing, input_unitary = np.arcsinh(sinh_squeezing), output_unitary.conj().T @ polar_factor

    scales = np.exp(np.concatenate([-squeezing, squeezing]))
    after, before = map(convert_unitary_to_symplectic, (output_unitary, input_unitary))
    form = build_symplectic_form(size)
    input_error = float(np.linalg.norm(symplectic @ form @ symplectic.T - form))
    check_product("Bloch-Messiah", (after * scales) @ before, symplectic, input_error)
    return output_unitary, squeezing, input_unitary


def compute_williamson(covariance: Floats) -> tuple[Floats, Floats]:
    """Factor a positive definite matrix as V = S diag(nu, nu) S^T, with S symplectic.

    With V = L L^T, the Hermitian matrix i L^T Omega L has the eigenvalues +nu and -nu. The real and
    imaginary parts of the eigenvectors of +nu form an orthogonal matrix O, and S = L O / sqrt(nu).

    Args:
        covariance: A symmetric positive definite matrix of shape (2n, 2n).

    Returns:
        The symplectic eigenvalues nu in ascending order, of shape (n,), and S.

    Raises:
        ValueError: If `covariance` is not positive definite, or the factors do not reproduce it.
    """
    size = len(covariance) // 2
    try:
        factor = np.linalg.cholesky((covariance + covariance.T) / 2)
    except np.linalg.LinAlgError:
        raise ValueError(
            "covariance must be positive definite to satisfy the uncertainty principle, got "
            f"smallest eigenvalue {np.linalg.eigvalsh(covariance)[0]:.3g}"
        ) from None
    form = build_symplectic_form(size)
    eigenvalues, eigenvectors = np.linalg.eigh(1j * (factor.T @ form @ factor))
    spectrum, vectors = np.tile(eigenvalues[size:], 2), eigenvectors[:, size:]
    symplectic = factor @ np.hstack([vectors.imag, vectors.real]) * np.sqrt(2 / spectrum)
    product = (symplectic * spectrum) @ symplectic.T
    # Rounding in L^T Omega L grows with the ratio of the largest entry to the smallest nu.
    rounding_error = 1e-15 * np.abs(covariance).max() / spectrum[0]
    check_product(
        "Williamson", product, covariance, _compute_asymmetry(covariance) + rounding_error
    )
    check_product("Williamson", symplectic.T @ form @ symplectic, form, rounding_error)
    return eigenvalues[size:], symplectic


def _compute_asymmetry(matrix: Floats | Complexes) -> float:
    """Return the largest entry of A - A^T relative to the largest entry of A."""
    return float(np.abs(matrix - matrix.T).max() / (np.abs(matrix).max() or 1.0))
