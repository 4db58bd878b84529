"""SOAP (Vyas et al., 2025): Adam, along the eigenvectors of each gradient's row and column covariances.

Adam scales each weight by itself, and so crawls wherever a layer's inputs or outputs are correlated. Along these axes
they are not.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

# A longer side keeps its own axes: rotating it would cost more than the rest of the update.
MAX_ROTATED_SIDE = 600
COVARIANCE_DECAY = 0.98
# In updates. Both happen more often during the first `REFRESH_EVERY`, while the axes are still far off.
OBSERVE_EVERY = 4
REFRESH_EVERY = 100
EARLY_REFRESHES = (4, 8, 16, 32, 64)

AdamStep = Callable[[list[Tensor], list[Tensor], list[Tensor], list[Tensor]], None]
"""Changes weights, given them, their gradients, and the means and squares of those."""


class Eigenbasis:
    def __init__(self, matrix: Tensor) -> None:
        sides = {axis: side for axis, side in enumerate(matrix.shape) if side <= MAX_ROTATED_SIDE}
        self.covariances = {axis: matrix.new_zeros(side, side) for axis, side in sides.items()}
        self.vectors = {axis: torch.eye(side, device=matrix.device) for axis, side in sides.items()}

    def rotate(self, matrix: Tensor) -> Tensor:
        for axis, vectors in self.vectors.items():
            matrix = matrix @ vectors if axis else vectors.T @ matrix
        return matrix

    def rotate_back(self, matrix: Tensor) -> Tensor:
        for axis, vectors in self.vectors.items():
            matrix = matrix @ vectors.T if axis else vectors @ matrix
        return matrix

    def observe(self, gradient: Tensor) -> None:
        for axis, covariance in self.covariances.items():
            rows = gradient.T if axis else gradient
            covariance.addmm_(rows, rows.T, beta=COVARIANCE_DECAY, alpha=1 - COVARIANCE_DECAY)

    def refresh(self, means: Tensor, squares: Tensor) -> None:
        """One round of power iteration, which keeps each vector near its old self. Adam's moments move along."""
        plain_means = self.rotate_back(means)
        for axis, vectors in self.vectors.items():
            covariance = self.covariances[axis]
            # A dead unit's entries would decay into subnormal numbers, which are slow.
            covariance[covariance.abs() < 1e-30] = 0
            stretched = covariance @ vectors
            eigenvalues = (vectors * stretched).sum(dim=0)
            order = eigenvalues.argsort(descending=True, stable=True)
            squares.copy_(squares.index_select(axis, order))
            # Vectors that no gradient has reached stay as they are.
            stretched = stretched / eigenvalues.max().clamp(min=1e-30) + 1e-6 * vectors
            vectors.copy_(torch.linalg.qr(stretched[:, order].cpu()).Q)
        means.copy_(self.rotate(plain_means))


class Soap:
    """The moments of each matrix and convolution are kept in its rotated axes. Other parameters get plain Adam."""

    def __init__(self, parameters: Sequence[Tensor], means: Sequence[Tensor], squares: Sequence[Tensor]) -> None:
        self.updates = 0
        self._parameters = parameters
        self._bases: dict[int, Eigenbasis] = {}
        self._matrices: dict[int, Tensor] = {}
        # What Adam moves: a plain parameter itself, and for a matrix its change, from zero.
        self._moved, self._means, self._squares = list(parameters), list(means), list(squares)
        for index, parameter in enumerate(parameters):
            if _is_matrix(parameter):
                self._matrices[index] = matrix = _as_matrix(parameter, parameter)
                self._bases[index] = Eigenbasis(matrix)
                self._moved[index] = torch.zeros_like(matrix)
                self._means[index] = _as_matrix(means[index], parameter)
                self._squares[index] = _as_matrix(squares[index], parameter)

    @property
    def observes(self) -> bool:
        """Whether the latest update adds to the covariances."""
        return self.updates % OBSERVE_EVERY == 0 or self.updates < REFRESH_EVERY

    @property
    def refreshes(self) -> bool:
        """Whether the latest update moves the axes."""
        return self.updates % REFRESH_EVERY == 0 or self.updates in EARLY_REFRESHES

    def observe(self, gradients: Sequence[Tensor]) -> None:
        for index, basis in self._bases.items():
            basis.observe(_as_matrix(gradients[index], self._parameters[index]))

    def refresh(self) -> None:
        for index, basis in self._bases.items():
            basis.refresh(self._means[index], self._squares[index])

    def step(self, gradients: Sequence[Tensor], adam: AdamStep) -> None:
        rotated = list(gradients)
        for index, basis in self._bases.items():
            rotated[index] = basis.rotate(_as_matrix(gradients[index], self._parameters[index])).contiguous()
            self._moved[index].zero_()
        adam(self._moved, rotated, self._means, self._squares)
        for index, basis in self._bases.items():
            self._matrices[index].add_(basis.rotate_back(self._moved[index]))

    def tensors(self) -> dict[str, list[Tensor]]:
        bases = self._bases.values()
        return {
            "covariances": [tensor for basis in bases for tensor in basis.covariances.values()],
            "eigenvectors": [tensor for basis in bases for tensor in basis.vectors.values()],
        }


def _is_matrix(parameter: Tensor) -> bool:
    is_dense = parameter.is_contiguous() or parameter.is_contiguous(memory_format=torch.channels_last)
    return parameter.ndim in (2, 4) and is_dense


def _as_matrix(tensor: Tensor, parameter: Tensor) -> Tensor:
    """With a row for each output. It is a view if the tensor lies in memory as its parameter does."""
    return (tensor if parameter.is_contiguous() else tensor.permute(0, 2, 3, 1)).flatten(1)
