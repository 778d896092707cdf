import json

import numpy as np

from tests import support
from tests.pipelines.serving.server import Server
from tests.test_docs import blocks, config, execute


def test_the_examples_and_the_curl_request(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    columns = {"user": ["u1"] * 3, "history": [["i1", "i2"]] * 3, "item": ["i7", "i2", "i5"], "price": [9.5, 3, 12]}
    job = support.table_config(tmp_path / "in", columns, preprocess={"features": {"item": "vocabulary"}})
    support.run(job | config("serving"), "out")
    names, stored = execute("docs/serving.md", {}, slice(2)), support.read_all("out")[0]
    for name in ("user", "item", "price"):
        support.assert_same_bits(names["features"][name], stored[name])
    support.assert_serves(execute("docs/serving.md", names, slice(2, None))["features"], stored)

    request = blocks("docs/serving.md", "sh")[0].split("'")[1]
    assert json.loads(request)["signature_name"] == "rank"
    expected = names["model"]({"item": stored["item"]})["clicked"]
    np.testing.assert_allclose(Server(names["version"]).rest(request)["clicked"], expected, 1e-6)
