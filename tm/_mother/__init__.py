"""Mother superior: one process for each job, on the machine where the job was made.

She has the cluster start the sisters, links them into a tree, holds the job's state, answers
clients and keeps the record. Disks and schedulers are called from threads, so neither can hold up
a launch or a heartbeat.

    process/     her start and end, and all her I/O
    tree/        membership, scatter and gather
    job          the job's hosts, and its way from starting to ended
    resizing     hosts that join and leave while it runs
    tasks        the tasks that run, and who is to hear of each
    table        every task that the job has had; `commands` has their command lines
    account      who waits for slots, CPUs, GPUs and memory; `holdings` has who holds them
    occupancy    which slots have tasks
    published    the values of `tm_publish`
    journal      what the job tells its record
    switchboard  the `clients` that have connected, and where their calls go
    calls/       one handler for each thing that a client can ask
    launches/    one class for each way to start tasks
    takeover/    how a kept job outlives her; `facts` has what she notes for that
    assembly     puts a job together with the handlers of its calls
"""
