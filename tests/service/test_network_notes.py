"""What a runner service tells its caller about the network, and what it keeps to itself."""

from tests.support.hosts import SHELL


def test_a_failed_step_is_told_the_host_that_it_lacked(service):
    done = service.run("team/shell", "--", "getent ahostsv4 api.invalid")
    assert 'hosts = ["api.invalid"]' in done.err


def test_a_name_made_of_a_secret_is_not_repeated(service):
    script = '#!/bin/sh\ngetent ahostsv4 "${DEPLOY_TOKEN%/*}.invalid"\n'
    service.approve(
        "team/looks-up", {"run.sh": script, "step.toml": '[needs]\nenv = ["DEPLOY_TOKEN"]'}
    )
    done = service.run("team/looks-up", "--json")
    assert (done.json["exit_code"], done.json["lacked"]) == (2, None)


def test_the_proxys_password_is_masked(service):
    service.approve("team/online/proxied", SHELL | {"step.toml": "[sandbox]\nnetwork = true"})
    with service.another(env={"https_proxy": "http://ada:hunter2-long@localhost:9"}) as other:
        assert other.run("team/online/proxied", "--", 'echo "$https_proxy"').out == "***\n"
