"""The example graph runs as its README and the reference say."""

from tests.support.manual import code_blocks
from tests.support.stub_provider import Say


def test_the_quick_start_writes_the_notes_and_records_them(approver_terminal, provider):
    ((_, commands),) = code_blocks("examples/release-notes/README.md")
    folder, summary = approver_terminal.folder, "Invoices can be exported as CSV."
    provider.script(Say(f'{{"summary": "{summary}"}}'))
    models = folder / "examples/release-notes/models.toml"
    models.write_text(models.read_text().replace("http://127.0.0.1:8080", provider.url))
    assert provider.url in models.read_text()

    approver_terminal.run(commands)
    assert summary in (folder / "release-1.4.0.md").read_text()
    assert "1.4.0" in (folder / "results.md").read_text()
