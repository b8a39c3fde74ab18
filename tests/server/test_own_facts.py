"""A gateway on a host's own log, facts and projections."""

import kortecx
from kortecx.storage import upkeep
from tests.support import own
from tests.support.gateway import serving
from tests.support.own import ListLog, Saved, recorded


def test_a_gateway_on_a_log_answers_for_the_projections_of_its_app():
    with kortecx.open(ListLog(), app=own) as store, serving(store) as url:
        recorded(store, Saved("tide", "noon"))
        with kortecx.KxClient(url) as kx:
            assert [each.name for each in kx.projections.list().projections] == [
                "memory",
                "telemetry",
            ]
            assert kx.projections.get("memory").state == {"tide": "noon"}


def test_a_tail_that_joins_after_an_erasure_is_not_given_the_fields_that_others_were(served, url):
    with kortecx.KxClient(url) as kx:
        following = kx.events.tail(kinds=["test.saved", "erased"])
        recorded(served, Saved("warm"))
        next(following)
        before = served.journal.head()
        run_id = recorded(served, Saved("pin", "7391-quartz"))
        assert next(following).data["fields"] == {"key": "pin", "text": "7391-quartz"}
        upkeep.erase(served.backend, run_id=run_id)
        assert next(following).kind == "erased"
        assert next(kx.events.tail(since=before, kinds=["test.saved"])).data["fields"] is None
