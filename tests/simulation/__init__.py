"""A seeded fault simulation of the real runtime: `python -m tests.simulation --help`.

    scheduler    virtual time, and an event loop for each simulated process
    threads      real threads that take turns with those loops
    faults       which faults a seed has, and when they strike
    processes    a runtime with its clock and its connection to the store
    nodes        the parts of a program, as data
    programs     random trees of those
    flows        the flows and workers that play them
    patterns     the ways in which they run work side by side, and stop waiting for it
    tools        the sources and effects that they call
    purposes     what the code means by each write
    destination  the service that is written to, which keeps the truth
    documents    what parallel workers read, change and write back
    crowd        the calls behind the named gate
    provider     what models billed and handoffs began, against each budget
    person       who answers the inbox
    audit        what the store has really committed
    invariants   what must hold
    world        one seed, from its start to its verdict
    mutations/   the runtime with one guard taken out, and the invariant that must catch each

To cover another feature: add a node to `nodes`, its odds to `programs` and its case to
`flows.play`; keep its truth in `destination`, or follow its cells in `Audit._put`; judge it in
`invariants`; and take out its guard in `mutations`.
"""
