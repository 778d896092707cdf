"""Made-up tables in the shapes of public data sets, taken from `init` through `check` to `run`."""

import json
import re
import shlex
import subprocess
import sys
from random import Random

import pytest
import yaml

import recprep
from recprep.cli import execute
from recprep.schemas.errors import ConfigError, DataError
from tests.api.tools.init.plans import chains
from tests.pipelines.sources.reading import write
from tests.support import read_all, run

pytestmark = pytest.mark.long

PEOPLE = ["Anna Schmidt", "José García", "J. R. Hartley", "Li Wei", "Mary-Jane O'Neil", "Ruud van Dijk"]


@pytest.fixture
def dataset(tmp_path, printed):
    """Runs the printed config with its suggested history, and gives the features, the labels and the tokens."""

    def dataset(path, flags=""):
        text, dataset.plan = printed(path, *shlex.split(flags))
        job = write(tmp_path / "job.yaml", text.replace("# joins:", "joins:") + "output: {shuffle: false}\n")
        assert execute(["check", str(job)]) == 0
        run(str(job), tmp_path / "out")
        return read_all(tmp_path / "out")[:2]

    return dataset


def tokens(tmp_path, name):
    return set(recprep.vocabulary(tmp_path / "out", name)["token"].to_pylist())


def test_mind(tmp_path, dataset):
    draw, news = Random(0), [f"N{number}" for number in range(100, 130)]
    histories = [draw.sample(news, row % 5) for row in range(60)]
    lines = [
        f"{row + 1}\tU{row % 9}\t11/{9 + row % 6}/2019 {row % 12 + 1}:05:58 {'AP'[row % 2]}M\t{' '.join(history)}\t"
        + " ".join(f"{each}-{int(not place)}" for place, each in enumerate(draw.sample(news, 3)))
        for row, history in enumerate(histories)
    ]
    path = write(tmp_path / "behaviors.tsv", "\n".join(lines))
    features, _ = dataset(path, "--columns impression_id,user_id,time,history,impressions")
    assert tokens(tmp_path, "history") == {each for history in histories for each in history}
    assert features["history"].row_lengths().numpy().tolist() == list(map(len, histories))
    assert set(features["impressions"].row_lengths().numpy()) == {3} and "time_hour" in features


def test_h_and_m(tmp_path, dataset):
    draw = Random(0)
    articles = [f"0{draw.randrange(10**8, 10**9)}" for _ in range(12)]
    customers = [draw.randbytes(32).hex() for _ in range(8)]
    lines = [
        f"2018-09-{1 + row // 4:02},{customers[row // 2 % 8]},{articles[row % 12]},{draw.random() / 20},{row % 2 + 1}"
        for row in range(96)
    ]
    header = "t_dat,customer_id,article_id,price,sales_channel_id"
    features, _ = dataset(write(tmp_path / "transactions_train.csv", "\n".join([header, *lines])))
    assert tokens(tmp_path, "article_id") == set(articles)
    assert features["history"].to_list()[16] == [each.encode() for each in articles[:2]]
    assert chains(dataset.plan)["price"] == ["z_score"]


def test_amazon_reviews(tmp_path, dataset):
    draw, books = Random(0), ["0439886341", "0511189877", "0528881469", "059400232X", "B00002EQCW", "0594451647"]
    reviews = [
        {
            "reviewerID": f"A{row % 6}XK9",
            "asin": draw.choice(books),
            "reviewerName": PEOPLE[row % 6],
            "verified": draw.random() < 0.5,
            "vote": "1,204" if row == 7 else str(draw.randrange(2, 40)),
            "style": {"Format:": draw.choice([" Hardcover", " Kindle Edition"])},
            "reviewText": f"Well, it lasted {row} days. Would buy again!",
            "overall": float(draw.randrange(1, 6)),
            "unixReviewTime": 1_252_800_000 + 86_400 * (row % 17),
            "reviewTime": f"09 {13 + row % 17}, 2009",
        }
        for row in range(80)
    ]
    path = write(tmp_path / "reviews.json", "\n".join(map(json.dumps, reviews)))
    features, labels = dataset(path, "--label overall --positive 4 --positive 5")
    request = {name: [str(value)] for name, value in reviews[7].items()} | {"style.Format:": ["a"], "history": [[]]}
    assert (
        features["vote"].argmax() == 7 and recprep.transformer(tmp_path / "out")(request)["vote"] == features["vote"][7]
    )
    assert labels["overall"].ravel().tolist() == [each["overall"] >= 4 for each in reviews]
    assert tokens(tmp_path, "asin") == set(books)
    assert dataset.plan.config.preprocess.drop_features == ["reviewText", "unixReviewTime", "reviewTime"]
    assert not any(b"Schmidt" in path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())


