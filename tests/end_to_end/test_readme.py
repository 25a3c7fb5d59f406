from tests.support.guide import code_blocks, follow
from tests.support.samples import ROOT
from tests.support.servers import free_port

README = ROOT / "README.md"


def test_the_quick_start_leads_to_a_delivered_webhook(tmp_path):
    (start,) = (text for language, text in code_blocks(README.read_text()) if language == "console")
    # The starter's ports may be taken, so they are changed the moment that it is written.
    move = "sed -i 's/:80[8]0/:8080/; s/:80[8]1/:8081/' forebay.toml"
    page = tmp_path / "README.md"
    page.write_text(f"```console\n{start.replace('forebay init', f'forebay init && {move}')}```")
    follow(page, tmp_path, {"8081": free_port()})


def test_make_run_serves_the_project_that_init_writes():
    for name in ("forebay.toml", "pool_config.toml"):
        assert (ROOT / name).read_text() == (ROOT / "operations/starter" / name).read_text()
