def test_gates_names_the_holders_and_show_has_notes_and_messages(cli):
    cli.write("""
        @hf.source(gate=hf.Gate("metrics", capacity=5), weight=2)
        async def scrape() -> int:
            print("inside", file=__import__("sys").stderr, flush=True)
            await until_file("go")
            return 1

        @hf.worker(tools=[scrape], cache=True)
        async def watcher() -> int:
            hf.report(confidence=0.5)
            return await scrape()

        @hf.flow
        async def twice():
            return [await watcher(), await watcher()]
    """)
    assert cli.json("gates") == []
    running = cli.start("run", "flows.py", "--id", "a")
    running.expect("inside")
    (gate,) = cli.json("gates")
    assert (gate["name"], gate["in_use"], gate["paused_until"]) == ("metrics", 2, None)
    shown = cli("gates").out
    assert "2 of 5" in shown and gate["holders"][0]["step"] in shown
    cli.touch("go")
    assert running.wait() == 0

    run = cli.json("show", "a")
    first, hit = run["root"]["children"]
    assert (run["notes"], first["notes"]) == ([], [])
    assert f"note: {hit['notes'][0]}" in cli("show", "a").out
    assert [each["confidence"] for each in run["messages"]] == [None, 0.5, None, 0.5]
