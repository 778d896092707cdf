"""What the user states wins, and each answer that a question offers works."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

from recprep.schemas.errors import ConfigError
from tests import support
from tests.api.tools.init.plans import chains, good_and_bad_rows, read, types
from tests.pipelines.sources.reading import write

NAMES = ["Anna Schmidt", "José García", "HARTLEY, J. R.", "Li Wei", "Ruud van Dijk"]
DIGITS = [f"059323903{n}" for n in range(5)]
TAGS = ["red wool", "wool sale red", "sale", "new red"]


@pytest.mark.parametrize(
    ("texts", "role", "chain", "first"),
    [
        (DIGITS, "id", "vocabulary", b"0593239030"),
        (["a@example.com", "b@example.com"], "id", "vocabulary", b"a@example.com"),
        ([f"r{n}" for n in range(50)], "id", "vocabulary", b"r0"),
        (["Home|Shoes", "Home|Hats"], "id", "vocabulary", b"Home|Shoes"),
        (["true", "false"], "id", "vocabulary", 1),
        (["red wool", "new"], "list", "vocabulary", [b"red", b"wool"]),
        (["7", "8"], "list", "vocabulary", [7]),
        (["0.5 1.5", "2"], "list", "z_score", [0.5, 1.5]),
        (["anna", "bob"], "personal", "hash", b"anna"),
        (["007", "12"], "number", "z_score", 7),
        (["3", "4", "5", "6", "2 or 3", "DK Inc"], "number", "z_score", 3),
    ],
)
def test_a_role_wins(table, texts, role, chain, first):
    plan = table("--as", f"a={role}", a=texts)
    assert (chains(plan)["a"], read(plan, "a")[0]) == ([chain], first)


@pytest.mark.parametrize(
    ("columns", "doubt"),
    [
        ({"a": NAMES}, "people's names"),
        ({"nickname": list("abcde")}, "people's names"),
        ({"contact": DIGITS}, "phone or account numbers"),
        ({"a": TAGS}, "Is each a list"),
        ({"ISBN": ["019515344X", "0002005018"] * 20 + ["0 907 062 008"]}, "Is each a list"),
        ({"helpful": ["[0, 0]", "[0, 1]", "[0, 0]", "[1, 2]"] * 25}, "equally many whole numbers"),
        ({"price": ["1.5"] * 30 + [">100"]}, "1 of 31 values that are no number"),
        ({"price": ["$3.50", "$4"]}, "2 of 2 values that are no number"),
        ({"sku": ["77", "77.0", "A1"]}, "both 77.0 and 77"),
        ({"x": ["1.9", "1.10", "2.0"]}, "both 1.10 and 1.9"),
        ({"price": ["1.5"] * 30 + ["free"]}, "no number like 1234.5: 'free'"),
        ({"a": ["17", "23"] * 15 + ["web"]}, "no number like 1234.5: 'web'"),
        ({"on": ["01/02/03", "04/05/06"]}, "more than one order"),
        ({"seen": [45376, 45352]}, "as a spreadsheet counts"),
        ({"date": [45376, 45352]}, "as a spreadsheet counts"),
        ({"price": ["1,250", "3"]}, "a fraction, or thousands"),
        ({"shop": ["a", "b", "Total"]}, "'Total' in the last row"),
        ({"y": [-1, 0, 1]}, "What does -1 mean"),
        ({"y": [0, 1] * 20 + [20]}, "spreadsheet's total"),
    ],
)
def test_a_doubt_is_a_question_whose_answers_work(table, columns, doubt):
    with pytest.raises(ConfigError, match=doubt) as question:
        table(**columns)
    for answer in re.findall(r"(?m)^  (--.*?)   ", str(question.value)):
        assert good_and_bad_rows(table(*shlex.split(answer), **columns))[1] == 0


def test_a_name_settles_what_values_leave_open(table):
    plan = table(
        buyer=list(map(str.lower, NAMES)), reviewerName=list("abcde"), brand=NAMES, article_id=DIGITS, user_id=DIGITS
    )
    assert [name for name, chain in chains(plan).items() if chain == ["hash"]] == ["buyer", "reviewerName"]


@pytest.mark.long
def test_a_stated_time_has_its_odd_rows_filtered(tmp_path, table):
    dates = ["01/02/2024", "03/04/2024", "05/06/2024", "12/25/2024", "soon"]
    plan = table("--as", "on=time", "--date-order", "dmy", on=dates, ts=["2020-01-01T05:00"] * 5)
    assert (plan.config.time, read(plan, "on")[::2]) == ("on", [1706745600000, 1717545600000, None])
    assert support.run(str(tmp_path / "_job.yaml"), tmp_path / "out").rows.written == 3


def test_a_role_that_the_values_cannot_have_is_refused(tmp_path, table, printed):
    for role in ("number", "time"):
        with pytest.raises(ConfigError, match=f"2 of 2 values that are no {role}"):
            table("--as", f"a={role}", a=["p", "q"])
    pd.DataFrame({"y": [0, 1], "a": [0.5, 1]}).to_parquet(tmp_path / "b")
    with pytest.raises(ConfigError, match="floats, which cannot be ids"):
        printed(tmp_path / "b", "--as", "a=id")


@pytest.mark.long
def test_the_flags_of_labels_win(tmp_path, table, printed):
    assert not table("--as", "y=drop", a=["p", "q"]).config.tasks
    assert table("--empty-label", "zero", a=["p", "q"]).fields["y"].default == 0
    assert not table("--as", "y=number", y=[-1, 1]).config.tasks["y"].model_fields_set
    assert types(table("--positive", "no", y=["yes", "no"]))["y"] == ("bytes", 1)
    with pytest.raises(ConfigError, match="no label holds '7'"):
        table("--positive", "7", y=[1, 2])
    printed(write(tmp_path / "b.csv", "y,a\n0,p\n2,p\n,q\n"), "--positive", "0", "--empty-label", "zero")
    support.run(str(tmp_path / "_job.yaml"), tmp_path / "out")
    assert np.sort(support.read_all(tmp_path / "out")[1]["y"].ravel()).tolist() == [0, 0, 1]
