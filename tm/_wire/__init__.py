"""What the processes of a job say to each other. Nothing here does I/O.

    schema    how a message is declared
    families  the kinds of message
    frames    what travels on a link
    orders    mother superior to hosts, and their answers and notices
    takeover  the orders and notices by which a kept job changes hands
    calls     clients to mother superior, and her news and results
    launch    what to start, and where
    pmix      between a sister and its PMIx helper

The build reads those declarations and writes the same types for C (`csrc/wire/generate.py`). The
other modules are for Python alone: `creation` has the messages that make a job, and `placement`,
`numbering`, `spans`, `status` and `timing` say what the numbers in messages mean.
"""
