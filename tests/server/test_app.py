"""The explicit lists of routers and tables leave nothing out."""

import importlib.util
import pkgutil

import pytest
from fastapi import APIRouter
from sqlalchemy import Table

from registry import server
from registry.server.app import API_ROUTERS, PAGE_ROUTERS
from registry.server.db.migrations import TABLE_MODULES


@pytest.fixture(scope="module")
def definitions():
    """Every module-level value of the server package, by its dotted name."""
    modules = pkgutil.walk_packages(server.__path__, "registry.server.")
    if not importlib.util.find_spec("fastembed"):  # It has no build for the newest Python.
        modules = (module for module in modules if not module.name.endswith(".vectors"))
    return {
        f"{module.name.removeprefix('registry.server.')}.{name}": value
        for module in modules
        for name, value in vars(importlib.import_module(module.name)).items()
    }


def test_every_router_is_listed_once(definitions):
    listed = [id(router) for router in (*API_ROUTERS, *PAGE_ROUTERS)]
    routers = {name: each for name, each in definitions.items() if isinstance(each, APIRouter)}
    assert routers
    assert [name for name, router in routers.items() if listed.count(id(router)) != 1] == []


def test_every_table_is_in_a_listed_module(definitions):
    tables = {name: each.name for name, each in definitions.items() if isinstance(each, Table)}
    listed = {table for name, table in tables.items() if name.rpartition(".")[0] in TABLE_MODULES}
    assert "log_entries" in listed
    assert set(tables.values()) == listed
