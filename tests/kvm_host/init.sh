#!/bin/busybox sh
# Process 1 of the emulated KVM host. Its root is the real machine's, read-only, under a layer of memory.
set -e
/bin/busybox mkdir -p /proc /real /layer /root /lib
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s /bin
mount -t virtiofs -o ro real /real
ln -s "/real$PARTS/lib/modules" /lib/modules
modprobe -a overlay virtio_blk virtio_net kvm-amd tun
mount -t tmpfs -o mode=755 layer /layer
mkdir /layer/files /layer/work
mount -t overlay -o lowerdir=/real,upperdir=/layer/files,workdir=/layer/work root /root

mount -t proc proc /root/proc
mount -t sysfs sysfs /root/sys
mount -t cgroup2 cgroup2 /root/sys/fs/cgroup
mount -t devtmpfs devtmpfs /root/dev
mkdir -p /root/dev/pts /root/dev/shm /root/scratch /root/usr/lib/modules
mount -t devpts -o ptmxmode=666 devpts /root/dev/pts
mount -t tmpfs shm /root/dev/shm
ln -s /proc/self/fd /root/dev/fd
ln -s fd/0 /root/dev/stdin
ln -s fd/1 /root/dev/stdout
ln -s fd/2 /root/dev/stderr
mount --bind "/real$PARTS/lib/modules" /root/usr/lib/modules
mount -t ext4 -o noatime /root/dev/vda /root/scratch
mkdir -p /root/scratch/homes /root/scratch/images/kits /root/scratch/images/roots /root/scratch/images/agents
for built in kits roots agents; do
    mount --bind "/root$IMAGES/$built" "/root/scratch/images/$built"
done
echo "$PARTS/bin/modprobe" > /proc/sys/kernel/modprobe
hostname localhost
ip link set lo up
ip address add 10.0.2.15/24 dev eth0
ip link set eth0 up

# Each line from the port is a script. The line that follows its output has a mark and its exit status.
exec switch_root /root "$PARTS/bin/busybox" sh -c '
    exec 3<> "$(echo /dev/vport*p1)"
    while read -r mark script <&3; do
        /bin/sh -c "$(echo "$script" | base64 -d)" < /dev/null >&3 2>&3 3>&-
        echo "$mark $?" >&3
    done'