def test_amazon_metadata_is_converted_as_the_error_says(tmp_path, dataset, printed):
    items = [{"asin": f"B00{n}", "title": "Kid's mug", "price": 8.5 + n, "categories": [["a", "b"]]} for n in range(3)]
    with pytest.raises(DataError, match="Python dicts") as refusal:
        printed(path := write(tmp_path / "OLD", "".join(f"{item}\n" for item in items)))
    with pytest.raises(DataError, match="line 1: the lines are Python dicts"):
        run({"inputs": str(path), "input_fields": [{"input_name": "asin"}]}, tmp_path / "refused")
    command = re.search("`python (.*)`", str(refusal.value))[1]
    subprocess.run(f"{sys.executable} {command}", shell=True, cwd=tmp_path, check=True)
    assert len(dataset(tmp_path / "NEW")[0]["price"]) == 3 and tokens(tmp_path, "title") == {"Kid's mug"}


def test_diginetica(tmp_path, dataset, printed):
    lines = [
        f"{session};{'NA' if session % 4 else 7};{item};{offset + 1013 * session};2016-05-{10 + session}"
        for session in range(1, 9)
        for item, offset in ((30, 900_000), (10, 5000), (20, 260_000))
    ]
    path = write(tmp_path / "train-item-views.csv", "\n".join(["sessionId;userId;itemId;timeframe;eventdate", *lines]))
    assert "joins:" not in printed(path)[0]
    assert re.search("sessionId mostly share one instant of eventdate.*--as NAME=time", printed.warnings)
    history = [{"by": "sessionId", "aggregates": {"history": {"op": "last", "of": "itemId", "length": 9}}}]
    with pytest.raises(DataError, match="all the rows of a key share one instant"):
        run(yaml.safe_load(printed(path)[0]) | {"joins": history}, tmp_path / "refused")
    features, _ = dataset(path, "--as timeframe=time")
    assert features["history"].to_list() == [[10, 20], [], [10]] * 8


def test_book_crossing(tmp_path, dataset, printed):
    draw = Random(0)
    places = ["nyc, new york, usa", "porto, v.n.gaia, portugal", "moscow, russia", "köln, nrw, germany"]
    rows = [
        [
            row % 11,
            f"0{19515344 + row % 13}{'8X'[row % 13 == 0]}",
            f'The \\"Café\\" &amp; {row % 13}',
            PEOPLE[row % 6],
            1990 + row % 13,
            draw.choice(places),
            draw.choice(["NULL", 18, 35, 61]),
            draw.randrange(11),
        ]
        for row in range(90)
    ]
    rows[40][4], rows[70][4] = "DK Publishing Inc", "Gallimard 2"
    header = ["User-ID", "ISBN", "Book-Title", "Book-Author", "Year-Of-Publication", "Location", "Age", "Book-Rating"]
    text = "".join(
        ";".join(cell if cell == "NULL" else f'"{cell}"' for cell in row) + "\r\n" for row in [header, *rows]
    )
    path, flags = write(tmp_path / "BX.csv", text.encode("latin-1")), "--label Book-Rating --encoding latin-1"
    with pytest.raises(ConfigError, match=r"(?s)--as Year-Of-Publication=number.*--as Book-Author=personal"):
        printed(path, *flags.split())
    features, labels = dataset(path, f"{flags} --as Year-Of-Publication=number --as Book-Author=id")
    assert labels["Book-Rating"].ravel().tolist() == [row[-1] for row in rows]
    assert features["Year-Of-Publication"][[40, 70], 0].tolist() == [0, 0]
    assert tokens(tmp_path, "ISBN") == {row[1] for row in rows}
    assert tokens(tmp_path, "Location") == set(places)
    assert 'The "Café" &amp; 1' in tokens(tmp_path, "Book-Title")
