from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from kortecx.errors import InvalidInput, TooLarge
from kortecx.storage import open_backend
from kortecx.storage.sidecars import feedback
from tests.support.written import Written, meanwhile


def test_rating_again_overwrites_and_writes_no_fact(backend):
    run = Written(backend).step("answer")
    head = backend.journal.head()
    ratings = feedback(backend)
    ratings.submit("m1", "up", submitted_by="ann", run_id=run.id, comment="fine")
    ratings.submit("m2", "up", submitted_by="ann")

    latest = ratings.submit("m1", "down", submitted_by="ann", run_id=run.id)

    assert (latest.rating, latest.comment, latest.submitted_by) == ("down", "", "ann")
    assert [row.message_id for row in ratings.list().rows] == ["m1", "m2"]
    assert ratings.list(run_id=run.id).rows == [latest]
    assert backend.journal.head() == head


def test_each_submitter_keeps_a_rating_of_their_own(backend):
    ratings = feedback(backend)
    first = ratings.submit("m1", "up", submitted_by="ann", comment="fine")
    second = ratings.submit("m1", "down", submitted_by="bob")

    assert ratings.list().rows == [second, first]


def test_a_message_id_that_is_a_run_id_is_filed_under_that_run(backend):
    run = Written(backend)

    assert feedback(backend).submit(run.id, "up", submitted_by="ann").instance_id == run.id


def test_a_comment_comes_back_as_it_was_written(backend):
    comment = "'); DROP TABLE ?; -- \0 \udc00 \\u0000 é\r\n"

    feedback(backend).submit("a\\b?", "down", submitted_by="ann", comment=comment)

    [row] = feedback(backend).list().rows
    assert (row.message_id, row.comment) == ("a\\b?", comment)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"rating": "sideways"}, InvalidInput, '"up" or "down"'),
        ({"message_id": ""}, InvalidInput, "A message id"),
        ({"run_id": "abc"}, InvalidInput, "32 lowercase hex"),
        ({"comment": None}, InvalidInput, "must be text"),
        ({"comment": "x" * 64_001}, TooLarge, "shorten it to 64,000"),
    ],
)
def test_bad_feedback_is_refused_and_nothing_is_kept(on_disk, change, error, message):
    with pytest.raises(error, match=message):
        feedback(on_disk).submit(
            **{"message_id": "m", "rating": "up", "submitted_by": "a"} | change
        )

    assert feedback(on_disk).list().rows == []


def test_paging_visits_each_rating_once_while_others_arrive(backend):
    ratings, numbers = feedback(backend), count()

    def rate():
        ratings.submit(str(next(numbers)), "up", submitted_by="ann")

    for _ in range(20):
        rate()
    with meanwhile(rate) as one_more:
        pages = [ratings.list(limit=6)]
        while pages[-1].has_more:
            one_more()
            pages.append(ratings.list(limit=6, before_seq=pages[-1].rows[-1].seq))

    seen = [int(row.message_id) for page in pages for row in page.rows]
    assert seen == list(range(seen[0], -1, -1))
    assert len(seen) > 20


def test_first_ratings_from_several_handles_at_once_are_all_kept(location):
    def rate(number):
        with open_backend(location) as own:
            feedback(own).submit(f"m{number}", "up", submitted_by="ann")

    with open_backend(location) as backend, ThreadPoolExecutor(4) as pool:
        list(pool.map(rate, range(8)))
        assert len({row.seq for row in feedback(backend).list().rows}) == 8
