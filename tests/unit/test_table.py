import pytest

from tm import UsageError
from tm._files.cells import as_text
from tm._launch import needs
from tm._wire.launch import WHOLE_GPU


def test_formulas_become_text_and_numbers_stay():
    for formula in ("=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", " =1", "--flag"):
        assert as_text(formula) == f"'{formula}"
    for plain in ("-0.5", "+3", "-1e-4", "007", "a=b", ""):
        assert as_text(plain) == plain


def test_needs():
    assert needs.need(2, 1 / 3, "1.5GiB", 4) == (2, WHOLE_GPU // 3, 3 << 29, 4)
    assert needs.need(mem=1000).memory == 1000
    for wrong in ({"gpus": 1.5}, {"gpus": float("nan")}, {"mem": "4000"}, {"mem": -1}, {"cpus": 0}):
        with pytest.raises(UsageError):
            needs.need(**wrong)
