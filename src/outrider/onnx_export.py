"""Writing a stored policy as an ONNX model, which needs neither Outrider nor PyTorch to run."""

import json
import logging
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from outrider.core.errors import UsageError, import_extra
from outrider.core.failures import as_run_error
from outrider.core.files import atomic
from outrider.core.spaces import leaves
from outrider.envs.masks import choices_of
from outrider.envs.normalisers import wrapper_names
from outrider.networks.actions import ActionLayout
from outrider.networks.parts import Part
from outrider.policy import DeepPolicy, Policy, load

OPSET = 20


@as_run_error("Cannot export the policy")
def export(folder: str | os.PathLike, file: str | os.PathLike, **loading: Any) -> Path:
    """Write a run's policy to `file`, whose name ends in .onnx. Other keywords, such as `best`,
    `seed` and `greedy`, go to `load`, and the model acts as that loaded policy would.

    The model takes a batch of observations as the environment gives them, with any text passed
    through `encode_text`, and returns "action". A recurrent model also takes "memory", which is
    zeros as an episode starts, and returns "next_memory".
    """
    if (path := Path(file)).suffix.lower() != ".onnx":
        raise UsageError(f"The model's name must end in .onnx, not {file}.")
    import_extra("onnxscript", "onnx")
    policy = load(folder, **loading)
    model = _Network(policy) if isinstance(policy, DeepPolicy) else _Table(policy)
    examples = {
        ".".join(["observation", *map(str, keys)]): torch.from_numpy(
            np.zeros((2, *space.shape), space.dtype)
        )
        for keys, space in model.inputs
    }
    outputs = ["action"]
    if policy.settings.action_masks:
        examples["action_mask"] = torch.ones(
            2, sum(choices_of(policy.action_space)), dtype=torch.bool
        )
    if isinstance(policy, DeepPolicy) and policy.network.memory_width:
        examples["memory"], outputs = policy.network.initial_memory(2), ["action", "next_memory"]

    proto = _convert(model, examples, outputs)
    if policy.statistics:
        statistics = {name: array.tolist() for name, array in policy.statistics.items()}
        proto.metadata_props.add(key="wrapper_statistics", value=json.dumps(statistics))
        warnings.warn(
            f"The model takes observations as {', '.join(wrapper_names(policy.statistics))} leaves "
            "them. That wrapper's statistics are in its metadata, as wrapper_statistics.",
            stacklevel=1,
        )
    with atomic(path) as written:
        written.write(proto.SerializeToString())
    return path


def _convert(model: nn.Module, examples: dict[str, Tensor], outputs: list[str]) -> Any:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # It lists every absent extension.
    with warnings.catch_warnings(action="ignore"):
        program: Any = torch.onnx.export(
            model.eval(),
            tuple(examples.values()),
            input_names=list(examples),
            output_names=outputs,
            dynamic_shapes=(({0: "batch"},) * len(examples),),
            opset_version=OPSET,
            verbose=False,
        )
    proto = program.model_proto
    # The exporter notes where each operation came from, with the paths of this machine's files.
    for node in proto.graph.node:
        del node.metadata_props[:]
    return proto


class _Network(nn.Module):
    """What `ObservationLayout.pack` and `ActionLayout.to_env` do in NumPy, around the network."""

    def __init__(self, policy: DeepPolicy):
        super().__init__()
        self.network, self.layout = policy.network, policy.network.spec.observations
        self.act = self.network.greedy if policy.greedy else self.network.exported
        self.layout.use_floats()
        self.inputs: list[Any] = [(part.path, part.space) for part in self.layout.parts]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        columns = list(map(_packed, inputs, self.layout.parts, strict=False))
        if self.layout.mask_width:
            columns.append(inputs[len(columns)].float())
        rows = torch.cat(columns, dim=1)
        is_recurrent = self.network.memory_width > 0
        actions, memory = self.act(rows, inputs[-1] if is_recurrent else rows[:, :0])
        return (_unpacked(actions, self.network.spec.actions), memory)[: 1 + is_recurrent]


def _packed(values: Tensor, part: Part) -> Tensor:
    values = (values.movedim(-1, -3) if part.channels_last else values).reshape(-1, part.size)
    if part.origin is not None:
        values = values.double() - torch.tensor(part.origin, dtype=torch.float64)
    if part.unit is not None:
        values = values / torch.tensor(part.unit, dtype=torch.float64)
    return values.float()


def _unpacked(rows: Tensor, layout: ActionLayout) -> Tensor:
    space: Any = layout.space
    actions = rows * torch.tensor(layout.radius) + torch.tensor(layout.centre)
    actions = actions.reshape(-1, *layout.shape)
    if not layout.choices:
        actions = actions.clamp(*(torch.tensor(end).to(actions) for end in (space.low, space.high)))
    return actions.to(torch.from_numpy(np.zeros(0, space.dtype)).dtype)


class _Table(nn.Module):
    """What `state_index` does: the observation is read as one number in mixed radix."""

    def __init__(self, policy: Policy):
        super().__init__()
        self.first = int(policy.action_space.start)  # type: ignore[attr-defined]
        self.actions = torch.tensor(policy.weights["actions"].astype(np.int64))
        self.inputs: list[Any] = list(leaves(policy.observation_space))
        bases, starts = np.concatenate([_digits(space) for _, space in self.inputs], axis=1)
        self.starts = torch.tensor(starts)
        self.places = torch.tensor(bases.prod() // bases.cumprod())

    def forward(self, *inputs: Tensor) -> Tensor:
        parts, masks = inputs[: len(self.inputs)], inputs[len(self.inputs) :]
        digits = torch.cat([values.reshape(values.shape[0], -1).long() for values in parts], dim=1)
        actions = self.actions[((digits - self.starts) * self.places).sum(dim=1)]
        for mask in masks:
            is_legal = mask.gather(1, actions[:, None])[:, 0]
            actions = torch.where(is_legal, actions, mask.float().argmax(dim=1))
        return self.first + actions


def _digits(space: Any) -> np.ndarray:
    """[2, entries]: how many values each entry can take, and the first of them."""
    if isinstance(space, spaces.MultiBinary):
        space = spaces.MultiDiscrete(np.full(space.shape, 2))
    bases = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.array([np.ravel(bases), np.ravel(space.start)], np.int64)
