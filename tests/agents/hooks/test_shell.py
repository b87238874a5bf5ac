"""Which skills a shell command involves."""

import pytest

from registry.agents.hooks import folders
from registry.agents.hooks.shell import skills_involved
from tests.support.skill_trees import skill_doc, write_files

PDF = ".claude/skills/pdf"


@pytest.fixture
def involved(tmp_path):
    files = {f"{PDF}/{name}": "" for name in ("scripts/fill.py", "scripts/merge", "tool.sh")}
    files |= {f"{PDF}/SKILL.md": skill_doc("pdf"), ".claude/skills/other/SKILL.md": ""}
    write_files(tmp_path, files | {"src/tool.sh": "", "link": tmp_path / PDF / "scripts"})

    def names(command, cwd=""):
        known = folders.skill_folders("claude-code", [str(tmp_path)])
        found = skills_involved(command.replace("ROOT", str(tmp_path)), str(tmp_path / cwd), known)
        return [each.rpartition("/")[2] for each in found]

    return names


@pytest.mark.parametrize(
    "command",
    [
        f"python {PDF}/scripts/fill.py a.pdf",
        f"ROOT/{PDF}/tool.sh",
        f"cd {PDF} && python scripts/fill.py",
        "cd .claude && cd skills; cd pdf\nmake",
        f"(cd '{PDF}/scripts'; ./merge)",
        f"cat a | python {PDF}/scripts/fill.py | jq .",
        f"cat {PDF}/tool.sh | sh",
        f"echo {PDF}/tool.sh | xargs sh",
        f"bash -c \"cd {PDF} && sh -c 'make all'\"",
        f"uv run --directory {PDF} main",
        f"uv run {PDF}/scripts/fill.py",
        f"PYTHONPATH={PDF} python -m scripts.fill",
        "PYTHONPATH=.claude/skills python -m pdf.scripts.fill",
        "python {baseDir}/scripts/fill.py",
        '"$SKILL_DIR"/scripts/merge',
        "python fill.py",
        "link/merge",
        "sh .claude/skills/p?f/t*",
        f"echo $({PDF}/tool.sh)",
        f"registry status; {PDF}/tool.sh",
        f"echo one # it's\n{PDF}/tool.sh # isn't",
        f"cat <<EOF\necho it's\nEOF\n{PDF}/tool.sh 'x",
        "sh .claude/skills/\\\npdf/tool.sh",
        f"cat {PDF}/SKILL.md",
    ],
)
def test_a_command_that_may_use_a_skill_involves_it_and_no_other(involved, command):
    assert involved(command) == ["pdf"]


@pytest.mark.parametrize(
    "command",
    [
        "ls -la",
        "pytest -q && git push",
        "pandoc report.md -t pdf -o report.pdf",
        "cd src && ./tool.sh",
        f"registry install team/pdf@approved --to {PDF} --force",
        f"REGISTRY_HOME=x uv run registry install team/pdf --to {PDF} 2>&1 | tail -1",
        f".venv/bin/registry verify team/pdf {PDF}",
        f"git diff {PDF} | head; git restore {PDF}",
        f"ls {PDF} && rm -r {PDF}",
        f"cd {PDF}",
    ],
)
def test_other_commands_and_repairs_involve_none(involved, command):
    assert involved(command) == []


def test_a_command_in_a_skills_folder_involves_it_but_can_leave(involved):
    assert involved("make", f"{PDF}/scripts") == involved("make", "link") == ["pdf"]
    assert involved("cd ROOT && registry install team/pdf --to x", PDF) == []


def test_a_skill_of_another_project_is_known_by_its_path(involved, tmp_path):
    write_files(tmp_path, {"web/.agents/skills/deep/go.sh": ""})
    assert involved("sh web/.agents/skills/deep/go.sh") == ["deep"]
