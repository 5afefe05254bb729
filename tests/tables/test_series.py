import datetime

import pandas as pd
import pytest

from mfcp_compiler.definition import Problem
from mfcp_compiler.errors import ProblemError


def problem(**series):
    parameters = {name: {"interp": "linear", **keys} for name, keys in series.items()}
    return Problem(states=2, T=20, M=1, f=" + ".join(series), parameters=parameters)


@pytest.fixture
def read(tmp_path):
    def read(text, **keys):
        (path := tmp_path / "c.csv").write_bytes(text.encode())
        return problem(c={"file": path, **keys}).form

    return read


def points(form, name="c"):
    return form.series[name].times.tolist(), form.series[name].values.tolist()


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "dates",
    [
        ("2021-05-03", "2021-05-13"),
        ("2021/5/3", "2021/5/13"),
        ("20210503", "20210513"),
        ("03/05/2021", "13/05/2021"),
        ("5/3/21", "5/13/21"),
        ("03.05.2021", "13.05.2021"),
        ("3 May 2021", "13 May 2021"),
        ('"May 3, 2021"', '"May 13, 2021"'),
        ('"Monday, 3 May 2021"', '"Thursday, 13 May 2021"'),
        ("03-May-21", "13-May-21"),
        ("5/3/2021 12:00 AM", "5/13/2021 12:00 AM"),
        ("2021-05-03T00:00:00+02:00", "2021-05-12T23:00:00+01:00"),
    ],
)
def test_dates_count_in_days(read, dates, order):
    rows = [f"{dates[0]},7.5", f"{dates[1]},9"][::order]
    form = read("\ufeff" + "\r\n".join(["Cases by day,", "when,cases", *rows, ""]))
    assert (points(form), form.start_date) == (([0, 10], [7.5, 9]), "2021-05-03")


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("0,7\n10,9\n", {}),
        ("Prices\n0,7\n10,9\n", {}),
        ("price;t\n7;0\n9;10\n", {}),
        ("cases,day\n7,0\n9,10\n", {}),
        (",Time (h),x\n0,10,9\n1,0,7\n", {}),
        ("cases,jour\n7,0\n9,10\n", {"time": "jour"}),
        ("date,cases,deaths\n2021-05-03,7,1\n2021-05-13,9,\n", {"column": "Cases"}),
        ("Datum;Fälle\n01.05.2021;7,0\n11.05.2021;9\n", {}),
        ("Date,Time,x\n2021-05-02,24:00,7\n2021-05-13,00:00,9\n", {}),
        ("id,Tag,x\n1,0,7\n2,10,9\n", {}),
        ("region,date,x\nA,2021-05-03,7\nA,2021-05-13,9\n", {}),
    ],
)
def test_the_columns_of_a_series(read, text, keys):
    assert points(read(text, **keys)) == ([0, 10], [7, 9])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("date,cases,deaths\n2021-05-03,120,2\n", ":1: .*'cases', 'deaths'. Choose with column"),
        ("date,x\n03/04/2021,1\n04/04/2021,2\n", ":2: '03/04/2021' may have its day or its month"),
        ("date,x\n13/04/2021,1\n04/14/2021,2\n", ":3: '04/14/2021' has its month first"),
        ("date,x\n21/05/03,1\n21/05/04,2\n", ":2: .*may begin or end with its year"),
        ("date,x\n2021-02-28,1\n2021-02-30,2\n", ":3: '2021-02-30' is not a date"),
        ("date,x\n2021-05-03,1\n2021-05-03,2\n", ":3: 2021-05-03 was given on line 2"),
        ("date,x\n2021-05-03,NA\n2021-05-04,2\n", ":2: in column 2, a number is missing"),
        ("date,x\nMay 3,1\nMay 4,2\n", ":2: 'May 3' is not a date"),
        ("x,y\n1,0\n5,1\n3,2\n", ":4: the time 3 follows 5"),
        ("year,x\n2020,1\n2021,2\n", " runs from t = 2020 to 2021, wholly outside"),
    ],
)
def test_a_doubtful_series_is_refused(read, text, message):
    with pytest.raises(ProblemError, match=r"c\.csv" + message):
        read(text)


def test_series_share_the_earliest_date_or_the_start_that_is_given():
    late = {"file": pd.Series([1, 2], pd.date_range("2021-05-05", periods=2))}
    early = {"t": [datetime.date(2021, 5, 3), "2021-05-09"], "values": [3, 4]}
    form = problem(c=late, e=early).form
    assert (points(form)[0], points(form, "e")[0]) == ([2, 3], [0, 6])
    form = problem(c=late | {"start": "4 May 2021"}, e=early).form
    assert (points(form)[0], points(form, "e")[0]) == ([1, 2], [-1, 5])
    assert form.start_date == "2021-05-04"
