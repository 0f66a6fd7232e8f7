"""Runs the examples of the docs. A block whose first line is `# name.ext` is saved as that file."""

import doctest
import inspect
import json
import re
import shlex
import sys
from importlib import import_module
from pathlib import Path

import pytest
from typer.testing import CliRunner

import prediff
from prediff.cli import app
from prediff.geometry.grid import Grid

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(bash|python|yaml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(page.read_text("utf-8"))
]
DOCTESTED = [
    path
    for folder in ("prediff", "autoencoder", "guidance")
    for path in sorted((ROOT / folder).rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    storm = prediff.simulate_storm(
        4, shape=(72, 72), frames=12, step_minutes=10, wind_kmh=(12, 0), wet_share=0.8
    )
    grid = Grid.from_corner(
        0, 72_000, (1000, 1000), (72, 72), "+proj=laea +lat_0=52 +lon_0=5 +ellps=WGS84"
    )
    (tmp_path / "radar").mkdir()
    storm.assign_coords(grid.coords).assign_attrs(grid_mapping="crs").to_netcdf(
        tmp_path / "radar/storm.nc"
    )
    ring = [[5.3, 52.1], [5.9, 52.1], [5.9, 52.5], [5.3, 52.5], [5.3, 52.1]]
    (tmp_path / "catchments.geojson").write_text(
        json.dumps({"type": "Polygon", "coordinates": [ring]})
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


@pytest.mark.usefixtures("workplace")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page):
    names = {}
    for language, text in BLOCK.findall(page.read_text("utf-8")):
        if file := re.match(r"# (\w+\.\w+)\n", text):
            Path(file[1]).write_text(text)
            if language == "yaml" and "- {type" not in text:
                prediff.load_config(file[1])
        elif language == "python":
            exec(text, names)
        else:
            for _, *arguments in (shlex.split(line, comments=True) for line in text.splitlines()):
                result = CliRunner().invoke(app, arguments, catch_exceptions=False)
                assert result.exit_code == 0, result.output
                if "-o" in arguments:
                    output = Path(arguments[arguments.index("-o") + 1])
                    assert "%" in output.name or output.exists()


def test_the_type_stub_names_what_the_package_exports():
    stub = (ROOT / "prediff/__init__.pyi").read_text()
    assert sorted(re.findall(r" as (\w+)", stub)) == sorted(prediff.__all__)


@pytest.mark.parametrize("name", prediff.__all__)
def test_each_public_name_has_an_example(name):
    assert "Example" in getattr(prediff, name).__doc__


def test_public_signatures_can_be_inspected():
    """An annotation that is imported only for type checkers would raise a NameError."""
    assert "guidance" in inspect.signature(prediff.Nowcaster.stream).parameters
    for public in (getattr(prediff, name) for name in prediff.__all__):
        for each in (public, *vars(public).values()):
            if inspect.isfunction(each):
                inspect.signature(each)


@pytest.mark.parametrize("path", DOCTESTED, ids=lambda path: path.stem)
def test_docstring_examples_run(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    module = import_module(".".join(parts if parts[0] == "prediff" else parts[1:]))
    assert doctest.testmod(module).failed == 0
