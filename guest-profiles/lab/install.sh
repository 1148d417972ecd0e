# Runs in a lab guest whose third disk is an overlay of the analyst's image. Adds the unit that
# starts a sample, and tells the host how the image boots and what it mounts where.
trap 'set +e; umount /mnt 2>/dev/null; sync; echo finished' EXIT
disk=/dev/vdc
mkdir -p /mnt
lvm vgchange --activate y --noudevsync --monitor n >/dev/null 2>&1

# Fedora and Ubuntu keep a Btrfs root in a subvolume.
find_root() {
    for device in "$disk"* /dev/mapper/*; do
        for options in rw subvol=root subvol=@ subvol=@rootfs; do
            mount -o "$options" "$device" /mnt 2>/dev/null || continue
            [ -d /mnt/etc ] && [ -d /mnt/usr/bin ] && return
            umount /mnt
        done
    done
    return 1
}

if ! find_root; then
    echo "it has no root file system that can be mounted (ext4, XFS or Btrfs, not encrypted)"
    exit
fi
if ! [ -e /mnt/usr/lib/systemd/systemd ] && ! [ -e /mnt/lib/systemd/systemd ]; then
    echo "it does not have systemd, from which the sample would be started"
    exit
fi

set -e
units=/mnt/etc/systemd/system
cp /starter /mnt/usr/bin/underwatch-starter
mkdir -p $units/multi-user.target.wants
cat >$units/underwatch-starter.service <<UNIT
[Unit]
After=basic.target systemd-user-sessions.service
Conflicts=serial-getty@ttyS1.service
[Service]
Type=idle
ExecStart=/usr/bin/underwatch-starter
KillMode=process
OOMPolicy=continue
TasksMax=infinity
UNIT
ln -sf ../underwatch-starter.service $units/multi-user.target.wants/

echo "mount $(blkid -s UUID -o value "$device") /"
[ ! -f /mnt/etc/fstab ] || tr -d '"' </mnt/etc/fstab | while read -r source point type _; do
    case $source:$point:$type in
    \#* | *:/:*) ;;
    *:ext[234] | *:xfs | *:btrfs)
        source=$(findfs "$source" 2>/dev/null) || continue
        echo "mount $(blkid -s UUID -o value "$source") $point"
        ;;
    esac
done
# A BIOS needs code at the start of the disk.
[ -n "$(head -c 440 $disk | tr -d '\0' | head -c 1)" ] || echo uefi
umount /mnt
echo installed
