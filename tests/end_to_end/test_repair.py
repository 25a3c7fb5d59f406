from tests.support.guide import follow
from tests.support.samples import ROOT
from tests.support.servers import program


def test_the_repair_page_does_what_it_says(tmp_path):
    program("sqlite3", "sqlite3")
    follow(ROOT / "docs" / "repair.md", tmp_path)
