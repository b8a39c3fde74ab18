"""Which of a workflow's defaults a caller is shown."""

import kortecx


def test_default_that_may_be_a_credential_is_not_listed(monkeypatch):
    monkeypatch.setenv("ERP_LOGIN", "from the environment")

    @kortecx.workflow
    def sync(
        api_key: str = "plainword",
        database: str = "postgresql://app:hunter22@db/app",
        login: str = "from the environment",
        options: tuple = ({"password": "plainword"},),
        model: str = "claude-sonnet-4-5",
        max_tokens: int = 5,
    ): ...

    with kortecx.open(":memory:", app=[sync]) as store:
        [listed] = kortecx.KxClient(store).workflows.list().workflows
    assert [p.default for p in listed.parameters] == [*[None] * 4, "claude-sonnet-4-5", 5]
    assert not any(p.required for p in listed.parameters)
