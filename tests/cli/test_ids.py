import handoffs as hf


@hf.effect(approval=True, key=lambda order: order)
async def pay(order: str) -> str:
    return hf.current().effect_id


@hf.flow
async def checkout(order: str) -> str:
    return await pay(order)


async def paid():
    """The request that was approved, and the reference that the destination got."""
    async with hf.Runtime() as runtime:
        await runtime.outcome(await runtime.start(checkout, "A-1", id="a"))
        (item,) = await runtime.inbox()
        await runtime.approve(item.id, by="kim")
        return item, (await runtime.outcome("a")).value


async def test_a_reference_at_the_destination_leads_back_to_its_write(cli):
    item, reference = await paid()
    assert cli.json("why", reference)["id"] == f"a/{item.step}"
    assert cli.json("show", item.id)["run"] == "a"
    cli("prune", "--older-than", "0s")
    assert "pruned" in cli.refused("show", reference)


async def test_approving_a_run_names_its_request_and_decides_nothing(cli):
    async with hf.Runtime() as runtime:
        await runtime.outcome(await runtime.start(checkout, "A-1", id="a"))
        (item,) = await runtime.inbox()
        assert f"{item.id}  pay" in cli.refused("approve", "a")
        assert await runtime.inbox() == [item]


async def test_approving_what_was_sent_says_so(cli):
    item, _ = await paid()
    said = cli("approve", item.id).out
    assert "approved by kim, and has already been sent" in said and "resume" not in said
