"""Mother superior's end of the tree of sisters. Nothing here does I/O, so the same objects run over
real links and in the simulation. `csrc/relay/node.h` describes the sisters' end.

    network     what she needs of links and clocks
    shape       the tree as it is planned
    members     the tree as it stands
    roots       her own links
    routes      which of those leads to which hosts
    origin      scatter and gather
    linker      finds a parent for each host that has none
    membership  decides who is in the job
    dismissals  tells hosts that were given up to end their tasks
    settings    what sisters are told as they join
"""
