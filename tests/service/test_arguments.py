"""The service holds a caller to a step's declared arguments."""

STEP = '[entry.default]\nscript = "a.sh"\narguments = [{ name = "file", type = "path" }]\n'


def test_a_path_is_one_in_the_steps_own_folder(service):
    service.approve("team/cat", {"a.sh": 'cat "$1"\n', "step.toml": STEP})
    request = {"ref": "team/cat", "files": {"a.txt": "sent"}}
    assert service.post(request | {"args": ["a.txt"]}).json()["stdout"] == "sent"
    answer = service.post(request | {"args": ["../a.txt"]}).json()
    assert (answer["code"], answer["receipt"]["outcome"]) == ("bad_arguments", "refused")
