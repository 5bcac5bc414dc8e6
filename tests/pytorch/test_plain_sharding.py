"""Sharding with models that need nothing but PyTorch, on the devices under test."""

import pytest

from harness import assert_trains_like_eager, local
from plain_models import language_case


@pytest.mark.parametrize(
    ("ranks", "flags"),
    [
        (2, "--tp 2"),
        (2, "--tp 2 --sp --chunk head..loss:2"),
        (2, "--dp 2 --zero 1"),
        (2, "--dp 2 --zero 2"),
        (8, "--tp 2 --sp --dp 2 --zero 3 --schedule zb-h1 --offload blocks.0"),
    ],
)
def test_each_form(tmp_path, ranks, flags):
    case = language_case().save(tmp_path)
    assert_trains_like_eager(case, tmp_path, "--devices", local(ranks), *flags.split())
