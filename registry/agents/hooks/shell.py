"""Which skills a shell command involves.

No parser can say what a command will run, and a needless match costs only a verification. So this
looks at every word, however deeply it is quoted, and not at the grammar.
"""

import os

from registry.agents.hooks.folders import lineage, skill_holding

_SCRIPT_SUFFIXES = (".py", ".sh", ".bash", ".zsh", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl")
_SEPARATORS = ";&|\n"
_UNQUOTE = str.maketrans("", "", "\"'\\")
_TO_SPACES = str.maketrans(dict.fromkeys(";&|()<>`=:,", " "))
#: Programs that neither run a skill nor load its text, and so can repair one.
_HARMLESS = {"cd", "diff", "echo", "ls", "mkdir", "mv", "pwd", "rm", "stat", "true"}
_HARMLESS_GIT = {
    *("add", "checkout", "clean", "commit", "diff", "log", "mv", "pull", "reset", "restore"),
    *("rm", "show", "stash", "status", "switch"),
}
#: Programs that do not run what is piped into them.
_FILTERS = {"cat", "grep", "head", "jq", "sort", "tail", "wc"}
#: A here-document can be long. After this many look-ups, only words with `skills` are tried.
_MAX_LOOKUPS = 200


def skills_involved(command: str, cwd: str, known: list[str]) -> list[str]:
    """Return the skills that the command names, names a script of, or runs in."""
    commands = _simple_commands(command.replace("\\\n", ""))
    if not any(opening in command for opening in ("$(", "`", "<(", ">(", "<<", "$'")):
        commands = _without_repairs(commands)
    if all(words[0] == "cd" for words in commands):
        return []
    whole = [word for words in commands for word in words]
    pieces = " ".join(whole).translate(_UNQUOTE).translate(_TO_SPACES).split()
    folders = _working_folders(cwd, whole) | _working_folders(cwd, pieces)
    words = list(dict.fromkeys([*whole, *pieces]))
    words[_MAX_LOOKUPS:] = [word for word in words[_MAX_LOOKUPS:] if "skills" in word]
    paths = {_resolve(folder, word) for folder in folders for word in words} | folders
    scripts = [word for word in words if word.endswith(_SCRIPT_SUFFIXES) or "scripts/" in word]
    elsewhere = [
        word
        for word in scripts
        if not any(os.path.exists(_resolve(folder, word)) for folder in folders)
    ]
    found = [*_holding(paths, known), *_named(pieces, known), *_with_script(elsewhere, known)]
    return list(dict.fromkeys(found))


def _simple_commands(text: str) -> list[list[str]]:
    """Split at unquoted separators, and then into words, leaving comments out."""
    commands: list[list[str]] = [[]]
    word, quote, is_escaped, previous = "", "", False, ""
    for character in text + "\n":
        if quote == "#" and character != "\n":
            continue
        quote = "" if quote == "#" else quote
        if is_escaped:
            word, is_escaped = word + character, False
        elif character == "#" and not quote and previous in " \t;&|\n" and not word:
            quote = "#"
        elif character == "\\" and quote != "'":
            is_escaped = True
        elif character == quote or (not quote and character in "\"'"):
            quote = "" if quote else character
        elif quote or character not in " \t;&|\n" or previous + character == ">&":
            word += character
        else:
            commands[-1] += [word] if word else []
            commands += [[]] if character in _SEPARATORS else []
            word = ""
        previous = character
    return [words for words in [*commands, [word] if word else []] if words]


def _without_repairs(commands: list[list[str]]) -> list[list[str]]:
    """Drop the commands that need no verification, so that an agent can repair a blocked skill.

    Those are `registry`, which verifies for itself, and harmless programs, unless their output may
    be piped into a program that runs it.
    """
    rest = [words for words in commands if not _is_registry(words)]
    if all(_is_harmless(words) or words[0] in _FILTERS for words in rest):
        return [words for words in rest if words[0] == "cd" or not _is_harmless(words)]
    return rest


def _is_registry(words: list[str]) -> bool:
    while words[1:] and words[0].startswith("REGISTRY_"):
        words = words[1:]
    is_launched = words[:2] in (["uv", "run"], ["python", "-m"], ["python3", "-m"])
    program = words[2] if is_launched and words[2:] else words[0]
    return program == "registry" or (program.endswith("/bin/registry") and "skills" not in program)


def _is_harmless(words: list[str]) -> bool:
    if words[0] == "git":
        return next(iter(words[3:] if words[1:2] == ["-C"] else words[1:]), "") in _HARMLESS_GIT
    return words[0] in _HARMLESS


def _working_folders(cwd: str, words: list[str]) -> set[str]:
    folders = [cwd]
    for word, following in zip(["", *words], words, strict=False):
        if word in ("cd", "pushd", "-C", "--directory") and len(folders) < 10:
            folders.append(_resolve(folders[-1], following))
    return set(folders)


def _resolve(folder: str, word: str) -> str:
    word = os.path.expanduser(os.path.expandvars(word.replace("\0", "")))
    return os.path.normpath(os.path.join(folder, word))


def _holding(paths: set[str], known: list[str]) -> list[str]:
    """Return the skills that hold these paths. A path or a skill may be reached through a link."""
    existing = {os.path.realpath(path) for path in paths if os.path.exists(path)}
    parents = {os.path.dirname(skill) for skill in known}
    real_parents = {each: os.path.realpath(each) for each in parents}
    above = {each for path in paths | existing for each in lineage(path)}
    found = []
    for skill in known:
        parent, _, name = skill.rpartition("/")
        real = (
            os.path.realpath(skill)
            if os.path.islink(skill)
            else f"{real_parents[parent or '/']}/{name}"
        )
        found += [skill] if skill in above or real in above else []
    return found + sorted(filter(None, map(skill_holding, paths | existing)))


def _named(words: list[str], known: list[str]) -> list[str]:
    """Return the skills named in a path, after `-m`, or by any word if the command has "skill"."""
    text = " ".join(words).lower()
    if any(f"skills/{opening}" in text for opening in "*?[{$"):
        return known
    names = set(text.split()) if "skill" in text else set()
    for previous, word in zip(["", *text.split()], text.split(), strict=False):
        if previous == "-m" or "/" in word:
            names.update(word.split("." if previous == "-m" else "/"))
    patterns = [name for name in names if "*" in name or "?" in name] if "skills/" in text else []
    starts = tuple(filter(None, (each.replace("?", "*").partition("*")[0] for each in patterns)))
    return [
        skill
        for skill in known
        if (name := os.path.basename(skill).lower()) in names or name.startswith(starts)
    ]


def _with_script(words: list[str], known: list[str]) -> list[str]:
    """Return the skills with a script of this name, for a path such as `$SKILL/scripts/x.py`."""
    scripts = [word.split("/") for word in words if not word.endswith("/")]
    places = {"/".join(parts[-count:]) for parts in scripts for count in (1, 2, 3)}
    places |= {f"scripts/{parts[-1]}" for parts in scripts}
    places = {place for place in places if ".." not in place}
    return [
        skill for skill in known if any(os.access(f"{skill}/{each}", os.F_OK) for each in places)
    ]
