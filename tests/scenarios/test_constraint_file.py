from dataclasses import dataclass

import numpy as np
import pytest

import prediff
from prediff import InputError


@dataclass(frozen=True)
class LastLead(prediff.Constraint):
    def measure(self, rate, scene):
        return self.select(rate, scene)[-1].mean()


def test_another_package_can_register_a_constraint(model, storm, tmp_path, monkeypatch):
    (tmp_path / "theirs-1.dist-info").mkdir()
    (tmp_path / "theirs-1.dist-info/METADATA").write_text("Name: theirs\nVersion: 1\n")
    (tmp_path / "theirs-1.dist-info/entry_points.txt").write_text(
        f"[prediff.constraints]\nlast_lead = {__name__}:LastLead\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "c.yaml").write_text("- {type: last_lead, sigma: 1}")
    guided = model.forecast(
        storm, 1, guidance=prediff.load_constraints(tmp_path / "c.yaml"), probability=False
    )
    np.testing.assert_allclose(
        guided["precip_intensity"][0, -1].mean(), guided["requested"].item(), rtol=0.03
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("- {type: totl, target: 1}", "did you mean total"),
        ("- {type: total, taget: 1}", "did you mean target"),
        ("- {type: total, target: 1, sigma: 2}", "needs one finite number"),
        ("- {type: total, chance: 5}", "0.01 is 1%"),
        ("type: total", "expected a list"),
    ],
)
def test_a_faulty_constraint_file_says_what_to_change(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"c\.yaml.*{message}"):
        prediff.load_constraints(tmp_path / "c.yaml")
