"""The manual against the product."""

import json
import pathlib
import re
import runpy

import pytest
import yaml

import recprep
from recprep import demo_data
from recprep.schemas.config import Config
from tests.support import run

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def test_the_config_reference_is_what_the_models_give():
    generator = runpy.run_path(str(ROOT / "docs" / "make_config_reference.py"))
    assert generator["PAGE"].read_text() == generator["page"](), "run docs/make_config_reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_configs_are_valid(page):
    prose = re.sub(r"`+[^`]*`+", "", page.read_text())
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
    for block in blocks(page, "yaml"):
        config = yaml.safe_load(block)
        if not config.keys() & {"explicit_date_inputs", "explicit_datetime_inputs", "time_windows"}:
            config.setdefault("inputs", "data")
        if "seg_dense_schema" not in config:
            config.setdefault("input_fields", [{"input_name": "x"}])
        Config.parse(config)


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demo_data.write(str(tmp_path))
    assert run(yaml.safe_load(blocks("docs/steps.md", "yaml")[0]), "recap").rows.read == demo_data.ROWS

    rows = [{"clicked": n % 2, "price": n, "user": f"u{n}", "item": f"i{n % 7}", "history": ["i1"]} for n in range(99)]
    pathlib.Path("clicks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    pathlib.Path("features.py").write_text(blocks("docs/features.md", "python")[0])
    config = yaml.safe_load(blocks("docs/features.md", "yaml")[0])
    config["preprocess"]["preprocessing_fn"] = "features.py:preprocess"
    run(config, "out")

    names = {}
    for page in ("README.md", "docs/steps.md", "docs/serving.md"):
        for block in blocks(page, "python"):
            exec(block, names)
    assert names["features"]["no_price"].numpy().tolist() == [[False], [True]]
    assert recprep.manifest("from-beam").rows.written == 2
