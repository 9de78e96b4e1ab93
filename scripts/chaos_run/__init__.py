"""The parts of scripts/chaos.py. Clients write down all that they are told, and it is judged only afterwards.

    history.py   what was written down, and the checker
    clients.py   the producers and consumers, as threads
    members.py   the group's members, as processes that can be killed
    faults.py    what is done to the brokers and the members
    run.py       one run, from an empty directory to a history

Left out: disk faults and power cuts, which the tests cause in-process, and cuts between clients and brokers.
"""
