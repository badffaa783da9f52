import importlib
import sys
import time
from datetime import date, datetime
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from support.stepping import step

from trialkit.errors import UsageError
from trialkit.tracing.clock import now
from trialkit.tracing.isolation import isolated
from trialkit.tracing.spans import span

FILES = {
    "__init__": "",
    "weather": "def fetch(): return 'real'\nclass Client:\n    def get(self): return 'real'",
    "early": "from shop.weather import fetch\nimport shop.weather as service",
    "late": "from shop.weather import fetch",
    "payments": "loaded = 'real'",
    "checkout": "from shop import payments",
}


@pytest.fixture
def shop(tmp_path, monkeypatch):
    (tmp_path / "shop").mkdir()
    for name, text in FILES.items():
        (tmp_path / "shop" / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda name: importlib.import_module(f"shop.{name}")
    for name in [name for name in sys.modules if name.partition(".")[0] == "shop"]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("clock", "local"),
    [
        ("2020-02-03T04:05", "2020-02-03 04:05:00"),
        ("2020-02-03T04:05+01:00", "2020-02-03 03:05:00"),
        (date(2020, 2, 3), "2020-02-03 00:00:00"),
        (datetime(2020, 2, 3, 4, 5, tzinfo=ZoneInfo("Asia/Tokyo")), "2020-02-03 04:05:00"),
    ],
)
def test_the_app_sees_a_frozen_clock_and_we_see_the_real_one(clock, local):
    before = time.time()
    with step() as running, isolated(clock, {}), span("nap"):
        time.sleep(0.01)
        assert str(datetime.now()) == local
        assert now() > before
    assert running.spans[1].start >= before - 0.001 and running.spans[1].duration >= 0.01
    assert time.time() > before


def test_an_attribute_is_replaced_wherever_it_was_imported_and_put_back(shop):
    early = shop("early")
    with isolated(None, {"shop.weather.fetch": lambda: "fake", "shop.weather.Client.get": lambda self: "fake"}):
        assert {early.fetch(), shop("late").fetch(), early.service.Client().get()} == {"fake"}
    assert {early.fetch(), shop("late").fetch(), early.service.Client().get()} == {"real"}


def test_a_loaded_module(shop):
    early, fake = shop("early"), SimpleNamespace(fetch=lambda: "fake")
    with isolated(None, {"shop.weather": fake}):
        assert early.service is shop("weather") is fake
        assert {early.fetch(), shop("late").fetch()} == {"fake"}
    assert {early.service.fetch(), early.fetch(), shop("late").fetch()} == {"real"}


def test_a_module_that_is_not_loaded_stays_unloaded(shop):
    with isolated(None, {"shop.payments": SimpleNamespace(loaded="fake")}):
        assert shop("checkout").payments.loaded == "fake"
    assert "shop.payments" not in sys.modules
    assert shop("checkout").payments.loaded == "real"


@pytest.mark.parametrize(
    ("clock", "name", "message"),
    [
        ("yesterday", "shop.weather.Client", "ISO text"),
        (None, "shop.weather.fecth", 'Did you mean "fetch"'),
        (None, "shpo.weather", "No module named 'shpo'"),
        (None, "shpo", "no such module"),
    ],
)
def test_mistakes_leave_nothing_replaced(shop, clock, name, message):
    with pytest.raises(UsageError, match=message), isolated(clock, {"shop.weather.fetch": None, name: None}):
        pass
    assert shop("weather").fetch() == "real"
