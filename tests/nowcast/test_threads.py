import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import prediff
from prediff.hardware import side_by_side


@pytest.fixture
def two_cores():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_work_runs_side_by_side_in_order_and_leaves_torch_s_threads(two_cores):
    both = threading.Barrier(2, timeout=60)

    def work(item):
        both.wait()
        return item, torch.get_num_threads()

    assert list(side_by_side(work, range(6))) == [(item, 1) for item in range(6)]
    with ThreadPoolExecutor(1) as later:
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 2


def test_a_reader_that_stops_early_stops_the_work(two_cores):
    done = []
    results = side_by_side(done.append, range(100))
    next(results)
    results.close()
    assert sorted(done) == [0, 1, 2]


def test_threads_change_no_member(two_cores):
    model = prediff.Nowcaster.from_pretrained("default", device="cpu", precision="float32")
    radar = prediff.simulate_storm(1, shape=(96, 96), frames=4, step_minutes=15)
    together = model.forecast(radar, 3, 90)["precip_intensity"]
    torch.set_num_threads(1)
    assert abs(together - model.forecast(radar, 3, 90)["precip_intensity"]).max() < 0.02


def test_threads_change_neither_a_committee_s_members_nor_its_variances(two_cores, exact_model):
    committee = prediff.Committee.of_dropout(exact_model, draws=3)
    radar = prediff.simulate_storm(1, shape=(48, 48), frames=4, step_minutes=20, wet_share=0.8)
    together = committee.forecast(radar, 5)
    torch.set_num_threads(1)
    alone = committee.forecast(radar, 5)
    assert together.sizes["realization"] == 5
    for name in ("precip_intensity", "epistemic_variance"):
        assert abs(together[name] - alone[name]).mean() < 0.01 * alone[name].mean()


def test_threads_change_no_scenario_s_probability(two_cores):
    model = prediff.Nowcaster.from_pretrained("default", device="cpu", precision="float32")
    radar = prediff.simulate_storm(1, shape=(32, 32), frames=4, step_minutes=20, wet_share=0.8)
    together = model.forecast(radar, 1, guidance=prediff.Total(sigma=2))["probability"].item()
    torch.set_num_threads(1)
    alone = model.forecast(radar, 1, guidance=prediff.Total(sigma=2))["probability"].item()
    assert together == pytest.approx(alone, rel=0.05)
