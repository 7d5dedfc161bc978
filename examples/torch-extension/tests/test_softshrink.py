import pytest
import softshrink
import torch


def test_it_runs_beside_the_torch_that_it_was_built_for():
    assert torch.__version__.startswith(softshrink.built_for)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_it_agrees_with_torch(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    values = torch.linspace(-2, 2, 1001, device=device)
    assert torch.equal(softshrink.softshrink(values, 0.5), torch.nn.functional.softshrink(values, 0.5))


def test_an_exception_crosses_into_python():
    with pytest.raises(RuntimeError, match="the limit is -1, which is negative"):
        softshrink.softshrink(torch.zeros(1), -1)
