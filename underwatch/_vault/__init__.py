"""What a vault stores for each guest: restore points and incidents.

A layer is a qcow2 file with the clusters in which a disk differs from the layer beneath it, and a
base is a layer with none beneath. A restore point names one layer for each disk. It is durable once
all the layers that it needs are stored, and until then it depends on the guest's QEMU.
"""
