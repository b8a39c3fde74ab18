"""How parameters reach the server."""

from kortecx.storage import open_backend


def test_a_list_of_large_numbers_may_follow_one_of_small_numbers(postgres_location):
    sql = "SELECT n FROM (VALUES (1), (40000), (5000000000)) AS given (n) WHERE n IN (*)"

    def ask(tx):
        return [tx.query_in(sql, [number]) for number in (1, 40_000, 5_000_000_000)]

    with open_backend(postgres_location) as backend:
        assert backend.db.read(ask) == [[(1,)], [(40_000,)], [(5_000_000_000,)]]
