import json
import re

from dashboards import FOLDER, rendered


def test_the_committed_json_is_current():
    committed = {path: path.read_text() for path in FOLDER.iterdir()}
    assert committed == rendered(), "run: python -m dashboards"


def test_dashboards_can_be_provisioned_and_use_only_variables_they_define():
    for text in rendered().values():
        dashboard = json.loads(text)
        assert dashboard["id"] is None
        assert {panel["datasource"]["uid"] for panel in dashboard["panels"]} == {"${datasource}"}
        defined = {variable["name"] for variable in dashboard["templating"]["list"]}
        assert set(re.findall(r"\$\{?([a-z]\w*)", text)) == defined
