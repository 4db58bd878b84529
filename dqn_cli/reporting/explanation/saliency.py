"""Where on the screen a choice comes from: what changes when a patch is replaced by the usual background."""

from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
from matplotlib.colors import to_rgb

from dqn_cli.core.experience import Array
from dqn_cli.core.spec import EnvSpec, Part
from dqn_cli.reporting.explanation.features import Feature, as_bytes
from dqn_cli.reporting.explanation.probe import Probe, Response, leads, typical_lead
from dqn_cli.reporting.explanation.states import States

PATCHES_PER_SIDE, BACKGROUND_FRAMES = 21, 255
MEASURED_STATES, SHOWN_STATES = 48, 8
PICTURE_SIDE, HEAT_COLOUR = 336, "#FF5A00"


@dataclass(frozen=True)
class Saliency:
    background: Array
    """Height × width × channels, as each of `stacks` is after its axis of frames."""
    rows: Array
    """The states that were measured, in the order of time."""
    stacks: Array
    heat: Array
    """States × height × width."""
    shown: Array
    """Which of them to show: in each part of the time, the one whose choice depends most on the screen."""


def saliency(probe: Probe, feature: Feature, states: States, memory: Array) -> Saliency:
    spec, part, rng = probe.spec, probe.spec.parts[feature.part], np.random.default_rng(0)
    some = rng.permutation(len(states.ages))[:BACKGROUND_FRAMES]
    frames = _pixels(states.observations[some, -1:], feature, spec)[:, 0]
    background = np.sort(frames, axis=0)[len(frames) // 2]
    # Padding is no part of the screen.
    is_full = states.ages >= min(spec.frame_stack - 1, states.ages.max())
    candidates = np.sort(rng.permutation(np.flatnonzero(is_full))[: 8 * MEASURED_STATES])
    response = probe.respond(states.observations[candidates], memory[candidates])
    temperature = typical_lead(response)
    # Where all actions are as good, nothing on the screen decides.
    rows = candidates[_best_of_each_span(leads(response), MEASURED_STATES)]
    heat = np.zeros((len(rows), *part.sides))
    for row, warmth in zip(rows, heat, strict=True):
        observation = states.observations[[row]]
        is_foreground = (_pixels(observation, feature, spec)[0] != background).any(axis=(0, 3))
        patches = [patch for patch in _patches(part) if is_foreground[patch].any()]
        covered = observation.repeat(len(patches) + 1, axis=0)
        for stack, patch in zip(_pixels(covered, feature, spec)[1:], patches, strict=True):
            stack[:, *patch] = background[patch]
        moves = _moves(probe, probe.respond(covered, memory[[row] * len(covered)]), temperature)
        for patch, move in zip(patches, moves, strict=True):
            warmth[patch] += move
    stacks = _pixels(states.observations[rows], feature, spec)
    return Saliency(background, rows, stacks, heat, _best_of_each_span(heat.max(axis=(1, 2)), SHOWN_STATES))


def overlay(stack: Array, background: Array, heat: Array) -> bytes:
    """A PNG: the newest frame in grey, with its background dimmed, earlier frames fainter, and the heat in colour."""
    differences = np.abs(stack.astype(float) - background).sum(axis=3)
    frames = _scaled(stack.mean(axis=3)) * (0.3 + 0.7 * np.sqrt(_scaled(differences)))
    grey = _scaled(np.maximum(frames[-1], 0.6 * frames.max(axis=0))) * (1 if differences.any() else 0.3)
    zoom = PICTURE_SIDE / max(grey.shape)
    size = tuple(max(round(side * zoom), 1) for side in grey.shape[::-1])
    is_grid = max(grey.shape) <= PATCHES_PER_SIDE
    screen = cv2.resize(grey, size, interpolation=cv2.INTER_NEAREST)[..., None]
    glow = cv2.resize(_scaled(heat), size, interpolation=cv2.INTER_NEAREST if is_grid else cv2.INTER_LINEAR)[..., None]
    colour = np.array(to_rgb(HEAT_COLOUR))[::-1]
    # On a screen the heat lies around an object, which stays white. In a grid it has only the object's own cell.
    picture = (1 - 0.8 * glow) * screen + 0.8 * glow * colour if is_grid else 1 - (1 - screen) * (1 - glow * colour)
    return cv2.imencode(".png", (255 * picture).round().astype(np.uint8))[1].tobytes()


def _scaled(values: Array) -> Array:
    """To at most 1, with nothing below 0."""
    raised = values - min(values.min(), 0)
    return np.asarray(raised / (raised.max() or 1))


def _pixels(observations: Array, feature: Feature, spec: EnvSpec) -> Array:
    """A view, as rows × frames × height × width × channels."""
    part = spec.parts[feature.part]
    images = as_bytes(observations)[..., feature.place].view(part.dtype).reshape(*observations.shape[:2], *part.shape)
    return np.moveaxis(images, 2, 4) if part.channels_first else images.reshape(*images.shape[:4], -1)


def _patches(part: Part) -> list[tuple[slice, slice]]:
    """They overlap by half, so that a small object lies wholly within one. In a grid, each is one cell."""
    stride = -(-max(part.sides) // PATCHES_PER_SIDE)
    size = 2 * stride if stride > 1 else 1
    down, across = ([slice(max(at, 0), at + size) for at in range(stride - size, side, stride)] for side in part.sides)
    return list(product(down, across))


def _moves(probe: Probe, response: Response, temperature: float) -> Array:
    """How far each later row's preferences are from the first's."""
    preferences = probe.preferences(response, temperature)
    return np.asarray(np.square(preferences[1:] - preferences[0]).sum(axis=1))


def _best_of_each_span(scores: Array, count: int) -> Array:
    spans = np.array_split(np.arange(len(scores)), min(count, len(scores)))
    return np.array([span[scores[span].argmax()] for span in spans])
