"""The way in: from a nowcaster, radar and constraints to the stream of a scenario file."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, get_args

import numpy as np
import torch
import xarray as xr

from prediff.data.sevir.vil import decode, rain_to_vil, vil_to_rain
from prediff.errors import InputError
from prediff.geometry.boxes import Box
from prediff.geometry.grid import Grid
from prediff.hardware import out_of_memory_hint
from prediff.io.schema import RATES
from prediff.io.series import Time, series_in_memory
from prediff.io.writers import ImageStream
from prediff.io.writers.images import ImageVariable, Piece
from prediff.models.diffusion import DiffusionModel
from prediff.nowcast.ensemble import ensemble_stream
from prediff.nowcast.nowcaster import Nowcaster, check_scale, gradient_of
from prediff.scenarios.members import Members
from prediff.scenarios.methods import Method
from prediff.scenarios.report import report
from prediff.scenarios.requests import (
    MAX_SCENARIO_PIXELS,
    Request,
    check_size,
    guided_box,
    split_requests,
)
from prediff.scenarios.scenario import MethodName, Scenario
from prediff.scenarios.tiles import Tiles
from prediff_guidance import Constraint

Gradient = Literal["denoiser", "alignment"]
WORTH_CUTTING = 0.6  # A box is guided apart if it needs under this share of the grid.
LESS_MEMORY = "guide a smaller region, or use a smaller --batch-size"
REGION = ImageVariable(
    "guided_region",
    (),
    {
        "long_name": "whether a constraint has this pixel in its region",
        "flag_values": np.array([0, 1], np.int8),
        "flag_meanings": "outside inside",
    },
    dtype="i1",
)
VIL = ImageVariable("vil", RATES.outer, {"long_name": "VIL in SEVIR's codes", "units": "1"})


@out_of_memory_hint(LESS_MEMORY)
def scenario_stream(
    nowcaster: Nowcaster,
    radar: xr.DataArray | xr.Dataset,
    members: int = 20,
    lead: float = 60,
    seed: int = 0,
    *,
    guidance: Constraint | Sequence[Constraint],
    method: MethodName | Method | None = None,
    gradient: Gradient = "denoiser",
    probability: bool = True,
    at: Time | None = None,
    units: str | None = None,
) -> ImageStream:
    """Members that each meet some constraints, made as they are written or collected.

    `Nowcaster.forecast` and `Nowcaster.stream` come here when they are given `guidance`.

    Args:
        nowcaster: A diffusion model.
        radar: Frames with a time coordinate, as `open_radar` gives them.
        members: How many members.
        lead: Minutes ahead.
        seed: Member n is the unguided member n of this seed, shifted.
        guidance: One constraint or several. Each feature of a region file gets its own.
        method: "noise" (the default for one-step samplers), "transition" (for multistep ones and
            physical laws), "prediff", or a function of a `Process` and each member's goals.
        gradient: Whether the way to a constraint is found through the "denoiser" and decoder, or
            through the "alignment" network, which serves only means and totals.
        probability: Whether to estimate the request's probability, for 100 to 300 more members.
        at: The time (UTC) of the last frame to use; by default the newest.
        units: The units of `radar`, if it states none. With "vil" it holds SEVIR's VIL codes,
            constraints are in those codes, and the result has them as the variable `vil`.

    Raises:
        UnmetRequest: If the model cannot imagine the request, or a member misses it.

    Example:
        storm = model.forecast(radar, members=4, guidance=prediff.Total(chance=0.001))
        print(storm["requested"].item(), "mm")
    """
    if not isinstance(nowcaster.model, DiffusionModel):
        family = type(nowcaster.model).__name__.removesuffix("Model")
        raise InputError(f"{nowcaster.name}: only a diffusion model can be guided, not {family}")
    vil = str(units or getattr(radar, "attrs", {}).get("units")).lower() == "vil"
    requests = split_requests(guidance, vil)
    _check_options(requests, method, gradient)
    followed = gradient_of(method, gradient)
    if isinstance(radar, xr.DataArray | xr.Dataset):  # `prepare` refuses all else.
        name = radar.encoding.get("source", "the radar array")
        grid = series_in_memory(radar, name, at, units="mm/h" if vil else units).grid
        check_request_size(requests, grid, name)
    if vil:
        radar, units = vil_as_rain(radar), "mm/h"
    inputs, leads = nowcaster.prepare(radar, members, lead, seed, at, units)
    check_scale(inputs)

    def members_of(box: Box, maker: Nowcaster = nowcaster) -> Members:
        check_size(box, inputs.name)
        return Members(maker, inputs, box, leads, seed)

    whole, box = Box.of(inputs.grid.shape), guided_box(requests, inputs.grid)
    source = members_of(box if inputs.coverage[box.region].any() else whole)
    method = _choose_method(method, requests, source.one_step)
    pixels, needed = math.prod(whole.shape), math.prod(source.rollout.blocks[0].frame.shape)
    small_gain = needed > WORTH_CUTTING * pixels and pixels <= MAX_SCENARIO_PIXELS
    if box != whole and (method != "noise" or small_gain):
        source = members_of(whole)
    judge = source
    if not source.one_step:
        own_sampler = Nowcaster(
            nowcaster.model, device=nowcaster.device, batch_size=nowcaster.batch_size
        )
        judge = members_of(source.box, own_sampler)
    scenario = Scenario(
        source,
        judge if judge.one_step else None,
        requests,
        members,
        method,
        followed == "alignment",
    )

    constraints = guidance if isinstance(guidance, Sequence) else [guidance]
    attrs = nowcaster.attributes(inputs, seed) | {
        "title": "Precipitation scenario, not a forecast",
        "guidance": "; ".join(map(str, constraints)),
        "guidance_method": method if isinstance(method, str) else _name_of(method),
        "guidance_gradient": followed,
    }
    apart = source.box != whole
    tiles = nowcaster.tiles(inputs) if apart else [whole]
    stream = ensemble_stream(
        inputs,
        Tiles(nowcaster, scenario).fields if apart else lambda _: (r for r, _ in scenario.guided()),
        tiles,
        members,
        leads,
        (),
        attrs,
        out_of_memory_hint(LESS_MEMORY)(lambda: report(scenario, probability)),
    )
    return _with_images(stream, scenario, tiles, vil)


def check_request_size(requests: Sequence[Request], grid: Grid, name: object) -> None:
    """Refuse requests that are too large to guide. This needs no frames."""
    if math.prod(grid.shape) > MAX_SCENARIO_PIXELS:
        check_size(guided_box(requests, grid), name)


def _check_options(requests: Sequence[Request], method: object, gradient: Gradient) -> None:
    if gradient not in get_args(Gradient):
        raise InputError(f"gradient must be {' or '.join(get_args(Gradient))}, not {gradient}")
    if not (method is None or callable(method) or method in get_args(MethodName)):
        names = ", ".join(get_args(MethodName))
        raise InputError(f"method must be {names} or a function, not {method}")
    for constraint in (request.constraint for request in requests):
        estimable = constraint.linear or (constraint.direct and method != "prediff")
        if gradient_of(method, gradient) == "alignment" and not estimable:
            raise InputError(f"{constraint}: the alignment network estimates only means and totals")


def _choose_method(
    method: MethodName | Method | None, requests: Sequence[Request], one_step: bool
) -> MethodName | Method:
    if method == "noise" and not one_step:
        raise InputError("the method noise needs a one-step sampler; use the method transition")
    laws = any(request.constraint.direct for request in requests)
    return method or ("noise" if one_step and not laws else "transition")


def _name_of(method: Method) -> str:
    return getattr(getattr(method, "func", method), "__name__", type(method).__name__)


def vil_as_rain(radar: object) -> xr.DataArray:
    """Frames of VIL codes as the rain that stands for them, which the model can forecast."""
    if not isinstance(radar, xr.DataArray):
        raise InputError(f"VIL must be an xarray DataArray of codes, not {type(radar).__name__}")
    return radar.copy(data=vil_to_rain(decode(radar.values))).assign_attrs(units="mm/h")


def _with_images(
    stream: ImageStream, scenario: Scenario, tiles: Sequence[Box], vil: bool
) -> ImageStream:
    """Add the regions, and the members in VIL codes."""
    rollout, regions = scenario.source.rollout, [r.constraint.region for r in scenario.requests]
    masks = [scenario.scene.locate(region) for region in regions if region is not None]

    def pieces() -> Iterator[Piece]:
        with out_of_memory_hint(LESS_MEMORY):
            for piece in stream.pieces():
                yield piece
                if vil and piece.variable is RATES:
                    rates = RATES.unpack(piece.images, np.zeros(piece.images.shape, np.float32))
                    yield replace(piece, variable=VIL, images=rain_to_vil(rates))
        if masks:
            inside = np.zeros(rollout.inputs.grid.shape, bool)
            inside[scenario.source.box.region] = torch.stack(masks).any(0).cpu().numpy()
            for tile in tiles:
                yield Piece(
                    REGION, (), tile.region, inside[rollout.inputs.grid.north_up][tile.region]
                )

    added = [REGION] * bool(masks) + [VIL] * vil
    return replace(stream, variables=[*stream.variables, *added], pieces=pieces)
