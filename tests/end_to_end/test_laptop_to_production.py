from tests.support.guide import follow
from tests.support.samples import ROOT


def test_a_project_goes_from_a_laptop_through_ci_to_production(tmp_path):
    follow(ROOT / "docs" / "laptop-to-production.md", tmp_path)
