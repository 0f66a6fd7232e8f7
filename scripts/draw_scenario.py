"""Redraws the picture in docs/scenarios.md.

python scripts/draw_scenario.py RADAR/train/knmi_20100826.nc [--model DIR]
"""

import argparse
from pathlib import Path

from benchmark_guidance import LARGE, Event, centre_of, mask_of

import prediff
from prediff.plots.scenario import plot_scenario

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("radar", type=Path)
parser.add_argument("--model", default="default")
parser.add_argument("-o", type=Path, default=Path(__file__).parents[1] / "docs/scenario.png")
options = parser.parse_args()
model, radar = (
    prediff.Nowcaster.from_pretrained(options.model),
    Event.read(options.radar).crop(LARGE)[0],
)
wanted = prediff.Total(chance=0.001, region=mask_of(centre_of(radar), radar))
plot_scenario(model.forecast(radar, 1, guidance=wanted), model.forecast(radar, 1), options.o)
