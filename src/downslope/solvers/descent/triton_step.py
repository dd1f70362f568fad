"""One training step of a network, as a few fused kernels."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from downslope.devices.base import Arrays, Device
from downslope.formulas.losses import Loss
from downslope.formulas.optimizers import Optimizer, Pull, descend
from downslope.formulas.primitives import Values
from downslope.matrices.triton_rows import evaluate_loss
from downslope.solvers.descent.device_steps import Batch
from downslope.solvers.descent.network_layout import NetworkLayout
from downslope.support.arrays import DeviceArray
from downslope.triton_kernels import network as kernels
from downslope.triton_kernels import tiling
from downslope.triton_kernels.tracing import TracedFormula, trace_formula


class TritonNetworkStep:
    """A `Step` that updates the state in place, in two launches for each layer."""

    def __init__(
        self,
        device: Device,
        layout: NetworkLayout,
        loss: Loss,
        optimizer: Optimizer,
        pull: Pull,
        rates: DeviceArray,
    ) -> None:
        def upload_parameters(traced: TracedFormula) -> tuple[object, DeviceArray]:
            return traced.function, device.put(traced.parameters)

        def update_weights(
            optimizer: Optimizer, gradient: Values, *values: Values
        ) -> Sequence[Values]:
            weight, first, second, rate_factor, l1, l2, decayed, rate, *faded = values
            penalty = Pull(l1, l2, decayed, pull.has_penalty)
            rate = rate * rate_factor
            return descend(optimizer, penalty, rate, faded, weight, gradient, first, second)

        self._layout, self._settings = layout, (rates, *pull[:3])
        score_ndim = 1 if layout.shapes[-1][0] == 1 else 2
        self._activation = upload_parameters(
            trace_formula(lambda f, z: f.apply(z), layout.activation, [2])
        )
        self._loss = upload_parameters(trace_formula(evaluate_loss, loss, [score_ndim, 1]))
        self._optimizer = upload_parameters(
            trace_formula(update_weights, optimizer, [2] * 8, scalar_count=3)
        )

    def __call__(self, state: Arrays, entries: Arrays) -> Arrays:
        (values, first, second, losses), batch = state, Batch.of(entries)
        network, (inputs, *dropout) = self._layout.view_network(values), batch.inputs
        row_count = len(inputs)
        shapes = [(row_count, *weights.shape) for weights in network.weights]
        layer_inputs, derivatives = [inputs], []

        dropout_starts = accumulate(self._layout.hidden_sizes, initial=0)
        for layer, (shape, start) in enumerate(zip(shapes[:-1], dropout_starts, strict=False)):
            factors = (dropout[0][:, start:], dropout[0].stride(0)) if dropout else (None, 0)
            outputs, slopes = (inputs.new_empty(row_count, shape[2]) for _ in range(2))
            grid, options = tiling.FORWARD.plan_launch(*shape)
            kernels.forward_hidden_layer[grid](
                layer_inputs[-1], network.weights[layer], network.biases[layer], shape,
                *self._activation, *factors, outputs, slopes, **options,
            )  # fmt: skip
            layer_inputs.append(outputs)
            derivatives.append(slopes)

        deltas = [inputs.new_empty(row_count, shape[2]) for shape in shapes]
        grid, options = tiling.OUTPUT.widen_to(shapes[-1][2]).plan_launch(*shapes[-1])
        kernels.forward_output_layer[grid](
            layer_inputs[-1], network.weights[-1], network.biases[-1], shapes[-1], *self._loss,
            batch.target, batch.weights, batch.shares, losses, deltas[-1], **options,
        )  # fmt: skip

        for layer in range(len(shapes) - 1, 0, -1):
            _, fan_in, fan_out = shapes[layer]
            grid, options = tiling.BACKWARD.plan_launch(row_count, fan_out, fan_in)
            kernels.backpropagate_layer[grid](
                deltas[layer], network.weights[layer], derivatives[layer - 1], shapes[layer],
                deltas[layer - 1], **options,
            )  # fmt: skip

        offsets = self._layout.offsets
        layers = zip(layer_inputs, deltas, shapes, offsets, offsets[len(shapes) :], strict=False)
        plans = [tiling.UPDATE.plan_launch(fan_in, row_count, out) for _, fan_in, out in shapes]
        tile_count = sum((grid[0] + 1) * grid[1] for grid, _ in plans)
        kernels.update_layers[(tile_count,)](
            tuple(layers), (values, first, second), self._settings, *self._optimizer,
            entries[0], **plans[0][1],
        )  # fmt: skip
        return state
