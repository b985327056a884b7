import numpy as np
import pytest

from privagg import InvalidInput
from privagg.data.loading import load_rows
from privagg.privacy.noise import Noise
from privagg.voting.inputs.loading import load_votes

pytestmark = pytest.mark.torch


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64"])
def test_tensors_are_rows_votes_and_keys(dtype):
    import torch

    cells = np.random.default_rng(0).integers(2, size=(90_000, 4))
    tensor = torch.tensor(cells, dtype=getattr(torch, dtype), requires_grad=True)
    rows = load_rows(tensor)
    np.testing.assert_array_equal(
        rows.sum_batches(lambda batch: batch.values.sum(axis=0, dtype=float)), cells.sum(axis=0)
    )
    np.testing.assert_array_equal(
        rows.sample_rows(0.15, Noise(1)).to_dense(), cells[Noise(1).sample_poisson_subset(90_000, 0.15)]
    )
    np.testing.assert_array_equal(load_rows(list(tensor[:9])).to_dense(), cells[:9])
    for votes in (tensor[:9], list(tensor[:9])):
        np.testing.assert_array_equal(load_votes(votes, [0, 1]).count_votes()[:, 1], cells[:9].sum(axis=1))
    for keys in (torch.tensor([4, 4, 5]), list(torch.tensor([4, 4, 5]))):
        assert load_rows(tensor[:3], groups=keys).row_count == 2


def test_a_tensor_on_another_device_is_refused():
    import torch

    with pytest.raises(InvalidInput, match="on the CPU"):
        load_rows(torch.empty(2, 2, device="meta"))
