"""Lists a guest's processes through libvmi-python, with a profile from underwatch.

underwatch profile export --dump guest.ram --format libvmi -o kernel.json
python libvmi_processes.py guest.ram kernel.json   # or the name of a Xen domain
"""

import sys

from libvmi import Libvmi, VMIConfig

guest, profile = sys.argv[1:]
with Libvmi(guest, config_mode=VMIConfig.JSON_PATH, config=profile) as vmi:
    tasks, pid, name = (vmi.get_offset(f"linux_{member}") for member in ("tasks", "pid", "name"))
    head = vmi.translate_ksym2v("init_task") + tasks
    link, seen = head, {head}
    # A running guest changes its list, so stop at any entry that comes round again.
    while (link := vmi.read_addr_va(link, 0)) not in seen:
        seen.add(link)
        comm, _ = vmi.read_va(link - tasks + name, 0, 16)
        print(vmi.read_32_va(link - tasks + pid, 0), repr(comm.partition(b"\0")[0])[2:-1])
