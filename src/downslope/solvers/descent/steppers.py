"""What takes the steps: the kernel, or whole arrays if the rows are on a device.

Each form is imported only when it is chosen, since the kernel's loads Numba.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

from downslope.formulas.network import Network
from downslope.formulas.optimizers import Pull
from downslope.matrices.held import HeldMatrix
from downslope.solvers.problem import Problem
from downslope.support.arrays import Array

if TYPE_CHECKING:
    from downslope.solvers.descent.batches import Batches
    from downslope.solvers.descent.device_batches import DeviceBatches
    from downslope.solvers.descent.device_network import DeviceNetwork
    from downslope.solvers.descent.packed_network import PackedNetwork

LinearStepper: TypeAlias = "Batches | DeviceBatches"
NetworkStepper: TypeAlias = "PackedNetwork | DeviceNetwork"


def linear_stepper(problem: Problem, *settings: Any) -> LinearStepper:
    """The arguments are those of `Batches`."""
    if problem.matrix.at_hand().storage.device is None:
        from downslope.solvers.descent.batches import Batches

        return Batches(problem, *settings)
    from downslope.solvers.descent.device_batches import DeviceBatches

    return DeviceBatches(problem, *settings)


def network_stepper(
    network: Network, matrix: HeldMatrix, batch_size: int, pull: Pull, rates: Array, may_share: bool
) -> NetworkStepper:
    if matrix.storage.device is None:
        from downslope.solvers.descent.packed_network import PackedNetwork

        return PackedNetwork(network, matrix, batch_size, pull, rates, may_share)
    from downslope.solvers.descent.device_network import DeviceNetwork

    return DeviceNetwork(network, matrix, batch_size, pull, rates)
