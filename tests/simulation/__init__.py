"""A seeded fault simulation of the real runtime: `python -m tests.simulation --help`.

    scheduler    virtual time, and an event loop for each simulated process
    faults       which faults a seed has, and when they strike
    processes    a runtime with its clock and its connection to the store
    programs     random flows, as data
    flows        the flows, workers, sources and effects that play them
    destination  the service that is written to, which keeps the truth
    crowd        the calls behind the named gate
    provider     what models billed and handoffs began, against each budget
    person       who answers the inbox
    audit        what the store has really committed
    invariants   what must hold
    world        one seed, from its start to its verdict
    mutations    the runtime with one guard taken out

To cover another feature: add a node to `programs` and its case to `flows.play`; keep its truth in
`destination`, or follow its cells in `Audit._put`; judge it in `invariants`; and take out its guard
in `mutations`.
"""
