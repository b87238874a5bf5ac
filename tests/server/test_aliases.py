"""One alias for two digests is refused at publish, since no runner could start the step."""

import pytest

from registry.errors import InputError
from tests.support.projects import needs
from tests.support.registries import reasons


def test_one_alias_names_one_digest_at_any_depth(registry):
    def publish(name, text="", **steps):
        files = {"s.sh": f"# {name} {text}\n", "step.toml": needs(**steps)}
        return f"{name}@{registry.publish(name, files)}"

    old, new = publish("lib", "old"), publish("lib", "new")
    deep = publish("deep", middle=publish("middle", my_lib=old))
    for steps in ({"My-Lib": new}, {"other": publish("other", my_lib=new)}):
        with pytest.raises(InputError) as raised:
            publish("top", deep=deep, **steps)
        assert raised.value.code == "bad_step"
        assert all(each in raised.value.message for each in (old, new))
        assert reasons(registry, "top")[0] == "unknown"
    publish("top", deep=deep, my_lib=old, newer=new, later=f"later@sha256:{'0' * 64}")
    assert reasons(registry, "top")[0] == "not_approved"
