import base64
import json
from pathlib import Path

import numpy as np
import pytest

import prediff
from prediff import InputError
from prediff.evaluation.api import evaluate
from prediff.evaluation.leaderboard.page import write_leaderboard
from prediff.evaluation.tables import number

STORED = Path(__file__).parents[1] / "stored/results-1.json"
HOSTILE = "<script>throw 1</script>_with_a_very_long_name_that_has_no_space_to_break_at"


def scaled(factor, spread=0):
    def forecast(context, leads, members, seed):
        shape = (members if spread else 1, leads, *context.shape[1:])
        return factor * context.values[-1] * np.random.default_rng(seed).lognormal(0, spread, shape)

    return forecast


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    """The page, and the scores of its first board, whose models come from two files."""
    folder = tmp_path_factory.mktemp("board")
    storms = [
        prediff.simulate_storm(seed, shape=(16, 20), frames=5, wind_kmh=(2, 0), wet_share=0.7)
        .to_dataset()
        .assign_attrs(source="north" if seed < 3 else "south")
        for seed in range(8)
    ]
    models = {"ensemble": scaled(0.9, 0.3), "dry": scaled(0), HOSTILE: scaled(1.5)}
    scores = evaluate(storms, models, lead=5, output=folder / "all.json")
    for file, names in (("a.json", ["dry", HOSTILE]), ("b.json", ["ensemble"])):
        results = json.loads((folder / "all.json").read_text())
        results["models"] = {name: results["models"][name] | {"differences": {}} for name in names}
        (folder / file).write_text(json.dumps(results))
    (folder / "c.json").write_text(
        '{"protocol": {"name": "sevir"}, "windows": 3, "models": {"theirs": {"crps": 0.04}}}'
    )
    files = [folder / "a.json", STORED, folder / "b.json", folder / "c.json"]
    write_leaderboard(files, folder / "board.html")
    return folder / "board.html", scores


def column(table, heading):
    labels = table.locator("th button").all_inner_texts()
    cells = table.locator(f"tbody td:nth-child({labels.index(heading) + 1})").all_inner_texts()
    return [tuple(text.split("\n")) for text in cells]


@pytest.mark.parametrize("screen", ["desktop", "phone"])
def test_the_page_fits_and_sorts_best_first(board, open_page, screen):
    path, scores = board
    page = open_page(path, screen)
    table = page.locator(".ranking").first

    def order():
        return [cell[0] for cell in column(table, "Model")]

    def best_first(distance):
        return list(distance.to_series().sort_values(kind="stable").index)

    assert order() == best_first(scores["crps_plain"])
    width = page.viewport_size["width"]
    for heading in ("Plain CRPS", "Behind the best"):
        box = table.get_by_role("columnheader", name=heading).bounding_box()
        assert box["x"] + box["width"] <= width
    for heading, distance in (
        ("CSI-M", -scores["csi_mean"]),
        ("Mean error", abs(scores["mean_error"])),
    ):
        table.get_by_role("button", name=heading).first.click()
        assert order() == best_first(distance)
    assert best_first(abs(scores["mean_error"])) != best_first(scores["mean_error"])
    for _ in range(2):  # Blanks stay last either way.
        table.get_by_role("button", name="90% coverage").click()
        assert order()[0] == "ensemble"
    assert table.locator("tbody td").first.bounding_box()["x"] >= 0

    for summary in page.locator("summary").all():
        summary.evaluate("each => each.parentElement.open = true")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.get_by_alt_text("Accuracy plot").first.bounding_box()["width"] >= 280


def test_the_page_says_what_the_files_hold(board, open_page):
    path, scores = board
    page = open_page(path)
    first, stored, sevir = page.locator("section.board").all()
    table = first.locator(".ranking")
    names = [cell[0] for cell in column(table, "Model")]
    behind = dict(zip(names, column(table, "Behind the best"), strict=True))
    assert (names[0], behind["ensemble"]) == ("ensemble", ("0", "the best"))
    paired = scores["crps_plain_difference_interval"].sel(model="dry", other="ensemble").values
    assert behind["dry"][1] == " to ".join(map(number, paired))
    assert column(table, "90% coverage")[1] == ("n/a", "needs 19 members")
    assert column(table, "CSI-M pool4")[0][0] == number(scores["csi_mean_pool4"][0].item())
    assert all(page.locator(".blank small").all_text_contents())
    counts = first.locator(".factor th small").all_inner_texts()
    assert counts == ["3 events, 3 windows", "5 events, 5 windows"]
    assert first.get_by_alt_text("One member").count() == 3
    for title, labels in (
        ("Plain CRPS by lead", ["Plain CRPS (mm/h)", "Lead (min)"]),
        ("Reliability at 1 mm/h", ["Forecast probability (%)"]),
    ):
        address = first.get_by_alt_text(title).get_attribute("src")
        assert all(label in base64.b64decode(address.split(",")[1]).decode() for label in labels)

    # This file of an earlier release has intervals from two events, and an outlier that won.
    assert [cell[0] for cell in column(stored.locator(".ranking"), "Model")] == [
        "persistence",
        "outlier",
    ]
    assert column(stored.locator(".ranking"), "Fair CRPS")[1] == ("-1.56e-07",)
    assert "2 windows of 2 events" in stored.locator("h2").inner_text()
    assert stored.get_by_alt_text("Ensemble mean").count() == 2

    published = page.locator(".published").inner_text()
    assert ("CasCast" in sevir.inner_text(), "CasCast" in published) == (False, True)
    assert ("theirs" in sevir.inner_text(), "theirs" in published) == (True, False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[]", "not a results file"),
        ('{"format_version": 9}', "results format 9"),
        ('{"protocol": {"name": "radar"}, "models": {"m": {"crps": "low"}}}', "damaged"),
        ('{"protocol": {"name": "radar"}, "models": {"m": {"by_lead": {"crps": []}}}}', "damaged"),
    ],
)
def test_a_file_that_cannot_be_shown_is_named(tmp_path, text, message):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(InputError, match=rf"r\.json: .*{message}"):
        write_leaderboard([tmp_path / "r.json"], tmp_path / "board.html")
    assert not (tmp_path / "board.html").exists()
