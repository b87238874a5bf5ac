"""The names of files and folders from which a user's own tools run code without asking."""

REPOSITORIES = frozenset({".git", "git~1", ".hg", "hg~1", ".jj", ".sl", ".svn"})
#: A shell reads these only from the home, or from ZDOTDIR.
SHELL_STARTUP = (".profile", ".bashrc", ".bash_profile", ".zshenv", ".zprofile", ".zshrc")
RUN_UNASKED = frozenset(
    {
        *(".githooks", ".husky", ".pre-commit-config.yaml", ".gitconfig", ".envrc", ".direnv"),
        *(".claude", ".claude.json", ".mcp.json", ".codex", ".gemini", ".agents", ".cursor", ".pi"),
        *(".vscode", ".idea", ".config", ".ssh", "registry.lock"),
        *SHELL_STARTUP,
    }
)
#: Git knows its own folder by what it holds, whatever its name.
GIT_FOLDER_CONTENTS = (frozenset({"HEAD", "objects", "refs"}), frozenset({"HEAD", "commondir"}))
